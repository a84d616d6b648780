package instance

import (
	"bytes"
	"cmp"
	"io"
	"slices"

	"github.com/cilium/ebpf"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/directory"
	"github.com/xdp-policer/policer/loader/internal/heap"
)

// Directory finds the rules and groups that are in force, without reading them all.
// It stays with the policy that it first saw.
func (in *Instance) Directory(device string) (*directory.Reader, error) {
	if in.Stamp.Layout != abi.Layout {
		return in.makeDirectory(device)
	}
	var published *ebpf.Map
	if err := UntilStable(func() error { return in.Maps[abi.RulesMap].Lookup(uint32(0), &published) }); err != nil {
		return nil, err
	}
	in.windows = heap.NewWindows(published)
	text := int64(in.Stamp.TextOffset)
	d := directory.NewReader(io.NewSectionReader(in.windows, text, in.windows.Size()-text))
	return d, d.Err
}

// makeDirectory is for an earlier layout, whose rules have to be converted.
func (in *Instance) makeDirectory(device string) (*directory.Reader, error) {
	if err := in.Read(device); err != nil {
		return nil, err
	}
	area := slices.Concat(in.Text(), make([]byte, directory.Size(len(in.Rules))+(-len(in.Text())&3)))
	directory.Write(area, in.Text(), in.Record)
	return directory.NewReader(io.NewSectionReader(bytes.NewReader(area), 0, int64(len(area)))), nil
}

// Part is the instance as if it had only some entries of its directory. It holds
// nothing of its own: close it in place of the whole, or not at all.
func (in *Instance) Part(d *directory.Reader, entries []int, device string) (_ *Instance, err error) {
	part := *in
	part.Rules = make([]abi.CRule, len(entries))
	for i, entry := range entries {
		if in.windows == nil {
			part.Rules[i] = in.Rules[entry]
		} else if _, err := in.windows.ReadAt(abi.BytesOf(&part.Rules[i]), int64(entry*abi.SizeOf[abi.CRule]())); err != nil {
			return nil, err
		}
	}
	part.Record, err = parse(d.Excerpt(entries), device)
	if in.windows != nil {
		in.windows.Release()
	}
	return &part, cmp.Or(d.Err, err)
}

// PolicyID changes with each policy that is put in force, in this instance or another.
func (in *Instance) PolicyID() (id ebpf.MapID, err error) {
	err = in.Maps[abi.RulesMap].Lookup(uint32(0), &id)
	return id, err
}
