package loader

import (
	"fmt"
	"unsafe"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// mapArray maps an array's values into this process, where a million buckets
// are read without a system call each. The mapping outlives the descriptor.
func mapArray(m *ebpf.Map, protection int) ([]byte, error) {
	size := int(m.ValueSize()) * int(m.MaxEntries())
	memory, err := unix.Mmap(m.FD(), 0, size, protection, unix.MAP_SHARED)
	if err != nil {
		return nil, fmt.Errorf("map %v into memory: %w", m, err)
	}
	return memory, nil
}

// mapInner maps the array that an array of maps holds at an index.
func mapInner(outer *ebpf.Map, index uint32, protection int) ([]byte, error) {
	var inner *ebpf.Map
	if err := outer.Lookup(index, &inner); err != nil {
		return nil, err
	}
	defer inner.Close()
	return mapArray(inner, protection)
}

func unmap(memory []byte) {
	if memory != nil {
		_ = unix.Munmap(memory) // fails only for memory that is not mapped
	}
}

func sizeOf[T any]() int {
	var value T
	return int(unsafe.Sizeof(value))
}

// bytesOf and overlay convert between bytes and the structs that bpf2go lays out as C does.
func bytesOf[T any](value *T) []byte {
	return unsafe.Slice((*byte)(unsafe.Pointer(value)), sizeOf[T]())
}

func overlay[T any](memory []byte, count int) []T {
	return unsafe.Slice((*T)(unsafe.Pointer(unsafe.SliceData(memory[:count*sizeOf[T]()]))), count)
}
