package cli

import (
	"cmp"
	"io/fs"
	"net/netip"
	"os"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/cmd/internal/review"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
	"github.com/xdp-policer/policer/policy/model"
)

var manual = os.DirFS("../../..")

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func page(t *testing.T, path string) string {
	t.Helper()
	text, err := fs.ReadFile(manual, path)
	must(t, err)
	return string(text)
}

// inEachPage runs a check on the README and each page of the manual, and wants
// it to find some number of things to check in all.
func inEachPage(t *testing.T, least int, check func(t *testing.T, text string) (found int)) {
	top, _ := fs.Glob(manual, "*.md")
	docs, _ := fs.Glob(manual, "docs/*.md")
	found := 0
	for _, path := range slices.Concat(top, docs) {
		t.Run(path, func(t *testing.T) { found += check(t, page(t, path)) })
	}
	if found < least {
		t.Errorf("found %d examples, want at least %d", found, least)
	}
}

// captured returns the first group of each match.
func captured(pattern, text string) (found []string) {
	for _, match := range regexp.MustCompile(pattern).FindAllStringSubmatch(text, -1) {
		found = append(found, match[1])
	}
	return found
}

func policiesIn(t *testing.T, text string) (policies []*policy.Policy) {
	for _, block := range captured("(?s)```yaml\n(.*?)```", text) {
		if strings.HasPrefix(block, "scrape_configs:") {
			continue
		}
		p, err := policy.Parse("block", strings.NewReader(block))
		if err != nil {
			t.Fatalf("%v in\n%s", err, block)
		}
		policies = append(policies, p)
	}
	return policies
}

func TestManualsPoliciesAreValid(t *testing.T) {
	inEachPage(t, 15, func(t *testing.T, text string) int {
		policies := policiesIn(t, text)
		for _, p := range policies {
			_, err := loader.Memory(p, policy.DefaultMaxFlows)
			must(t, err)
			for _, warning := range review.Warnings(p, review.Ethernet) {
				t.Error(warning)
			}
		}
		return len(policies)
	})
}

// shellWords splits a simple command, up to any comment, redirection or next command.
func shellWords(line string) (words []string) {
	for _, word := range captured(`('[^']*'|\S+)`, line) {
		if strings.ContainsAny(word[:1], "#<>|&;") {
			break
		}
		words = append(words, strings.Trim(word, "'"))
	}
	return words
}

func TestManualsCommandsParse(t *testing.T) {
	inEachPage(t, 15, func(t *testing.T, text string) int {
		blocks := strings.Join(captured("(?s)```(?:sh|console)\n(.*?)```", text), "")
		lines := captured(`(?m)^(?:\$ )?(?:sudo )?(?:\./)?policer ([a-z].*)`, strings.ReplaceAll(blocks, "\\\n", ""))
		for _, line := range lines {
			root := NewRoot()
			root.InitDefaultCompletionCmd()
			cmd, args, err := root.Find(shellWords(line))
			if err == nil {
				cmd.InitDefaultHelpFlag()
				err = cmp.Or(cmd.ParseFlags(args), cmd.ValidateArgs(cmd.Flags().Args()))
			}
			if err == nil && cmd.Name() == "set" {
				_, err = ruleOf(cmd)
			}
			if err != nil {
				t.Errorf("policer %s: %v", line, err)
			}
		}
		return len(lines)
	})
}

// ruleOf returns the rule that a parsed command's flags describe.
func ruleOf(cmd *cobra.Command) (policy.Rule, error) {
	var flags ruleFlags
	cmd.Flags().Visit(func(f *pflag.Flag) {
		if key, ok := f.Value.(*keyFlag); ok {
			flags = append(flags, key)
		}
	})
	r := policy.Rule{Name: "example"}
	err := flags.applyTo(&r)
	return r, err
}

func TestEquivalentsAreValidRules(t *testing.T) {
	rows := captured("(?m)\\| `(--[^`]*)` \\|$", page(t, "docs/equivalents.md"))
	if len(rows) < 20 {
		t.Fatalf("found only %d rows", len(rows))
	}
	for _, row := range rows {
		cmd := newSetCommand()
		must(t, cmd.ParseFlags(shellWords(row)))
		r, err := ruleOf(cmd)
		p := &policy.Policy{Rules: []policy.Rule{r}}
		if err = cmp.Or(err, p.Validate()); err != nil {
			t.Errorf("%s: %v", row, err)
		} else if warnings := review.Warnings(p, review.Ethernet); warnings != nil {
			t.Errorf("%s: %q", row, warnings)
		}
	}
}

func TestReferenceNamesEveryKeyCommandAndFlag(t *testing.T) {
	keys, commands := page(t, "docs/policy.md"), page(t, "docs/commands.md")
	for _, k := range policy.Keys() {
		if !strings.Contains(keys, "`"+k.Name+"`") {
			t.Errorf("policy.md lacks the key %s", k.Name)
		}
	}
	for _, cmd := range NewRoot().Commands() {
		if !cmd.Hidden && !strings.Contains(commands, "`"+cmd.Name()) {
			t.Errorf("commands.md lacks the command %s", cmd.Name())
		}
		cmd.Flags().VisitAll(func(f *pflag.Flag) {
			if _, isKey := f.Value.(*keyFlag); !isKey && !strings.Contains(commands, "`--"+f.Name) {
				t.Errorf("commands.md lacks %s --%s", cmd.Name(), f.Name)
			}
		})
	}
}

// tableIn returns the rows of the only table in a text, by column heading.
func tableIn(text string) (rows []map[string]string) {
	lines := captured(`(?m)^\|(.*)\|$`, text)
	for _, line := range lines[2:] {
		row := map[string]string{}
		for i, heading := range strings.Split(lines[0], "|") {
			row[strings.TrimSpace(heading)] = strings.TrimSpace(strings.Split(line, "|")[i])
		}
		rows = append(rows, row)
	}
	return rows
}

func TestWorkedNumbersAreTheModels(t *testing.T) {
	for _, section := range strings.Split(page(t, "docs/meters.md"), "\n## ")[1:] {
		title, _, _ := strings.Cut(section, "\n")
		t.Run(title, func(t *testing.T) {
			oracle, err := model.New(policiesIn(t, section)[0])
			must(t, err)
			for _, row := range tableIn(section) {
				now, timeErr := time.ParseDuration(row["Time (s)"] + "s")
				length, lengthErr := strconv.Atoi(cmp.Or(row["Bytes"], "64"))
				var r policy.Rule
				must(t, cmp.Or(timeErr, lengthErr, r.Set("dport", cmp.Or(row["Port"], "1")), r.Set("dscp", cmp.Or(row["DSCP"], "0"))))
				frame := testbed.UDP{
					Src: netip.MustParseAddr("192.0.2.1"), Length: length,
					DstPort: uint16(r.Match.DstPort[0].First), TOS: uint8(r.Match.DSCP[0].First << 2),
				}.Frame()
				if got := oracle.Run(uint64(now), frame, length).Outcome.String(); got != row["Outcome"] {
					t.Errorf("%v: the model says %s", row, got)
				}
			}
		})
	}
}
