package abi

import (
	"encoding/binary"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
)

// Constants is what a compiled program leaves open. Once it is written into the
// instructions, the verifier removes the code that the policy does not use.
type Constants struct {
	Config                    CConfig
	Usage                     CUsage
	Table, FirstPage, Scratch *ebpf.Map
	KindsOffset               uint32
}

// FillIn replaces the placeholders of bpf/constants.h.
func (c *Constants) FillIn(program asm.Instructions) {
	for i := range program {
		ins := &program[i]
		if ins.IsKfuncCall() && c.Config.FrameFlagsOffset == 0 {
			// Never reached, but a call of what the kernel lacks would not load.
			*ins = asm.Mov.Imm(asm.R0, 0).WithSource(ins.Source())
		}
		if !ins.IsConstantLoad(asm.DWord) {
			continue
		}
		switch low := uint32(ins.Constant); CPlaceholder(ins.Constant >> 32) {
		case CPlaceholderPLACEHOLDER_SETTING:
			ins.Constant = int64(binary.NativeEndian.Uint64(BytesOf(&c.Config)[low:]))
		case CPlaceholderPLACEHOLDER_FEATURES:
			ins.Constant = int64(c.Usage.Features & low)
		case CPlaceholderPLACEHOLDER_METERS:
			ins.Constant = int64(c.Usage.Meters & low)
		case CPlaceholderPLACEHOLDER_RULE_ROUTES:
			ins.Constant = int64(c.Usage.RuleRoutes & low)
		case CPlaceholderPLACEHOLDER_GROUP_ROUTES:
			ins.Constant = int64(c.Usage.GroupRoutes & low)
		case CPlaceholderPLACEHOLDER_TABLE:
			pointTo(ins, c.Table, 0)
		case CPlaceholderPLACEHOLDER_KINDS:
			pointTo(ins, c.Table, c.KindsOffset)
		case CPlaceholderPLACEHOLDER_FIRST_PAGE:
			pointTo(ins, c.FirstPage, 0)
		case CPlaceholderPLACEHOLDER_SCRATCH:
			pointTo(ins, c.Scratch, low)
		}
	}
}

func pointTo(ins *asm.Instruction, m *ebpf.Map, offset uint32) {
	*ins = asm.LoadMapValue(ins.Dst, m.FD(), offset).WithMetadata(ins.Metadata)
}
