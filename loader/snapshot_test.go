package loader

import (
	"compress/gzip"
	"encoding/json"
	"errors"
	"os"
	"strconv"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/heap"
	"github.com/xdp-policer/policer/loader/internal/hook"
)

// snapshot is the contents of a policer's maps: all that a release leaves in the kernel.
type snapshot struct {
	Stamp, Rules []byte
	RuleSize     uint32
	// From layout 2, the first page may be the size of several, and is not listed.
	First []byte `json:",omitempty"`
	Pages map[uint32][]byte
}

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
	file, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE|os.O_EXCL, 0o644)
	if err != nil {
		return err
	}
	packed := gzip.NewWriter(file)
	return errors.Join(json.NewEncoder(packed).Encode(saved), packed.Close(), file.Close())
}

// AttachSnapshot gives a device the saved maps, under a program that passes everything.
// The stamp claims a layout that is so many versions later.
func AttachSnapshot(device, path string, later byte) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	unpacked, err := gzip.NewReader(file)
	if err != nil {
		return err
	}
	var saved snapshot
	if err := json.NewDecoder(unpacked).Decode(&saved); err != nil {
		return err
	}
	saved.Stamp[len(abi.Magic)] += later
	restored, err := ebpf.NewCollection(saved.spec())
	if err != nil {
		return err
	}
	defer restored.Close()
	program := restored.Programs["policer"]
	for _, name := range []string{"policer_stamp", "policer_rules", "policer_heap", "policer_page"} {
		if err := program.BindMap(restored.Maps[name]); err != nil {
			return err
		}
	}
	l, err := byName(device)()
	if err != nil {
		return err
	}
	slot, err := l.Slot(hook.Native)
	if err != nil {
		return err
	}
	return slot.Replace(nil, program)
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
		m := &ebpf.MapSpec{Name: name, Type: ebpf.ArrayOfMaps, KeySize: 4, ValueSize: 4}
		for number, contents := range members {
			member := name + strconv.Itoa(int(number))
			m.InnerMap = array(member, contents, valueSize).Copy()
			m.InnerMap.Contents = nil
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
	return &ebpf.CollectionSpec{Maps: maps, Programs: map[string]*ebpf.ProgramSpec{"policer": {
		Name: "policer", Type: ebpf.XDP, AttachType: ebpf.AttachXDP,
		Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 2 /* XDP_PASS */), asm.Return()},
	}}}
}
