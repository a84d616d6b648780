package heap

import (
	"fmt"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// MapArray maps an array's values into this process, where a million buckets
// are read without a system call each. The mapping outlives the descriptor.
func MapArray(m *ebpf.Map, protection int) ([]byte, error) {
	size := int(m.ValueSize()) * int(m.MaxEntries())
	memory, err := unix.Mmap(m.FD(), 0, size, protection, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map %v into memory: %w", m, err)
	}
	return memory, nil
}

// MapInner maps the array that an array of maps holds at an index.
func MapInner(outer *ebpf.Map, index uint32, protection int) ([]byte, error) {
	var inner *ebpf.Map
	if err := outer.Lookup(index, &inner); err != nil {
		return nil, err
	}
	defer inner.Close()
	return MapArray(inner, protection)
}

// Unmap does nothing for nil.
func Unmap(memory []byte) {
	if memory != nil {
		_ = unix.Munmap(memory) // fails only for memory that is not mapped
	}
}
