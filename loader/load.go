package loader

import (
	"crypto/rand"
	"fmt"
	"sync"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/policy/classify"
)

const tableSection = ".rodata.table"

var compiledSpec = sync.OnceValues(loadBpf)

func rulesSpec(bytes int) *ebpf.MapSpec {
	return &ebpf.MapSpec{
		Name: "policer_policy", Type: ebpf.Array, Flags: unix.BPF_F_MMAPABLE,
		KeySize: 4, ValueSize: uint32(sizeOf[bpfRule]()), MaxEntries: uint32(bytes / sizeOf[bpfRule]()),
	}
}

// load makes a program for a plan, ready to attach. It shares with old, which
// may be nil, the state of the rules that stay, and changes nothing that old uses.
func load(p *plan, text []byte, old *instance, now func() uint64) (_ *instance, err error) {
	in := &instance{maps: map[string]*ebpf.Map{}, stamp: stamp{
		Magic: [8]byte([]byte(stampMagic)), Layout: layoutVersion, Features: p.features,
		TextOffset: uint64(len(p.rules) * sizeOf[bpfRule]()), Object: thisObject(),
	}}
	defer in.closeOnError(&err)
	var oldHeap *ebpf.Map
	if old == nil {
		_, _ = rand.Read(bytesOf(&in.stamp.HashSeed)) // never fails
	} else {
		in.stamp.HashSeed, oldHeap = old.stamp.HashSeed, old.maps[bpfMapPolicerHeap]
	}
	// Edits reuse this size, so the text gets room for longer rates and added bursts.
	const slackPerRule, slack = 64, 2048
	in.capacity = int(in.stamp.TextOffset) + len(text) + slackPerRule*len(p.rules) + slack
	in.capacity -= in.capacity % sizeOf[bpfRule]()

	p.place(old)
	spec, err := in.specialize(p)
	if err != nil {
		return nil, err
	}
	var loaded struct {
		bpfPrograms
		bpfMaps
	}
	if err := spec.LoadAndAssign(&loaded, nil); err != nil {
		return nil, fmt.Errorf("load the XDP program: %w", err)
	}
	in.program, in.maps[bpfMapPolicerHeap], in.maps[bpfMapPolicerRules] = loaded.Policer, loaded.PolicerHeap, loaded.PolicerRules
	if err := in.bindStamp(); err != nil {
		return nil, err
	}
	if err := p.heap.fill(loaded.PolicerHeap, oldHeap, spec.Maps[bpfMapPolicerHeap].InnerMap); err != nil {
		return nil, err
	}
	return in, in.publish(p.record, text, p.rules, now)
}

// specialize sizes the maps and sets the load-time constants.
func (in *instance) specialize(p *plan) (*ebpf.CollectionSpec, error) {
	classifier, err := classify.Compile(p.record.policy.Rules)
	if err != nil {
		return nil, invalidf("%v", err)
	}
	table := classifier.Data
	table = append(table, make([]byte, -len(table)&7)...)
	for i := range p.rules {
		p.rules[i].KeyLayout = uint32(len(table) + int(p.layoutOf[i])*sizeOf[bpfKeyLayout]())
	}
	for i := range p.layouts {
		table = append(table, bytesOf(&p.layouts[i])...)
	}
	if err := p.need(uint64(len(table) + in.capacity - int(in.stamp.TextOffset))); err != nil {
		return nil, err
	}
	config := bpfConfig{
		HashSeed: in.stamp.HashSeed, WalkSteps: uint32(classifier.Depth + classifier.Trees),
		// A key layout is the largest object, so one fits at any offset up to the last.
		TableBytes: uint32(len(table) - sizeOf[bpfKeyLayout]()),
	}
	config.Features = uint32(p.features | when(classifier.Trees > 1, bpfFeatureUSES_MANY_TREES) |
		when(config.WalkSteps > uint32(bpfConstantMAX_INLINE_STEPS), bpfFeatureUSES_LONG_WALKS))

	spec, err := compiledSpec()
	if err != nil {
		return nil, err
	}
	spec = spec.Copy()
	delete(spec.Variables, bpfVarTable)
	section := spec.Maps[tableSection]
	section.Key, section.Value = nil, nil
	section.ValueSize, section.Contents = uint32(len(table)), []ebpf.MapKV{{Key: uint32(0), Value: table}}
	spec.Maps[bpfMapPolicerRules].InnerMap = rulesSpec(in.capacity)
	spec.Maps[bpfMapPolicerHeap].MaxEntries = p.heap.pageCount()
	spec.Maps[bpfMapPolicerHeap].InnerMap.Name = "policer_page"
	return spec, spec.Variables[bpfVarConfig].Set(config)
}
