package loader

import (
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader/internal/heap"
)

// Recall reads what the first rule remembers.
func (s *Simulator) Recall(now uint64) (heap.Memory, error) {
	pages := heap.Open(s.instance.Pages(), unix.PROT_READ)
	defer pages.Close()
	return pages.Recall(&s.instance.Rules[0].Fair, s.instance.Stamp.HashSeed[0][0], now)
}

// PutBack gives the first rule a memory.
func (s *Simulator) PutBack(m heap.Memory, now uint64) error {
	pages := heap.Open(s.instance.Pages(), unix.PROT_READ|unix.PROT_WRITE)
	defer pages.Close()
	return pages.Restore(&s.instance.Rules[0].Fair, s.instance.Stamp.HashSeed[0][0], m, now)
}
