package cli

import (
	"io"
	"strings"
	"testing"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/policy"
)

// afterSet runs a set command's edit on a policy in memory.
func afterSet(p *policy.Policy, line string) error { return afterSetWords(p, strings.Fields(line)) }

func afterSetWords(p *policy.Policy, words []string) error {
	var edit ruleEdit
	cmd := &cobra.Command{RunE: func(_ *cobra.Command, args []string) error {
		edit.name = args[0]
		if err := edit.check(); err != nil {
			return err
		}
		return edit.applyTo(p)
	}}
	edit.addFlags(cmd)
	cmd.SetArgs(words)
	cmd.SetOut(io.Discard)
	cmd.SetErr(io.Discard)
	return cmd.Execute()
}

func TestSetPlacesRules(t *testing.T) {
	var p policy.Policy
	for _, step := range [][2]string{
		{"udp --proto udp", "udp"},
		{"all --rate 1gbit", "udp all"},
		{"dns --proto udp --dport 53", "dns udp all"},
		{"web --proto tcp", "dns udp web all"},
		{"arp --family other", "dns udp web all arp"},
		{"nd --icmp-type 135", "dns udp web all arp nd"},
		{"arp --before dns", "arp dns udp web all nd"},
		{"dns --before all", "arp udp web dns all nd"},
		{"dns --before dns", "arp udp web dns all nd"},
		{"dns --dport 853", "arp udp web dns all nd"},
		{"all --first --existing", "all arp udp web dns nd"},
		{"ban --src 192.0.2.1 --first", "ban all arp udp web dns nd"},
		{"ban --before nd", "all arp udp web dns ban nd"},
		{"total --group --rate 1gbit", "all arp udp web dns ban nd"},
		{"total --rate 2gbit --existing", "all arp udp web dns ban nd"},
	} {
		err := afterSet(&p, step[0])
		if got := strings.Join(namesOf(p.Rules), " "); err != nil || got != step[1] {
			t.Fatalf("set %s: got %q, %v; want %q", step[0], got, err, step[1])
		}
	}
	if len(p.Groups) != 1 || p.Groups[0].Rate.String() != "2gbit" {
		t.Errorf("groups are %+v", p.Groups)
	}
	for line, want := range map[string]string{
		"dns --group": "cannot become a group", "total --before dns": "no order", "x --before total": "no rule",
		"total --first": "no order", "dns --first --before all": "contradict", "dsn --existing": "no rule or group", "totl --group --existing": "no rule or group",
	} {
		if err := afterSet(&p, line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("set %s: got %v, want %q", line, err, want)
		}
	}
}

func TestSetChangesOnlyTheGivenKeys(t *testing.T) {
	var p policy.Policy
	for _, line := range []string{"a --dport 53 --dport 853 --per src --rate 1pps --burst 3 --observe", "a --rate 2pps --unset burst,observe"} {
		if err := afterSet(&p, line); err != nil {
			t.Fatal(err)
		}
	}
	var got []string
	for key, value := range p.Rules[0].Settings() {
		got = append(got, key+"="+value)
	}
	if want := "dport=53,853 per=src rate=2pps"; strings.Join(got, " ") != want {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestSetAddsAndRemovesSingleValues(t *testing.T) {
	var p policy.Policy
	for _, step := range [][2]string{
		{"a --add dst=192.0.2.1 --rate 1mbit", "192.0.2.1"},
		{"a --add DST=2001:DB8:0::/56,192.0.2.1/32 --add dport=53", "192.0.2.1,2001:db8::/56"},
		{"a --remove dst=192.0.2.9 --remove dst=2001:db8::1 --remove src=192.0.2.1", "192.0.2.1,2001:db8::/56"},
		{"a --remove dst=2001:0db8::0/56", "192.0.2.1"},
		{"a --remove dst=192.0.2.1 --add dst=192.0.2.2-192.0.2.4", "192.0.2.2/31,192.0.2.4"},
		{"a --add dst=@spare --remove dst=192.0.2.2-192.0.2.4", "@spare"},
		{"g --group --rate 1gbit", "@spare"},
	} {
		if err := afterSet(&p, step[0]); err != nil || report.Setting(&p.Rules[0], "dst") != step[1] {
			t.Fatalf("set %s: got %+v, %v; want dst %s", step[0], p.Rules, err, step[1])
		}
	}
	for line, want := range map[string]string{
		"a --remove dst=@spare": "would match every dst", "a --remove dport=53": "would match every dport", "b --remove dst=192.0.2.1": "no rule or group",
		"g --add dst=192.0.2.1": "no match", "a --add 192.0.2.1": "KEY=VALUE", "a --add rate=1mbit": "one of src, dst", "a --add tcp-flags=syn": "one of",
		"a --add dst=": "empty", "a --add dst=192.0.2": "not an IP address",
	} {
		if err := afterSet(&p, line); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("set %s: got %v, want %q", line, err, want)
		}
	}
}

func TestDeleteKeepsAGroupInUse(t *testing.T) {
	p := &policy.Policy{Groups: []policy.Rule{{Name: "g"}}, Rules: []policy.Rule{{Name: "a", Parent: "g"}}}
	for _, step := range []struct {
		name    string
		removed bool
	}{{"g", false}, {"b", false}, {"a", true}, {"g", true}, {"g", false}} {
		if err := remove(p, "eth0", step.name); (err == nil) != step.removed {
			t.Fatalf("removing %s: got %v", step.name, err)
		}
	}
}
