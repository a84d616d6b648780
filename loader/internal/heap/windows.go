package heap

import (
	"fmt"
	"io"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"
)

// windowBytes is a multiple of every page size.
const windowBytes = 256 << 10

// Windows reads an array's values, and maps only the parts that are read. The
// kernel fills a mapping at once, so a whole one costs time and counts as resident.
type Windows struct {
	array  *ebpf.Map
	mapped map[int64][]byte
}

// NewWindows takes the array over.
func NewWindows(array *ebpf.Map) *Windows { return &Windows{array, map[int64][]byte{}} }

// Size is that of all the values.
func (w *Windows) Size() int64 { return int64(w.array.ValueSize()) * int64(w.array.MaxEntries()) }

// ReadAt is that of [io.ReaderAt].
func (w *Windows) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		at := offset + int64(n)
		if at < 0 || at >= w.Size() {
			return n, io.ErrUnexpectedEOF
		}
		start := at - at%windowBytes
		window := w.mapped[start]
		if window == nil {
			if window, err = unix.Mmap(w.array.FD(), start, int(min(windowBytes, w.Size()-start)), unix.PROT_READ, unix.MAP_SHARED); err != nil {
				return n, fmt.Errorf("map %v into memory: %w", w.array, err)
			}
			w.mapped[start] = window
		}
		n += copy(p[n:], window[at-start:])
	}
	return n, nil
}

// Release unmaps what has been read.
func (w *Windows) Release() {
	for _, window := range w.mapped {
		Unmap(window)
	}
	clear(w.mapped)
}

// Close does nothing for nil.
func (w *Windows) Close() {
	if w != nil {
		w.Release()
		w.array.Close()
	}
}
