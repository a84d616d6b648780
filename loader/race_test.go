package loader_test

import (
	"fmt"
	"net/netip"
	"runtime"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

const (
	racers = 2
	// More keys than the 12 slots of the smallest table, so that slots keep changing hands.
	racingKeys  = 16
	racingBurst = 1
)

// race has two CPUs send the same keys in the same instant, over and over. The
// clock stands still in a heat, and between heats every bucket refills. So a key
// may pass its burst in each heat, and not one packet more.
type race struct {
	simulator *loader.Simulator
	clock     atomic.Uint64
	edits     atomic.Uint64
	isEditing atomic.Bool
	// editedHeats counts the heats that an edit passed through.
	editedHeats int
	arrivals    atomic.Int64
	passed      [racingKeys]atomic.Int64
}

// meet holds a racer until the others have come as far, which is its nth meeting.
func (r *race) meet(nth *int64) {
	*nth++
	r.arrivals.Add(1)
	for spins := 1; r.arrivals.Load() < *nth*racers; spins++ {
		if spins%1024 == 0 {
			runtime.Gosched()
		}
	}
}

// run returns the packets that passed in all, if it is the judge.
func (r *race) run(t *testing.T, heats int, judge bool) (total int64) {
	var frames [racingKeys][]byte
	for key := range frames {
		frames[key] = wire{src: netip.AddrFrom4([4]byte{10, 0, 0, byte(key)})}.bytes()
	}
	var meetings int64
	for heat := range heats {
		now, edits := uint64(heat+1)*uint64(time.Minute), r.edits.Load()
		r.clock.Store(now)
		for i := range racingKeys {
			key := (i*(2*heat+1) + heat/8) % racingKeys
			r.meet(&meetings)
			v, err := r.simulator.Run(now, frames[key], len(frames[key]))
			if err != nil {
				t.Error(err)
			}
			if !v.Dropped {
				r.passed[key].Add(1)
			}
		}
		r.meet(&meetings)
		for key := 0; judge && key < racingKeys; key++ {
			passed := r.passed[key].Swap(0)
			total += passed
			if passed > racingBurst && !t.Failed() {
				t.Errorf("in heat %d, %d packets of key %d passed", heat, passed, key)
			}
		}
		if judge && (r.isEditing.Load() || r.edits.Load() != edits) {
			r.editedHeats++
		}
		r.meet(&meetings)
	}
	return total
}

// editUntil lets no two edits fall in one heat, since a bucket that both pass by may count as full.
func (r *race) editUntil(t *testing.T, done <-chan struct{}, policies [2]*policy.Policy) {
	for lastHeat := uint64(0); ; {
		select {
		case <-done:
			return
		case <-time.After(100 * time.Microsecond):
		}
		if r.clock.Load() == lastHeat {
			continue
		}
		r.isEditing.Store(true)
		if err := r.simulator.EditUnderTraffic(r.clock.Load, policies[(r.edits.Load()+1)%2]); err != nil {
			t.Error(err)
			return
		}
		r.edits.Add(1)
		r.isEditing.Store(false)
		lastHeat = r.clock.Load()
	}
}

func TestTwoCPUsNeverExceedAKeysBoundInATinyTable(t *testing.T) {
	const table = "max-flows: 4, overflow: drop, burst: 1, rate: %dpps"
	for name, text := range map[string]string{
		"source":     oneRule("per: src, " + table),
		"5-tuple":    oneRule("per: flow, " + table),
		"two rates":  oneRule("per: src, peak-rate: 9pps, peak-burst: 1, " + table),
		"in a group": "groups: [{name: g, per: src, " + table + "}]\n" + oneRule("parent: g"),
	} {
		t.Run(name, func(t *testing.T) {
			policies := [2]*policy.Policy{policyOf(t, fmt.Sprintf(text, 3)), policyOf(t, fmt.Sprintf(text, 7))}
			r := &race{simulator: newSimulator(t, policies[0], 0)}
			heats := 2000
			if testing.Short() {
				heats = 200
			}
			var editor, others sync.WaitGroup
			done := make(chan struct{})
			editor.Go(func() { r.editUntil(t, done, policies) })
			for range racers - 1 {
				others.Go(func() { r.run(t, heats, false) })
			}
			passed := r.run(t, heats, true)
			others.Wait()
			close(done)
			editor.Wait()

			t.Logf("%d packets passed in %d heats; %d edits passed through %d of them", passed, heats, r.edits.Load(), r.editedHeats)
			if r.editedHeats == 0 {
				t.Error("no heat met an edit")
			}
			if passed < int64(heats)*10 {
				t.Error("that is far below what 12 slots allow")
			}
		})
	}
}

func TestSwappedOutProgramAdmitsNothingFromAConvertedSet(t *testing.T) {
	s := newSimulator(t, policyOf(t, oneRule("rate: 1/hour, burst: 10")), 0)
	old, err := s.Twin()
	must(t, err)
	defer old.Close()
	must(t, s.Apply(0, policyOf(t, oneRule("match: {proto: udp}, rate: 1/day, burst: 1"))))
	e, straggler, frame := engine{t, s.Run, s.Counters, s.Apply}, engine{t: t, run: old.Run}, wire{}.bytes()
	expectEqual(t, "passed by the new program", e.passes(0, frame, 2), 1)
	expectEqual(t, "passed by the old one", straggler.passes(0, frame, 1000), 0)
	expectEqual(t, "contended", e.totals().Rules[0].Contended.Packets, 1000)
}
