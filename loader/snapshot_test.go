package loader

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"os"
	"strconv"
	"testing"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/heap"
	"github.com/xdp-policer/policer/loader/internal/hook"
	"github.com/xdp-policer/policer/loader/internal/instance"
	"github.com/xdp-policer/policer/loader/internal/lists"
)

// snapshot is the contents of a policer's maps: all that a release leaves in the kernel.
type snapshot struct {
	Stamp, Rules []byte
	RuleSize     uint32
	// From layout 2, the first page may be the size of several, and is not listed.
	First []byte `json:",omitempty"`
	Pages map[uint32][]byte
	// Layout 2 has a trie for each list, and later ones have tables, by their slots.
	Lists         [][]listNode      `json:",omitempty"`
	Tables        map[uint32][]byte `json:",omitempty"`
	TablePageSize uint32            `json:",omitempty"`
}

type listNode struct{ Key, Value []byte }

// Layout is the layout that this release writes.
const Layout = int(abi.Layout)

// SaveSnapshot refuses to replace a file, since that is a release's.
func (s *Simulator) SaveSnapshot(path string) error {
	in := s.instance
	saved := snapshot{Stamp: abi.BytesOf(&in.Stamp), Rules: in.Published, RuleSize: uint32(abi.SizeOf[abi.CRule]()), Pages: map[uint32][]byte{}}
	pages := heap.Open(in.Pages(), unix.PROT_READ)
	defer pages.Close()
	var err error
	if saved.First, err = pages.At(0); err != nil {
		return err
	}
	for number := (in.Pages().FirstUnits()-1)/abi.PageUnits + 1; number < in.Pages().List.MaxEntries(); number++ {
		if saved.Pages[number], err = pages.At(number * abi.PageUnits); err != nil {
			return err
		}
	}
	saved.Tables, saved.TablePageSize = map[uint32][]byte{}, uint32(abi.SizeOf[abi.CListPage]())
	for slot := range lists.Held {
		if !in.ListSlots().Has(slot) {
			continue
		}
		table, err := heap.MapInner(in.ListSlots().Map, uint32(slot), unix.PROT_READ)
		if err != nil {
			return err
		}
		defer heap.Unmap(table)
		saved.Tables[uint32(slot)] = table
	}
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	packed := gzip.NewWriter(file)
	return errors.Join(json.NewEncoder(packed).Encode(saved), packed.Close(), file.Close())
}

// restore returns a program that passes everything, with the saved maps. Its stamp claims
// another build, and a layout that is so many versions later.
func restore(t *testing.T, path string, later byte) (*ebpf.Program, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	unpacked, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	var saved snapshot
	if err := json.NewDecoder(unpacked).Decode(&saved); err != nil {
		return nil, err
	}
	saved.Stamp[len(abi.Magic)] += later
	saved.Stamp[unsafe.Offsetof(abi.Stamp{}.Object)]++
	restored, err := ebpf.NewCollection(saved.spec())
	if err != nil {
		return nil, err
	}
	t.Cleanup(restored.Close)
	program := restored.Programs["policer"]
	for _, name := range []string{"policer_stamp", "policer_rules", "policer_heap", "policer_page", "policer_lists"} {
		if m := restored.Maps[name]; m != nil {
			err = errors.Join(err, program.BindMap(m))
		}
	}
	return program, err
}

// AttachSnapshot gives a device the saved maps.
func AttachSnapshot(t *testing.T, device, path string, later byte) error {
	program, err := restore(t, path, later)
	if err != nil {
		return err
	}
	l, err := byName(device)()
	if err != nil {
		return err
	}
	slot, err := l[0].Slot(hook.Native)
	if err != nil {
		return err
	}
	return slot.Replace(nil, program)
}

// TakeOverSnapshot puts the saved policy in force over the saved maps, as an upgrade does.
func (s *Simulator) TakeOverSnapshot(t *testing.T, now uint64, path string) error {
	program, err := restore(t, path, 0)
	if err != nil {
		return err
	}
	s.instance.Close()
	if s.instance, err = instance.Identify(program); err != nil {
		return err
	}
	if err := s.instance.Read(path); err != nil {
		return err
	}
	return s.Apply(now, s.instance.Record.Policy)
}

// spec spells out the maps' names, which are part of what a release leaves.
func (s *snapshot) spec() *ebpf.CollectionSpec {
	const pageBytes = 256<<10 + 512
	maps := map[string]*ebpf.MapSpec{}
	array := func(name string, contents []byte, valueSize uint32) *ebpf.MapSpec {
		m := &ebpf.MapSpec{Type: ebpf.Array, Flags: unix.BPF_F_MMAPABLE, KeySize: 4, ValueSize: valueSize}
		for ; len(contents) > 0; contents, m.MaxEntries = contents[valueSize:], m.MaxEntries+1 {
			m.Contents = append(m.Contents, ebpf.MapKV{Key: m.MaxEntries, Value: contents[:valueSize]})
		}
		m.Name, maps[name] = name, m
		return m
	}
	list := func(name string, members map[uint32][]byte, valueSize uint32) {
		m := &ebpf.MapSpec{Name: name, Type: ebpf.ArrayOfMaps, KeySize: 4, ValueSize: 4, MaxEntries: 1}
		m.InnerMap = &ebpf.MapSpec{Type: ebpf.Array, Flags: unix.BPF_F_MMAPABLE, KeySize: 4, ValueSize: valueSize, MaxEntries: 1}
		for number, contents := range members {
			member := name + strconv.Itoa(int(number))
			m.InnerMap.MaxEntries = array(member, contents, valueSize).MaxEntries
			m.Contents = append(m.Contents, ebpf.MapKV{Key: number, Value: member})
			m.MaxEntries = max(m.MaxEntries, number+1)
		}
		maps[name] = m
	}
	array("policer_stamp", s.Stamp, uint32(len(s.Stamp)))
	first := s.First
	if first == nil {
		first = s.Pages[0]
	}
	array("policer_page", first, uint32(len(first)))
	list("policer_rules", map[uint32][]byte{0: s.Rules}, s.RuleSize)
	list("policer_heap", s.Pages, pageBytes)
	if s.addLists(maps); len(s.Tables) > 0 {
		list("policer_lists", s.Tables, s.TablePageSize)
		maps["policer_lists"].MaxEntries = 34
		maps["policer_lists"].InnerMap.Flags |= unix.BPF_F_INNER_MAP
		for slot := range s.Tables {
			maps["policer_lists"+strconv.Itoa(int(slot))].Flags |= unix.BPF_F_INNER_MAP
		}
	}
	return &ebpf.CollectionSpec{Maps: maps, Programs: map[string]*ebpf.ProgramSpec{"policer": {
		Name: "policer", Type: ebpf.XDP, AttachType: ebpf.AttachXDP,
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 2 /* XDP_PASS */), asm.Return()},
	}}}
}

func (s *snapshot) addLists(maps map[string]*ebpf.MapSpec) {
	slots := &ebpf.MapSpec{Name: "policer_lists", Type: ebpf.ArrayOfMaps, KeySize: 4, ValueSize: 4, MaxEntries: 32}
	for slot, nodes := range s.Lists {
		trie := &ebpf.MapSpec{
			Name: "policer_list", Type: ebpf.LPMTrie, Flags: unix.BPF_F_NO_PREALLOC,
			KeySize: uint32(len(nodes[0].Key)), ValueSize: uint32(len(nodes[0].Value)), MaxEntries: 2_000_000,
		}
		slots.InnerMap = trie.Copy()
		for _, node := range nodes {
			trie.Contents = append(trie.Contents, ebpf.MapKV{Key: node.Key, Value: node.Value})
		}
		member := trie.Name + strconv.Itoa(slot)
		slots.Contents = append(slots.Contents, ebpf.MapKV{Key: uint32(slot), Value: member})
		maps[member], maps[slots.Name] = trie, slots
	}
}
