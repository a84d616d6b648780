package instance

import (
	"cmp"
	"crypto/rand"
	"errors"
	"fmt"
	"maps"
	"os"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/compile"
	"github.com/xdp-policer/policer/loader/internal/directory"
	"github.com/xdp-policer/policer/loader/internal/heap"
	"github.com/xdp-policer/policer/loader/internal/record"
)

var typeCache = btf.NewCache()

// kernelTypes is nil unless a program can read the kernel's own record of a frame, as from Linux 6.2.
var kernelTypes = sync.OnceValue(func() *btf.Spec {
	types, err := typeCache.Kernel()
	if err != nil || types.TypeByName("bpf_cast_to_kern_ctx", new(*btf.Func)) != nil {
		return nil
	}
	return types
})

// layOut does all of loading that needs no kernel. It returns the size of the rules map, and the classifier.
func layOut(p *compile.Plan, text []byte) (size int, table []byte, c *abi.Constants, err error) {
	// Edits reuse this size, so the text gets room for longer rates and added bursts.
	const slackPerRule, slack = 64, 2048
	rest := len(text) + slackPerRule*len(p.Rules) + slack + directory.Size(len(p.Rules))
	rest -= rest % abi.SizeOf[abi.CRule]()
	p.Place()
	table, c, err = p.Table()
	return len(p.Rules)*abi.SizeOf[abi.CRule]() + rest, table, c, cmp.Or(err, p.Need(uint64(rest)))
}

// Check returns the error with which a record would be refused for its size.
func Check(r *record.Record, host compile.Host) error {
	p, err := compile.New(r, host, nil)
	if err == nil {
		_, _, _, err = layOut(p, r.AppendText(nil))
	}
	return err
}

// load makes a program for a plan, ready to attach. It shares with old, which
// may be nil, the state of the rules that stay, and changes nothing that old uses.
func load(p *compile.Plan, text []byte, old *Instance, s Setting) (_ *Instance, err error) {
	// Reading the kernel's types takes longer than all else before the verifier.
	if s.Object == abi.XDP {
		go kernelTypes()
	}
	size, table, c, err := layOut(p, text)
	if err != nil {
		return nil, err
	}
	in := &Instance{Maps: map[string]*ebpf.Map{}, Stamp: abi.Stamp{
		Magic: [8]byte([]byte(abi.Magic)), Layout: abi.Layout, Object: s.Object.Sum(), Usage: p.Usage, IOUs: p.IOUs,
		TextOffset: uint64(len(p.Rules) * abi.SizeOf[abi.CRule]()), Members: s.Members, Naming: s.Host.Devices.Sum(),
	}}
	defer in.CloseOnError(&err)
	if old != nil {
		in.Stamp.Policer, in.Stamp.Generation = old.Stamp.Policer, old.Stamp.Generation+1
	}
	if in.Stamp.Policer == 0 {
		_, _ = rand.Read(abi.BytesOf(&in.Stamp.Policer)) // never fails
	}
	var oldPages heap.Pages
	if old == nil {
		_, _ = rand.Read(abi.BytesOf(&in.Stamp.HashSeed)) // never fails
		// An odd multiplier loses no bit of a key.
		in.Stamp.HashSeed[0][0] |= 1
		in.Maps[abi.FirstPageMap], err = heap.NewPage(p.Heap.FirstUnits)
	} else {
		in.Stamp.HashSeed, oldPages = old.Stamp.HashSeed, old.Pages()
		in.Maps[abi.FirstPageMap], err = oldPages.First.Clone()
	}
	if err != nil {
		return nil, err
	}
	if abi.CFeature(p.Usage.Features)&abi.CFeatureUSES_LISTS != 0 || len(listsOnTrial(p.Record)) > 0 {
		if err := in.makeListSlots(p.Record, old, s.Now()); err != nil {
			return nil, err
		}
	}
	if err := in.loadProgram(p, table, c, size, s); err != nil {
		return nil, err
	}
	if err := in.bindStamp(); err != nil {
		return nil, err
	}
	if err := p.Heap.Fill(in.Maps[abi.HeapMap], oldPages.List); err != nil {
		return nil, err
	}
	if err := old.sweep(p.Edited, s); err != nil {
		return nil, err
	}
	if err := in.publish(p.Record, text, p.Rules, size, s.Now); err != nil {
		return nil, err
	}
	if err := p.Heap.Clear(in.Pages()); err != nil || old == nil {
		return in, err
	}
	from, to := heap.Open(oldPages, unix.PROT_READ), heap.Open(in.Pages(), unix.PROT_READ|unix.PROT_WRITE)
	defer from.Close()
	defer to.Close()
	return in, p.MoveRegulars(from, to, in.Stamp.HashSeed[0][0], s.Now())
}

func (in *Instance) loadProgram(p *compile.Plan, table []byte, c *abi.Constants, rulesSize int, s Setting) (err error) {
	c.Config.HashSeed, c.FirstPage = in.Stamp.HashSeed, in.Maps[abi.FirstPageMap]
	c.Lists = in.ListSlots().Map
	if c.Table, err = newFrozen("policer_table", table); err != nil {
		return err
	}
	in.Maps["policer_table"] = c.Table
	c.Scratch, err = ebpf.NewMap(&ebpf.MapSpec{
		Name: abi.ScratchMap, Type: ebpf.Array, Flags: unix.BPF_F_MMAPABLE, KeySize: 4, MaxEntries: 1,
		ValueSize: scratchRooms(s.Host.CPUs, c.Usage) * uint32(abi.CConstantSCRATCH_BYTES),
	})
	if err != nil {
		return err
	}
	in.Maps[abi.ScratchMap] = c.Scratch

	spec, err := s.Object.Spec()
	if err != nil {
		return err
	}
	spec = spec.Copy()
	if s.Object == abi.XDP && kernelTypes() != nil {
		c.Usage.Features |= uint32(abi.CFeatureUSES_FRAME_FLAGS)
	}
	spec.Maps[abi.RulesMap].InnerMap = rulesSpec(rulesSize)
	spec.Maps[abi.HeapMap].MaxEntries = p.Heap.PageCount()
	program := spec.Programs[abi.Program]
	program.Instructions = c.FillIn(program.Instructions)
	return in.verify(spec)
}

// scratchRooms counts the first one too, which is no CPU's.
func scratchRooms(cpus int, usage abi.CUsage) uint32 {
	if abi.CFeature(usage.Features)&abi.CFeatureUSES_CONTENT != 0 {
		return 1 + uint32(cpus)*uint32(abi.CConstantROOMS_WITH_CONTENT)
	}
	return uint32(cpus) + uint32(abi.CConstantROOMS_WITH_CONTENT)
}

// verify leaves the source lines out, since they would double a small policy's
// kernel memory, unless a developer asks for them in the verifier's log.
func (in *Instance) verify(spec *ebpf.CollectionSpec) error {
	options := ebpf.CollectionOptions{Cache: typeCache, Programs: ebpf.ProgramOptions{LogLevel: ebpf.LogLevelStats}}
	if spec.Programs[abi.Program].Type == ebpf.XDP {
		// Else the types of every module would be read too.
		options.Programs.KernelTypes = kernelTypes()
	}
	logFile := os.Getenv("POLICER_VERIFIER_LOG")
	if logFile == "" {
		for i, ins := range spec.Programs[abi.Program].Instructions {
			spec.Programs[abi.Program].Instructions[i] = ins.WithSource(nil)
		}
	} else {
		options.Programs.LogLevel |= ebpf.LogLevelBranch
	}
	loaded, err := ebpf.NewCollectionWithOptions(spec, options)
	if refusal, ok := errors.AsType[*ebpf.VerifierError](err); ok && logFile != "" {
		err = errors.Join(err, os.WriteFile(logFile, fmt.Appendf(nil, "%+v\n", refusal), 0o600))
	}
	if err != nil {
		return fmt.Errorf("load the program: %w", err)
	}
	in.Program = loaded.Programs[abi.Program]
	maps.Copy(in.Maps, loaded.Maps)
	return nil
}

func (in *Instance) bindStamp() error {
	m, err := newFrozen(abi.StampMap, abi.BytesOf(&in.Stamp))
	if err != nil {
		return err
	}
	in.Maps[abi.StampMap] = m
	// cilium/ebpf names nothing once its probe for names has failed, as it may for want
	// of memory. Later commands would take such a program for another tool's.
	info, err := m.Info()
	if err != nil {
		return err
	}
	if info.Name != abi.StampMap {
		return errors.New("the kernel refused a BPF map with a name, perhaps for want of memory: try again in a new process")
	}
	// Later commands find a program's maps through it, also those that no instruction names.
	for _, m := range in.Maps {
		if err := in.Program.BindMap(m); err != nil {
			return err
		}
	}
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
