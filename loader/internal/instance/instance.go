// Package instance is a loaded program with its maps: it loads one, finds one
// again, and puts a record in force in it. It attaches nothing.
package instance

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/heap"
	"github.com/xdp-policer/policer/loader/internal/record"
)

// Instance is a loaded program with its maps.
type Instance struct {
	Program *ebpf.Program
	Maps    map[string]*ebpf.Map
	Stamp   abi.Stamp
	// Published is the rules map in force: the rules, the record's text and its directory.
	// Being one frozen map, what is shown and what is enforced cannot differ.
	Published []byte
	// Record and Rules are nil until Read.
	Record *record.Record
	Rules  []abi.CRule

	// windows are on the rules map, in place of Published, for reading a part.
	windows *heap.Windows
	// narrowedTo has the indexes of Rules in the whole policy, after Narrow.
	narrowedTo []int
}

// Close does nothing for nil.
func (in *Instance) Close() {
	if in == nil {
		return
	}
	heap.Unmap(in.Published)
	in.windows.Close()
	for _, m := range in.Maps {
		m.Close()
	}
	in.Program.Close()
	in.Published, in.Rules = nil, nil
}

// ProgramOrNil is nil for a nil instance.
func (in *Instance) ProgramOrNil() *ebpf.Program { return cmp.Or(in, &Instance{}).Program }

// CloseOnError is for defer.
func (in *Instance) CloseOnError(err *error) {
	if *err != nil {
		in.Close()
	}
}

// ForeignError describes a program that is not a policer.
type ForeignError string

func (e ForeignError) Error() string { return string(e) }

// UntilStable repeats a reading during which a writer freed what was being read.
func UntilStable(read func() error) error {
	const tries = 20
	var err error
	for range tries {
		if err = read(); !errors.Is(err, os.ErrNotExist) {
			break
		}
	}
	return err
}

// Identify takes the program over, and finds its maps by name.
func Identify(program *ebpf.Program) (_ *Instance, err error) {
	in := &Instance{Program: program, Maps: map[string]*ebpf.Map{}}
	defer in.CloseOnError(&err)
	info, err := program.Info()
	if err != nil {
		return nil, err
	}
	ids, _ := info.MapIDs()
	for _, id := range ids {
		m, err := ebpf.NewMapFromID(id)
		if err != nil {
			return nil, err
		}
		about, err := m.Info()
		if err != nil || in.Maps[about.Name] != nil {
			m.Close()
			continue
		}
		in.Maps[about.Name] = m
	}

	var stored []byte
	if m := in.Maps[abi.StampMap]; m != nil {
		if stored, err = m.LookupBytes(uint32(0)); err != nil {
			return nil, err
		}
	}
	if !strings.HasPrefix(string(stored), abi.Magic) {
		id, _ := info.ID()
		return nil, ForeignError(fmt.Sprintf("%q (id %d)", info.Name, id))
	}
	// Another release's stamp may be shorter or longer.
	copy(abi.BytesOf(&in.Stamp), stored)
	return in, nil
}

// Read fetches the record and the rules. device is for errors.
func (in *Instance) Read(device string) error {
	if in.Record != nil {
		return nil
	}
	if in.Stamp.Layout > abi.Layout {
		return fmt.Errorf("the policer on %s has state layout %d, from a later release, and this one knows layout %d: use that release, or detach",
			device, in.Stamp.Layout, abi.Layout)
	}
	if err := in.mapPublished(); err != nil {
		return err
	}
	r, err := parse(in.Text(), device)
	if err != nil {
		return err
	}
	in.Record, in.Rules = r, in.Stamp.Rules(in.Published)
	return nil
}

func parse(text []byte, device string) (*record.Record, error) {
	r, err := record.Parse(string(text))
	if err != nil {
		// Not wrapped: the fault is not in the caller's policy.
		return nil, fmt.Errorf("the policy on %s is from a later release (%s): use that release, or detach", device, err.Error())
	}
	return r, nil
}

func (in *Instance) mapPublished() error {
	if in.Published != nil {
		return nil
	}
	return UntilStable(func() (err error) {
		in.Published, err = heap.MapInner(in.Maps[abi.RulesMap], 0, unix.PROT_READ)
		return err
	})
}

// Text is the record in force, as it is stored.
func (in *Instance) Text() []byte {
	return record.TextIn(in.Published[in.Stamp.TextOffset:])
}

// Observes tells that the program enforces nothing.
func (in *Instance) Observes() bool {
	return abi.CFeature(in.Stamp.Usage.Features)&abi.CFeatureUSES_OBSERVATION != 0
}

// Pages returns the heap.
func (in *Instance) Pages() heap.Pages {
	return heap.Pages{First: in.Maps[abi.FirstPageMap], List: in.Maps[abi.HeapMap]}
}

// Memory is the kernel memory of the program and its maps, in bytes.
func (in *Instance) Memory() (uint64, error) {
	program, err := in.Program.Info()
	if err != nil {
		return 0, err
	}
	total, _ := program.Memlock()
	code, _ := program.JitedSize()
	published := uint64(len(in.Published))
	if in.windows != nil {
		published = uint64(in.windows.Size())
	}
	total += uint64(code) + heap.Footprint(published) + in.Pages().Footprint() + in.ListSlots().Footprint()
	for name, m := range in.Maps {
		if name == abi.FirstPageMap {
			continue
		}
		info, err := m.Info()
		if err != nil {
			return 0, err
		}
		own, _ := info.Memlock()
		total += own
	}
	return total, nil
}
