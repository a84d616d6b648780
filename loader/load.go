package loader

import (
	"crypto/rand"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader/internal/classify"
)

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
		// An odd multiplier loses no bit of a key.
		in.stamp.HashSeed[0][0] |= 1
	} else {
		in.stamp.HashSeed, oldHeap = old.stamp.HashSeed, old.maps[bpfMapPolicerHeap]
	}
	// Edits reuse this size, so the text gets room for longer rates and added bursts.
	const slackPerRule, slack = 64, 2048
	in.capacity = int(in.stamp.TextOffset) + len(text) + slackPerRule*len(p.rules) + slack
	in.capacity -= in.capacity % sizeOf[bpfRule]()

	p.place(old)
	first, err := firstPage(oldHeap)
	if err != nil {
		return nil, err
	}
	defer first.Close()
	if err := in.loadProgram(p, first); err != nil {
		return nil, err
	}
	if err := in.bindStamp(); err != nil {
		return nil, err
	}
	if err := p.heap.fill(in.maps[bpfMapPolicerHeap], oldHeap, first); err != nil {
		return nil, err
	}
	return in, in.publish(p.record, text, p.rules, now)
}

func (in *instance) loadProgram(p *plan, firstPage *ebpf.Map) error {
	if p.target.TC {
		return errors.New("this build has no program for tc mode")
	}
	classifier, err := classify.Compile(p.record.policy.Rules)
	if err != nil {
		return invalidf("%v", err)
	}
	data := slices.Concat(classifier.Data, make([]byte, -len(classifier.Data)&7))
	offsets := make([]uint32, len(p.layouts))
	for i := range p.layouts {
		offsets[i] = uint32(len(data))
		data = append(data, bytesOf(&p.layouts[i].word)[sizeOf[bpfKeyWord]():]...)
	}
	for i := range p.rules {
		p.rules[i].OtherWords = offsets[p.layoutAt[i]]
	}
	c := constants{firstPage: firstPage, kindsOffset: uint32(len(data)), config: bpfConfig{
		HashSeed: in.stamp.HashSeed, WalkSteps: uint64(classifier.Depth + classifier.Trees), TableBytes: uint64(len(data)),
	}}
	c.config.Features = uint64(p.features | when(classifier.Trees > 1, bpfFeatureUSES_MANY_TREES) |
		when(c.config.WalkSteps > uint64(bpfConstantMAX_INLINE_STEPS), bpfFeatureUSES_LONG_WALKS))
	// Being last, the kinds also leave room for any object at any offset before them.
	data = append(data, bytesOf(&classifier.Kinds)...)
	if err := p.need(uint64(len(data) + in.capacity - int(in.stamp.TextOffset))); err != nil {
		return err
	}
	if c.table, err = newFrozen("policer_table", data); err != nil {
		return err
	}
	in.maps["policer_table"] = c.table

	spec, err := compiledSpec()
	if err != nil {
		return err
	}
	spec = spec.Copy()
	spec.Maps[bpfMapPolicerRules].InnerMap = rulesSpec(in.capacity)
	spec.Maps[bpfMapPolicerHeap].MaxEntries = p.heap.pageCount()
	c.fillIn(spec.Programs[bpfProgPolicer].Instructions)
	var loaded struct {
		bpfPrograms
		bpfMaps
	}
	if err := spec.LoadAndAssign(&loaded, &ebpf.CollectionOptions{Cache: kernelTypes}); err != nil {
		return fmt.Errorf("load the XDP program: %w", err)
	}
	in.program, in.maps[bpfMapPolicerHeap], in.maps[bpfMapPolicerRules] = loaded.Policer, loaded.PolicerHeap, loaded.PolicerRules
	return nil
}

// newFrozen makes a map of one value that nothing can change.
func newFrozen(name string, value []byte) (*ebpf.Map, error) {
	m, err := ebpf.NewMap(&ebpf.MapSpec{
		Name: name, Type: ebpf.Array, Flags: unix.BPF_F_RDONLY_PROG, KeySize: 4, ValueSize: uint32(len(value)), MaxEntries: 1,
		Contents: []ebpf.MapKV{{Key: uint32(0), Value: value}},
	})
	if err != nil {
		return nil, err
	}
	if err := m.Freeze(); err != nil {
		m.Close()
		return nil, err
	}
	return m, nil
}
