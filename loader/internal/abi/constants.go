package abi

import (
	"encoding/binary"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"

	"github.com/xdp-policer/policer/loader/internal/prune"
)

// Constants is what a compiled program leaves open.
type Constants struct {
	Config                    CConfig
	Usage                     CUsage
	Table, FirstPage, Scratch *ebpf.Map
	Lists                     *ebpf.Map
	KindsOffset               uint32
}

// FillIn returns a program without the placeholders of bpf/layout/constants.h. It uses up the one given.
func (c *Constants) FillIn(program asm.Instructions) asm.Instructions {
	pruned := prune.New(program)
	for i := range program {
		ins := &program[i]
		if !ins.IsConstantLoad(asm.DWord) {
			continue
		}
		low := uint32(ins.Constant)
		decide := func(jumps bool) {
			if pruned.Remove(i); !jumps {
				pruned.Remove(i + 1)
			}
		}
		switch CPlaceholder(ins.Constant >> 32) {
		case CPlaceholderPLACEHOLDER_SETTING:
			ins.Constant = c.setting(low)
		case CPlaceholderPLACEHOLDER_BOUND:
			pruned.Remove(i)
			program[i+1].Constant = c.setting(low)
		case CPlaceholderPLACEHOLDER_IF_FEATURES:
			decide(c.Usage.Features&low != 0)
		case CPlaceholderPLACEHOLDER_UNLESS_FEATURES:
			decide(c.Usage.Features&low == 0)
		case CPlaceholderPLACEHOLDER_UNLESS_METERS:
			decide(c.Usage.Meters&low == 0)
		case CPlaceholderPLACEHOLDER_UNLESS_ROUTES:
			decide(c.Usage.Routes&low == 0)
		case CPlaceholderPLACEHOLDER_UNLIKELY:
			pruned.MarkUnlikely(i)
		case CPlaceholderPLACEHOLDER_TABLE:
			pointTo(ins, c.Table, 0)
		case CPlaceholderPLACEHOLDER_KINDS:
			pointTo(ins, c.Table, c.KindsOffset)
		case CPlaceholderPLACEHOLDER_FIRST_PAGE:
			pointTo(ins, c.FirstPage, 0)
		case CPlaceholderPLACEHOLDER_LISTS:
			if c.Lists != nil {
				*ins = asm.LoadMapPtr(ins.Dst, c.Lists.FD()).WithMetadata(ins.Metadata)
			}
		case CPlaceholderPLACEHOLDER_SCRATCH:
			pointTo(ins, c.Scratch, low)
		}
	}
	return pruned.Build()
}

func (c *Constants) setting(offset uint32) int64 {
	return int64(binary.NativeEndian.Uint64(BytesOf(&c.Config)[offset:]))
}

func pointTo(ins *asm.Instruction, m *ebpf.Map, offset uint32) {
	*ins = asm.LoadMapValue(ins.Dst, m.FD(), offset).WithMetadata(ins.Metadata)
}
