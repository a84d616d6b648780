package loader

import (
	"fmt"
	"io"
	"slices"
	"time"

	"github.com/dustin/go-humanize/english"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/internal/thread"
	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/heap"
	"github.com/xdp-policer/policer/loader/internal/instance"
	"github.com/xdp-policer/policer/loader/internal/saved"
	"github.com/xdp-policer/policer/policy"
)

// Restored counts what [Restore] has put in place, or found there already.
type Restored struct {
	Entries, Bans, Regulars, Buckets int
	// Counters counts rules and groups.
	Counters int
	// LeftOut says what had no place, and why.
	LeftOut []string
}

// Restore puts what [Save] wrote into a device's policer, by the names of rules, groups and lists.
// The time since then counts as having passed. It only adds entries, tightens buckets and raises
// counters, so it can be repeated. A damaged state changes nothing.
//
// only may name some of "lists", "bans", "regulars", "buckets" and "counters".
func Restore(device string, from io.Reader, only ...string) (*Restored, error) {
	r, err := newRestoration(from, only)
	if err != nil {
		return nil, err
	}
	inForce, err := r.intoDevice(device)
	if err == nil && r.wants("lists") {
		err = r.lists(device, inForce)
	}
	if err != nil {
		return nil, err
	}
	return r.result(), nil
}

// restoration is one state on its way into a policer.
type restoration struct {
	Restored
	state *saved.State
	only  []string
	// missed counts what was left out, and misses has the order in which that came up.
	missed map[miss]int
	misses []miss

	view    *Policer
	setting instance.Setting
	// elapsed is the state's age at the time now, on the program's clock.
	now      uint64
	elapsed  time.Duration
	restorer *instance.Restorer
}

type miss struct{ thing, name, why string }

func newRestoration(from io.Reader, only []string) (*restoration, error) {
	for _, part := range only {
		if !slices.Contains([]string{"lists", "bans", "regulars", "buckets", "counters"}, part) {
			return nil, invalidf("%q is no part of a saved state: use lists, bans, regulars, buckets or counters", part)
		}
	}
	state, err := saved.Read(from)
	return &restoration{state: state, only: only, missed: map[miss]int{}}, err
}

func (r *restoration) wants(part string) bool {
	return len(r.only) == 0 || slices.Contains(r.only, part)
}

// ageAt is 0 for a state from a clock that is ahead.
func (r *restoration) ageAt(t time.Time) time.Duration {
	return min(max(t.Sub(r.state.Time), 0), saved.Longest)
}

func (r *restoration) leaveOut(count int, thing, name, why string) {
	if m := (miss{thing, name, why}); count > 0 {
		if r.missed[m] == 0 {
			r.misses = append(r.misses, m)
		}
		r.missed[m] += count
	}
}

func (r *restoration) result() *Restored {
	for _, m := range r.misses {
		r.LeftOut = append(r.LeftOut, fmt.Sprintf("%s of %.64s: %s", english.Plural(r.missed[m], m.thing, ""), m.name, m.why))
	}
	return &r.Restored
}

// intoDevice restores all but the lists, and returns the policy in force.
func (r *restoration) intoDevice(device string) (*policy.Policy, error) {
	w, err := beginWriting(byName(device))
	if err != nil {
		return nil, err
	}
	defer w.close()
	if w.current == nil {
		return nil, fmt.Errorf("%s has %w: apply its policy first", w.hook, ErrNotAttached)
	}
	if err := w.read(); err != nil {
		return nil, err
	}
	if w.current.Stamp.Layout != abi.Layout {
		if err := w.enforce(w.current.Record, Auto); err != nil {
			return nil, err
		}
	}
	setting, err := settingFor(w.hook.Target(w.slot.Mode()))
	if err != nil {
		return nil, err
	}
	return w.current.Record.Policy, explain(r.intoHeap(w.current, setting, time.Now()))
}

// intoHeap starts with what a flood makes urgent.
func (r *restoration) intoHeap(in *instance.Instance, s instance.Setting, at time.Time) error {
	r.setting, r.now, r.elapsed = s, s.Now(), r.ageAt(at)
	r.view = viewOf(in, s.Now)
	r.view.heap = heap.Open(in.Pages(), unix.PROT_READ|unix.PROT_WRITE)
	defer r.view.heap.Close()
	if r.wants("regulars") {
		if err := r.regulars(); err != nil {
			return err
		}
	}
	if err := r.flows(); err != nil || !r.wants("counters") {
		return err
	}
	return thread.OnCPU(0, r.counters)
}

const noSuchLevel = "the policy has no rule or group of that name"

// level returns nil for a name that the policy lacks.
func (r *restoration) level(name string) (*policy.Rule, *abi.CRule) {
	i, err := r.view.indexOf(name)
	if err != nil {
		return nil, nil
	}
	return r.view.entries[i], &r.view.instance.Rules[i]
}

func (r *restoration) counters(cpu int) error {
	for _, counters := range r.state.Counters {
		names, c := hookCounters, &abi.CRule{}
		if counters.Name != "" {
			if _, c = r.level(counters.Name); c == nil {
				r.leaveOut(len(counters.Totals), "counter", counters.Name, noSuchLevel)
				continue
			}
			names, r.Counters = levelCounters, r.Counters+1
		}
		unplaced := len(counters.Totals)
		for i, address := range counterAddresses(c) {
			var totals heap.Counters
			for name, index := range names[i] {
				if total, isSaved := counters.Totals[name]; isSaved {
					totals[index], unplaced = policy.Counter{Packets: total[0], Bytes: total[1]}, unplaced-1
				}
			}
			if err := r.view.heap.RaiseCounters(address, r.setting.Host.CPUs, cpu, &totals); err != nil {
				return err
			}
		}
		r.leaveOut(unplaced, "counter", counters.Name, "it keeps no such counter now")
	}
	return nil
}

func (r *restoration) lists(device string, inForce *policy.Policy) error {
	entries, elapsed := make([][]ListEntry, len(inForce.Lists)), r.ageAt(time.Now())
	for _, l := range r.state.Lists {
		i, err := inForce.ListIndex(l.Name)
		if err != nil {
			r.leaveOut(len(l.Lasting)+len(l.Timed), "entry", "@"+l.Name, "the policy has no list of that name")
			continue
		}
		// Else an entry that has since been taken out of the file would come back.
		if inForce.Lists[i].File != "" {
			r.leaveOut(len(l.Lasting), "lasting entry", "@"+l.Name, "it takes those from its file")
			l.Lasting = nil
		}
		for _, prefix := range l.Lasting {
			entries[i] = append(entries[i], ListEntry{Prefix: prefix})
		}
		for _, e := range l.Timed {
			if left := e.Left.Left(elapsed); left > 0 {
				entries[i] = append(entries[i], ListEntry{e.Prefix, left})
			}
		}
	}
	var failure error
	for i, l := range inForce.Lists {
		if entries[i] == nil {
			continue
		}
		// A list that has no room does not hold the others back.
		if err := AddEntries(device, l.Name, entries[i], true); err != nil && failure == nil {
			failure = fmt.Errorf("restoring @%s: %s", l.Name, err.Error())
		}
		r.Entries += len(entries[i])
	}
	return failure
}
