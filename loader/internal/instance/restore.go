package instance

import (
	"errors"
	"math"
	"slices"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/heap"
)

// Restorer is restore.c, loaded over an instance's heap.
type Restorer struct {
	loaded *ebpf.Collection
	memory []byte
	now    func() uint64
}

// NewRestorer is for an instance of the present layout, which no other writer is changing.
func (in *Instance) NewRestorer(s Setting) (_ *Restorer, err error) {
	var words [abi.CConstantMAX_KEY_WORDS - 1]abi.CKeyWord
	for i := range words {
		words[i] = wholeField(i + 1)
	}
	c, r := abi.Constants{Config: abi.CConfig{HashSeed: in.Stamp.HashSeed}}, &Restorer{now: s.Now}
	if c.Table, err = newFrozen("policer_words", abi.BytesOf(&words)); err != nil {
		return nil, err
	}
	defer c.Table.Close()
	c.Scratch, err = ebpf.NewMap(&ebpf.MapSpec{
		Type: ebpf.Array, Flags: unix.BPF_F_MMAPABLE, KeySize: 4, ValueSize: uint32(abi.SizeOf[abi.CRestoring]()), MaxEntries: 1,
	})
	if err != nil {
		return nil, err
	}
	defer c.Scratch.Close()
	if r.loaded, err = in.loadOverHeap(abi.Restore, c, s); err != nil {
		return nil, err
	}
	if r.memory, err = heap.MapArray(c.Scratch, unix.PROT_READ|unix.PROT_WRITE); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func wholeField(field int) abi.CKeyWord {
	return abi.CKeyWord{Field: uint64(field), Mask: [2]uint64{math.MaxUint64, math.MaxUint64}}
}

// Tighten merges flows into a rule's sets, and sets IsPlaced in each that found room.
func (r *Restorer) Tighten(c *abi.CRule, flows []abi.CSavedFlow) error {
	// A virtual CPU may be paused for a while as it holds a set.
	const patience = 10 * time.Second
	work := &abi.Overlay[abi.CRestoring](r.memory, 1)[0]
	work.Rule = *c
	work.Rule.FirstWord, work.Rule.OtherWords = wholeField(0), 0
	for batch := range slices.Chunk(flows, len(work.Flow)) {
		work.Next, work.Count = 0, uint64(copy(work.Flow[:], batch))
		for start := time.Now(); work.Next < work.Count; {
			if time.Since(start) > patience {
				return errors.New("a bucket changes too fast to be restored: try again")
			}
			work.Now = r.now()
			if _, err := r.loaded.Programs[abi.Program].Run(&ebpf.RunOptions{Data: make([]byte, ethernetHeader), Repeat: uint32(work.Count - work.Next)}); err != nil {
				return err
			}
		}
		copy(batch, work.Flow[:])
	}
	return nil
}

// Close frees the program.
func (r *Restorer) Close() {
	heap.Unmap(r.memory)
	r.loaded.Close()
}
