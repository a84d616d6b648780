package instance

import (
	"sync"

	"github.com/cilium/ebpf/btf"
)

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
