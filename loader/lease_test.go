package loader_test

import (
	"fmt"
	"math/rand/v2"
	"runtime"
	"sync"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader"
)

// usableCPUs is asked before any test has pinned its thread.
var usableCPUs = func() (cpus []int) {
	var set unix.CPUSet
	_ = unix.SchedGetaffinity(0, &set) // leaves the list empty
	for cpu := 0; len(cpus) < set.Count(); cpu++ {
		if set.IsSet(cpu) {
			cpus = append(cpus, cpu)
		}
	}
	return cpus
}()

// moveTo is for a goroutine whose thread is to end with it.
func moveTo(t *testing.T, cpu int) {
	runtime.LockOSThread()
	var set unix.CPUSet
	set.Set(cpu)
	if err := unix.SchedSetaffinity(0, &set); err != nil {
		t.Error(err)
	}
}

// leasedBurst is the smallest that gives each CPU of this machine leases of 16 tokens.
func leasedBurst(t *testing.T) int {
	cpus, err := ebpf.PossibleCPU()
	must(t, err)
	burst := 16 * 512
	for n := 1; n < cpus; n *= 2 {
		burst *= 2
	}
	return burst
}

// witness is an exact bucket that gains a token a microsecond. If every packet that passes
// fits it, then no interval has passed more than burst + rate × time.
type witness struct {
	burst, passed int
	fullAt        time.Duration
}

func (w *witness) fits(now time.Duration) bool {
	w.passed++
	w.fullAt = max(w.fullAt, now) + time.Microsecond
	return w.fullAt-now <= time.Duration(w.burst)*time.Microsecond
}

// One thread moves between CPUs, so that the order of packets is known.
func TestLeasesKeepTheBoundAndWasteLittle(t *testing.T) {
	type load struct {
		// gap is the time between packets, and pick the CPU of the next train.
		gap  time.Duration
		pick func(random *rand.Rand, train int) int
		// With pauses, traffic stops now and then until the bucket is full.
		pauses bool
	}
	cpus := len(usableCPUs)
	even := func(random *rand.Rand, _ int) int { return random.IntN(cpus) }
	for name, l := range map[string]load{
		"even":            {gap: 400, pick: even},
		"uneven":          {gap: 400, pick: func(random *rand.Rand, _ int) int { return min(random.IntN(20*cpus), cpus-1) }},
		"moving":          {gap: 400, pick: func(_ *rand.Rand, train int) int { return train / 100 % cpus }},
		"with pauses":     {gap: 100, pick: even, pauses: true},
		"within the rate": {gap: 1050, pick: even},
	} {
		t.Run(name, func(t *testing.T) {
			w := witness{burst: leasedBurst(t)}
			s := newSimulator(t, policyOf(t, fmt.Sprintf("groups: [{name: g, rate: 1mpps, burst: %d}]\n", w.burst)+oneRule("parent: g")), 0)
			s.Contend(t, 1)
			random, frame := rand.New(rand.NewPCG(1, 2)), wire{}.bytes()
			now, sent := time.Second, 0
			for train := 0; sent < 5*w.burst; train++ {
				moveTo(t, usableCPUs[l.pick(random, train)])
				// Short trains after a pause leave leases behind, to be spent when the bucket is full again.
				packets := 1 + random.IntN(200)
				if l.pauses && train%300 < 10 {
					now, packets = now+time.Duration(random.IntN(w.burst/4))*time.Microsecond, 1
				}
				for range packets {
					now, sent = now+l.gap, sent+1
					v, err := s.Run(uint64(now), frame, len(frame))
					if err != nil || !v.Dropped && !w.fits(now) {
						t.Fatalf("packet %d passed beyond the bound (error %v)", sent, err)
					}
				}
			}
			allowed := min(w.burst+int((now-time.Second)/time.Microsecond), sent)
			writes := s.Writes(t, 1)
			t.Logf("%d of %d allowed passed, for %d writes of the bucket", w.passed, allowed, writes)
			if allowed == sent && !l.pauses && w.passed < sent || !l.pauses && w.passed*1000 < allowed*995 || writes > w.passed/4 {
				t.Error("that is too few packets, or too many writes")
			}
		})
	}
}

// The rate is so low that the burst is all there is, however long the test takes.
//
//kernels:chosen
func TestEveryCPUFloodsOneGroupThroughEditsAndSwaps(t *testing.T) {
	for _, changes := range []int{0, 6} {
		t.Run(fmt.Sprint(changes, " changes"), func(t *testing.T) {
			enterNamespace(t)
			burst := 8 * leasedBurst(t)
			apply := func(change int) {
				text := fmt.Sprintf("groups: [{name: g, rate: %dpps, burst: %d}]\n", 1+change%2, burst) +
					oneRule(fmt.Sprintf("match: {length: 1-%d}, per: src, rate: 1000mpps, parent: g", 2000+change/3))
				_, err := loader.Apply(device, policyOf(t, text), loader.Options{Mode: loader.Native})
				must(t, err)
			}
			start := time.Now()
			apply(0)
			for change := range changes + 1 {
				program, share := attachedProgram(t), burst/len(usableCPUs)/4
				if change == changes {
					share *= 8
				}
				var senders sync.WaitGroup
				for _, cpu := range usableCPUs {
					senders.Go(func() {
						moveTo(t, cpu)
						if _, err := program.Run(&ebpf.RunOptions{Data: wire{}.bytes(), Repeat: uint32(share)}); err != nil {
							t.Error(err)
						}
					})
				}
				if change < changes {
					apply(change + 1)
				}
				senders.Wait()
			}
			counters, err := open(t).Counters()
			must(t, err)
			passed, most := int(counters.Rules[0].Conform.Packets), burst+int(2*time.Since(start).Seconds())
			t.Logf("%d of at most %d passed on %d CPUs", passed, most, len(usableCPUs))
			// An edit voids the leases that are out.
			if passed > most || passed < burst-(changes+1)*burst/200 {
				t.Error("that is too many, or too few")
			}
		})
	}
}
