// Package record is the policy as the kernel stores it, with a pending confirm.
package record

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/xdp-policer/policer/internal/parallel"
	"github.com/xdp-policer/policer/policy"
)

// Record is what an operator has asked of a device. It is stored as text that
// every later release can read, whatever has become of the layout: lines of
// tab-separated words, with the keys and values of the policy file.
//
//	max-flows  N
//	malformed  pass
//	observe
//	fallback   "REASON"
//	list       NAME  FILE
//	rule       NAME  KEY  VALUE  ...
//	group      NAME  KEY  VALUE  ...
//	trial      DEADLINE     and after it, the record to go back to, if any
type Record struct {
	Policy   *policy.Policy
	MaxFlows uint32
	Fallback string
	Trial    *Trial
}

// Trial marks a provisional change. It is stored with the policy, so that any
// process can undo the change.
type Trial struct {
	// Deadline is on the kernel's clock.
	Deadline uint64
	// Previous is nil if the hook had no policer.
	Previous *Record
}

// Entries lists the rules and then the groups, which is their order in the kernel.
func Entries(p *policy.Policy) []*policy.Rule {
	all := make([]*policy.Rule, 0, len(p.Rules)+len(p.Groups))
	for _, list := range [][]policy.Rule{p.Rules, p.Groups} {
		for i := range list {
			all = append(all, &list[i])
		}
	}
	return all
}

// AppendText appends the stored form.
func (r *Record) AppendText(text []byte) []byte {
	text = fmt.Appendf(text, "max-flows\t%d\n", r.MaxFlows)
	if r.Policy.PassMalformed {
		text = append(text, "malformed\tpass\n"...)
	}
	if r.Policy.Observe {
		text = append(text, "observe\n"...)
	}
	if r.Fallback != "" {
		text = fmt.Appendf(text, "fallback\t%q\n", r.Fallback)
	}
	for _, l := range r.Policy.Lists {
		text = fmt.Appendf(text, "list\t%s\t%s\n", l.Name, l.File)
	}
	text = appendLines(appendLines(text, "rule", r.Policy.Rules), "group", r.Policy.Groups)
	if r.Trial == nil {
		return text
	}
	text = fmt.Appendf(text, "trial\t%d\n", r.Trial.Deadline)
	if r.Trial.Previous != nil {
		text = r.Trial.Previous.AppendText(text)
	}
	return text
}

func appendLines(text []byte, kind string, rules []policy.Rule) []byte {
	return append(text, slices.Concat(parallel.Map(len(rules), func(first, end int) (lines []byte) {
		for i := first; i < end; i++ {
			lines = AppendLine(lines, kind, &rules[i])
		}
		return lines
	})...)...)
}

// AppendLine appends the line of a "rule" or a "group".
func AppendLine(text []byte, kind string, rule *policy.Rule) []byte {
	text = append(append(append(text, kind...), '\t'), rule.Name...)
	for key, value := range rule.Settings() {
		text = append(append(text, '\t'), key...)
		text = append(append(text, '\t'), value...)
	}
	return append(text, '\n')
}

// NameIn is that of the rule or group on a line.
func NameIn(line []byte) string {
	return strings.FieldsFunc(string(line), func(r rune) bool { return r == '\t' || r == '\n' })[1]
}

// TextIn is the text at the start of a zero-filled area.
func TextIn(area []byte) []byte {
	text, _, _ := bytes.Cut(area, []byte{0})
	return text
}

// Head is the text in an area up to its first rule, group or trial.
func Head(area []byte) string {
	var head []byte
	for line := range bytes.Lines(area) {
		if kind, _, _ := bytes.Cut(line, []byte{'\t'}); line[0] == 0 || slices.Contains([]string{"rule", "group", "trial"}, string(kind)) {
			break
		}
		head = append(head, line...)
	}
	return string(head)
}

// Parse reads the stored form.
func Parse(text string) (*Record, error) {
	r := &Record{Policy: &policy.Policy{}}
	var rules, groups []string
	for text != "" {
		var line string
		line, text, _ = strings.Cut(text, "\n")
		kind, rest, _ := strings.Cut(line, "\t")
		var err error
		switch kind {
		case "rule":
			rules = append(rules, rest)
		case "group":
			groups = append(groups, rest)
		case "list":
			name, file, _ := strings.Cut(rest, "\t")
			r.Policy.Lists = append(r.Policy.Lists, policy.List{Name: name, File: file})
		case "max-flows":
			_, err = fmt.Sscan(rest, &r.MaxFlows)
		case "malformed":
			r.Policy.PassMalformed = rest == "pass"
		case "observe":
			r.Policy.Observe = true
		case "fallback":
			r.Fallback, err = strconv.Unquote(rest)
		case "trial":
			r.Trial = &Trial{}
			if _, err = fmt.Sscan(rest, &r.Trial.Deadline); err == nil && text != "" {
				r.Trial.Previous, err = Parse(text)
			}
			text = ""
		default:
			err = fmt.Errorf("unknown setting %q", kind)
		}
		if err != nil {
			return nil, err
		}
	}
	r.Policy.Rules, r.Policy.Groups = make([]policy.Rule, len(rules)), slices.Grow(r.Policy.Groups, len(groups))[:len(groups)]
	entries, lines := Entries(r.Policy), slices.Concat(rules, groups)
	return r, parallel.First(len(lines), func(i int) error { return parseRule(entries[i], lines[i]) })
}

func parseRule(rule *policy.Rule, words string) (err error) {
	rule.Name, words, _ = strings.Cut(words, "\t")
	for words != "" && err == nil {
		var key, value string
		key, words, _ = strings.Cut(words, "\t")
		value, words, _ = strings.Cut(words, "\t")
		err = rule.Set(key, value)
	}
	return err
}
