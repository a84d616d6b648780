package loader

import (
	"encoding/binary"
	"sync"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/btf"
)

// constants is what the compiled program leaves open. Once it is written into
// the instructions, the verifier removes the code that the policy does not use.
type constants struct {
	config           bpfConfig
	table, firstPage *ebpf.Map
	kindsOffset      uint32
}

func (c *constants) fillIn(program asm.Instructions) {
	c.config.FrameFlagsOffset = frameFlagsOffset()
	for i := range program {
		ins := &program[i]
		// Source lines would take a fifth of a small policy's kernel memory.
		*ins = ins.WithSource(nil)
		if ins.IsKfuncCall() && c.config.FrameFlagsOffset == 0 {
			// Never reached, but a call of what the kernel lacks would not load.
			*ins = asm.Mov.Imm(asm.R0, 0)
		}
		if !ins.IsConstantLoad(asm.DWord) {
			continue
		}
		switch low := uint64(uint32(ins.Constant)); bpfPlaceholder(ins.Constant >> 32) {
		case bpfPlaceholderPLACEHOLDER_SETTING:
			ins.Constant = int64(binary.NativeEndian.Uint64(bytesOf(&c.config)[low:]))
		case bpfPlaceholderPLACEHOLDER_USES:
			ins.Constant = int64(c.config.Features & low)
		case bpfPlaceholderPLACEHOLDER_TABLE:
			pointTo(ins, c.table, 0)
		case bpfPlaceholderPLACEHOLDER_KINDS:
			pointTo(ins, c.table, c.kindsOffset)
		case bpfPlaceholderPLACEHOLDER_FIRST_PAGE:
			pointTo(ins, c.firstPage, 0)
		}
	}
}

func pointTo(ins *asm.Instruction, m *ebpf.Map, offset uint32) {
	*ins = asm.LoadMapValue(ins.Dst, m.FD(), offset).WithMetadata(ins.Metadata)
}

var kernelTypes = btf.NewCache()

// frameFlagsOffset is 0 before Linux 6.2, and on a kernel built without its types.
var frameFlagsOffset = sync.OnceValue(func() uint64 {
	var cast *btf.Func
	var buffer *btf.Struct
	types, err := kernelTypes.Kernel()
	if err != nil || types.TypeByName("bpf_cast_to_kern_ctx", &cast) != nil || types.TypeByName("xdp_buff", &buffer) != nil {
		return 0
	}
	return uint64(memberOffset(buffer.Members, "flags").Bytes())
})

// memberOffset looks into unnamed structs and unions too. It is 0 for a missing member.
func memberOffset(members []btf.Member, name string) btf.Bits {
	for _, m := range members {
		var inner btf.Bits
		switch t := m.Type.(type) {
		case *btf.Struct:
			inner = memberOffset(t.Members, name)
		case *btf.Union:
			inner = memberOffset(t.Members, name)
		}
		if m.Name == name || m.Name == "" && inner != 0 {
			return m.Offset + inner
		}
	}
	return 0
}
