package cli

import (
	"fmt"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

func listNames(prefix string, args []string) (names []string) {
	for _, l := range policyOn(args).Lists {
		names = append(names, prefix+l.Name)
	}
	return names
}

func completeLists(_ *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	return startingWith(typed, listNames("", args))
}

// completeAddresses offers the lists, as a match names them.
func completeAddresses(_ *cobra.Command, args []string, typed string) ([]string, cobra.ShellCompDirective) {
	return startingWith(typed, listNames(typed[:strings.LastIndex(typed, ",")+1]+"@", args))
}

// declareLists gives the policy an empty list for each that its rules name and it lacks.
func declareLists(p *policy.Policy) {
	for i := range p.Rules {
		for _, name := range slices.Concat(p.Rules[i].Match.SrcLists, p.Rules[i].Match.DstLists, []string{p.Rules[i].BanInto}) {
			if _, err := p.ListIndex(name); err != nil && name != "" {
				p.Lists = append(p.Lists, policy.List{Name: name})
			}
		}
	}
}

func announceNewLists(cmd *cobra.Command, c *loader.Change) {
	for _, l := range c.After.Lists[len(c.Before.Lists):] {
		remark(cmd, "note: %[1]s is a new list, and empty: fill it with 'policer list add %[2]s %[1]s PREFIX' or 'policer list load'", l.Name, c.Device.Hook())
	}
}

func removeList(p *policy.Policy, name string) error {
	i, err := p.ListIndex(name)
	if err != nil {
		return err
	}
	for _, r := range p.Rules {
		if packets.NamesList(&r.Match, name) {
			return usagef("rule %s matches the list %s: delete that first, or change its match", r.Name, name)
		}
		if r.BanInto == name {
			return usagef("rule %s bans into the list %s: delete that first, or unset its ban-into", r.Name, name)
		}
	}
	p.Lists = slices.Delete(p.Lists, i, i+1)
	return nil
}

// refillLines describes what the files of an apply did to the lists.
func refillLines(changes []loader.ListChange) (lines []string) {
	for _, c := range changes {
		lines = append(lines, fmt.Sprintf("~ list %s: gains %s, loses %s", c.Name, report.Entries(c.Added), report.Entries(c.Removed)))
	}
	return lines
}

// entriesInForce counts those of all the lists of a device.
func entriesInForce(device string) (total int, err error) {
	p, err := loader.Open(device)
	if err != nil {
		return 0, err
	}
	defer p.Close()
	sizes, err := p.ListSizes()
	for _, l := range sizes {
		total += l.Entries
	}
	return total, err
}

// dropTimes makes the timed entries of a list last.
func dropTimes(l *policy.List) {
	for _, e := range l.Timed {
		l.Entries = append(l.Entries, e.Prefix)
	}
	l.Timed = nil
}

// noteListedBans follows the lifting of a rule's own bans.
func noteListedBans(cmd *cobra.Command, device, rule string) {
	for _, r := range policyOn([]string{device}).Rules {
		if r.Name == rule && r.BanInto != "" {
			remark(cmd, "note: their addresses stay in the list %[1]s: take them out with 'policer list remove %[2]s %[1]s PREFIX'", r.BanInto, device)
		}
	}
}
