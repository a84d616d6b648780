package instance

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/compile"
	"github.com/xdp-policer/policer/loader/internal/directory"
	"github.com/xdp-policer/policer/loader/internal/heap"
	"github.com/xdp-policer/policer/loader/internal/record"
)

// Setting is where a program is to run.
type Setting struct {
	Object  *abi.Object
	Host    compile.Host
	Members abi.Members
	// Now reads the clock that the program meters by.
	Now func() uint64
	// KeepsProgram makes a change that needs a new program fail, with ErrNeedsProgram.
	KeepsProgram bool
}

// ErrNeedsProgram is for an edit that no map update can make.
var ErrNeedsProgram = fmt.Errorf("%w: this edit needs Update", errors.ErrUnsupported)

// Prepare puts a record in force in current, and returns that, if a map update
// can do it. Otherwise it returns a new instance to swap in. current is nil, or has been read.
func Prepare(current *Instance, r *record.Record, s Setting) (*Instance, error) {
	var old *compile.Previous
	if current != nil {
		old = &compile.Previous{
			Policy: current.Record.Policy, Rules: current.Rules, FirstUnits: current.Pages().FirstUnits(), IOUs: current.Stamp.IOUs,
			SpareAccounts: current.Stamp.SpareAccounts(current.Published),
		}
	}
	if current.IsNarrow() {
		return current, current.publishRule(r, old, s)
	}
	p, err := compile.New(r, s.Host, old)
	if err != nil {
		return nil, err
	}
	text := r.AppendText(nil)
	if current == nil || !current.isOf(s) || current.Stamp.Usage != p.Usage || !current.hasRoom(text) || !current.keepsListSlots(r) || !p.PlaceInPlace() {
		if s.KeepsProgram {
			return nil, ErrNeedsProgram
		}
		return load(p, text, current, s)
	}
	if bytes.Equal(text, current.Text()) {
		return current, nil
	}
	if err := current.sweep(p.Edited, s); err != nil {
		return nil, err
	}
	defer current.releaseHeldLists(current.Record)
	return current, current.publish(r, text, p.Rules, len(current.Published), s.Now)
}

func (in *Instance) isOf(s Setting) bool {
	return in.Stamp.Layout == abi.Layout && in.Stamp.Object == s.Object.Sum() && in.Stamp.Members == s.Members &&
		(abi.CFeature(in.Stamp.Usage.Features)&abi.CFeatureUSES_DEVICES == 0 || in.Stamp.Naming == s.Host.Devices.Sum())
}

func (in *Instance) hasRoom(text []byte) bool {
	// A zero must end the text.
	return int(in.Stamp.TextOffset)+len(text)+directory.Size(len(in.Stamp.Rules(in.Published))) < len(in.Published)
}

func rulesSpec(bytes int) *ebpf.MapSpec {
	return &ebpf.MapSpec{
		Name: "policer_policy", Type: ebpf.Array, Flags: unix.BPF_F_MMAPABLE,
		KeySize: 4, ValueSize: uint32(abi.SizeOf[abi.CRule]()), MaxEntries: uint32(bytes / abi.SizeOf[abi.CRule]()),
	}
}

func (in *Instance) publish(r *record.Record, text []byte, rules []abi.CRule, size int, now func() uint64) error {
	err := in.replaceRules(size, now, func(memory []byte) error {
		copy(in.Stamp.Rules(memory), rules)
		copy(memory[in.Stamp.TextOffset:], text)
		directory.Write(memory, text, r)
		return nil
	})
	if err == nil {
		in.Record, in.Rules = r, in.Stamp.Rules(in.Published)
	}
	return err
}

// replaceRules makes a new rules map, whose size the program fixes. That is the one
// step in which an edit takes effect, and it waits for an RCU grace period.
func (in *Instance) replaceRules(size int, now func() uint64, fill func(memory []byte) error) error {
	table, err := ebpf.NewMap(rulesSpec(size))
	if err != nil {
		return err
	}
	defer table.Close()
	memory, err := heap.MapArray(table, unix.PROT_READ|unix.PROT_WRITE)
	if err != nil {
		return err
	}
	err = fill(memory)
	stored, editedAt := in.Stamp.Rules(memory), now()
	for i := range stored {
		if stored[i].EditedAt == compile.NotYetPublished {
			stored[i].EditedAt = editedAt
		}
	}
	heap.Unmap(memory)
	if err = cmp.Or(err, table.Freeze()); err != nil {
		return err
	}
	if memory, err = heap.MapArray(table, unix.PROT_READ); err != nil {
		return err
	}
	if err := in.Maps[abi.RulesMap].Put(uint32(0), table); err != nil {
		heap.Unmap(memory)
		return err
	}
	heap.Unmap(in.Published)
	in.Published = memory
	return nil
}
