package loader

import (
	"net/netip"

	"github.com/xdp-policer/policer/loader/internal/lists"
)

// AddToList gives the simulator's first list a timed entry, at time 0.
func (s *Simulator) AddToList(p netip.Prefix, until uint64) error {
	first, err := lists.Open(s.instance.ListSlots(), 0, 1)
	if err != nil {
		return err
	}
	defer first.Close()
	return first.Add(0, []lists.Entry{{Prefix: p, Until: until}}, false, 0)
}
