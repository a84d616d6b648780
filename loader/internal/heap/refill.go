package heap

import (
	"errors"
	"slices"
	"sync/atomic"

	"github.com/xdp-policer/policer/loader/internal/abi"
)

var errBusy = errors.New("a bucket changes too fast to be refilled: try again")

// Refill makes the slot's buckets full, and ends its ban. The heap must be writable.
//
// It never holds the set, so packets do not wait for a process that is paused or
// killed. Each bucket changes in one atomic step, and then so does the version,
// which proves that no CPU wrote the set meanwhile and sends its readers back.
func (s *Slot) Refill() error {
	const tries = 1000
	set := make([]byte, s.setBytes())
	key, family := slices.Clone(s.Key), s.Family()
	now := *s
	for range tries {
		if !copySet(set, s.memory) {
			continue
		}
		if now.read(set); !slices.Equal(now.Key, key) || now.Family() != family || now.tryRefill(abi.Overlay[abi.CSet](set, 1)[0].Version) {
			return nil
		}
	}
	return errBusy
}

func (s *Slot) tryRefill(version uint32) bool {
	live := abi.Overlay[abi.CBucket](s.memory[s.offset():], len(s.buckets))
	// In this order, RFC 2697's second bucket is never seen to owe less than its first.
	for i := range live {
		if !atomic.CompareAndSwapUint64(&live[i].FullAt, s.buckets[i].FullAt, 0) {
			return false
		}
	}
	return atomic.CompareAndSwapUint32(&abi.Overlay[abi.CSet](s.memory, 1)[0].Version, version, version+2)
}
