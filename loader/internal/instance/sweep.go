package instance

import (
	"slices"

	"github.com/cilium/ebpf"

	"github.com/xdp-policer/policer/loader/internal/abi"
)

// sweep comes before an edit of some rules. It brings up to their previous edit the buckets
// that no packet has met since, unless those have had the time to fill.
func (in *Instance) sweep(edited []*abi.CRule, s Setting) error {
	now := s.Now()
	edited = slices.DeleteFunc(edited, func(c *abi.CRule) bool { return c.Edit == 0 || now-c.EditedAt > c.LongestRefill })
	if len(edited) == 0 {
		return nil
	}
	scratch, err := ebpf.NewMap(&ebpf.MapSpec{Type: ebpf.Array, KeySize: 4, ValueSize: uint32(abi.SizeOf[abi.CSweep]()), MaxEntries: 1})
	if err != nil {
		return err
	}
	defer scratch.Close()
	loaded, err := in.loadOverHeap(abi.Sweep, abi.Constants{Scratch: scratch}, s)
	if err != nil {
		return err
	}
	defer loaded.Close()
	for _, c := range edited {
		if err := scratch.Put(uint32(0), abi.BytesOf(&abi.CSweep{Rule: *c})); err != nil {
			return err
		}
		if _, err := loaded.Programs[abi.Program].Run(&ebpf.RunOptions{Data: make([]byte, ethernetHeader), Repeat: 1 + c.HomeSets + c.SpillSets}); err != nil {
			return err
		}
	}
	return nil
}

// loadOverHeap loads a program that attaches to no hook, and works on the instance's sets.
func (in *Instance) loadOverHeap(object *abi.Object, c abi.Constants, s Setting) (*ebpf.Collection, error) {
	pages := in.Pages()
	c.Config.LastDirectUnit, c.FirstPage = uint64(pages.FirstUnits()-1), pages.First
	c.Usage.Features = uint32(s.Host.Features | abi.CFeatureUSES_DELAYS | abi.CFeatureUSES_KEYS | abi.CFeatureUSES_BANS)
	spec, err := object.Spec()
	if err != nil {
		return nil, err
	}
	spec = spec.Copy()
	spec.Maps[abi.HeapMap].MaxEntries = pages.List.MaxEntries()
	program := spec.Programs[abi.Program]
	program.Instructions = c.FillIn(program.Instructions)
	return ebpf.NewCollectionWithOptions(spec, ebpf.CollectionOptions{MapReplacements: map[string]*ebpf.Map{abi.HeapMap: pages.List}})
}
