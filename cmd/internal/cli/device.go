package cli

import (
	"fmt"

	"github.com/spf13/cobra"

	"github.com/xdp-policer/policer/cmd/internal/placement"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

func addModeFlag(cmd *cobra.Command, o *loader.Options) {
	addChoiceFlag(cmd, &o.Mode, "mode", "`MODE`: auto (default: the best that the device allows), native, generic or tc", "auto", "native", "generic", "tc")
}

func addDeviceFlags(cmd *cobra.Command, o *loader.Options) {
	addModeFlag(cmd, o)
	addNumberFlag(cmd, &o.MaxFlows, "max-flows", "room for `N` flows in each rule that sets none (at first 65536)",
		1, policy.MaxFlows, "use a whole number from 1 to the limit of 16,777,216")
}

// hooksOf lists the hooks that DEV stands for where several can be shown: each of
// its devices in both directions, unless it names one.
func hooksOf(device string) (hooks []string, err error) {
	found, err := loader.Lookup(device)
	if err != nil {
		return nil, err
	}
	directions := []loader.Direction{found.Direction}
	if name, _ := loader.SplitHook(device); name == device {
		directions = append(directions, loader.Egress)
	}
	for _, direction := range directions {
		for _, m := range found.Members() {
			m.Direction = direction
			hooks = append(hooks, m.Hook())
		}
	}
	return hooks, nil
}

// announceAttach remarks on an attach that a change of policy brought about.
func announceAttach(cmd *cobra.Command, c *loader.Change) {
	if c.Attached {
		remark(cmd, "attached to %s in %s mode", c.Device.Hook(), c.Device.Mode)
		announcePlacement(cmd, c.Device)
	}
	announceQdisc(cmd, c)
	announceObserving(cmd, c.Device)
}

func announceObserving(cmd *cobra.Command, d loader.Device) {
	if d.Observing {
		remark(cmd, "note: %s only observes, and enforces nothing until you run apply without --observe", d.Hook())
	}
}

func announcePlacement(cmd *cobra.Command, d loader.Device) {
	for _, note := range placement.Notes(d) {
		remark(cmd, "note: %s", note)
	}
	warn(cmd, placement.Warnings(d))
}

func indexOfName(rules []policy.Rule, name string) int {
	for i := range rules {
		if rules[i].Name == name {
			return i
		}
	}
	return -1
}

func unknownName(device, name string) error {
	return fmt.Errorf("%[1]s has no rule or group %[2]q: 'policer show %[1]s' lists those that it has", device, name)
}
