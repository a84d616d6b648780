package loader

import (
	"net/netip"
	"testing"

	"github.com/xdp-policer/policer/loader/internal/lists"
)

// Lists opens the simulator's lists until the test ends.
func (s *Simulator) Lists(t *testing.T) *lists.Set {
	t.Helper()
	set, err := s.instance.ListSlots().Open(lists.InForce, s.instance.Record.Policy.Lists, 0)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(set.Close)
	return set
}

// AddToList gives the simulator's first list an entry, at time 0.
func (s *Simulator) AddToList(p netip.Prefix, until uint64) error {
	set, err := s.instance.ListSlots().Open(lists.InForce, s.instance.Record.Policy.Lists, 0)
	if err != nil {
		return err
	}
	defer set.Close()
	return set.Add(0, []lists.Entry{{Prefix: p, Until: until}}, false, 0)
}
