package loader_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
	"github.com/xdp-policer/policer/policy/model"
)

// roomForAll keeps flow tables nearly empty: the model knows nothing of overflow.
const roomForAll = 1 << 14

var (
	everyMeter = []policy.Meter{policy.TwoColor, policy.RFC2697, policy.RFC2698, policy.RFC4115, policy.Fixed, policy.Sliding}
	everyMark  = []policy.Deed{policy.MarkDSCP, policy.MarkECN, policy.MarkPCP, policy.MarkMPLSTC}
)

// duel gives the XDP program and the model the same packets, and fails the test
// when they differ in anything.
type duel struct {
	*dice
	policy  *policy.Policy
	kernel  *loader.Simulator
	model   *model.Policer
	reached tally
	now     uint64
	sent    int
	// onTC is for the tc program, and isBare for a device without Ethernet under it.
	onTC, isBare bool
	// segmentSize, unless 0, makes the next frames merged ones.
	segmentSize int
	// mark is that of the next frames.
	mark uint32
}

// tally counts what the packets of a test brought about.
type tally map[event]int

type event struct {
	what    string
	meter   policy.Meter
	outcome policy.Outcome
	mark    policy.Deed
}

// duels plays a number of seeds, or fewer under -short, and returns what they reached.
func duels(t *testing.T, seeds, short int, build func(d *dice, p *policy.Policy, seed int), play func(*duel)) tally {
	needKernel(t)
	t.Parallel()
	if testing.Short() {
		seeds = short
	}
	reached := tally{}
	for seed := range seeds {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			d := &duel{dice: newDice(t, seed), policy: &policy.Policy{PassMalformed: seed%5 == 4}, reached: reached}
			build(d.dice, d.policy, seed)
			kernel, err := d.load(seed)
			must(t, err)
			defer kernel.Close()
			d.kernel, d.model, d.now = kernel, newModel(t, d.policy), d.clockStart()
			play(d)
			d.compareCounters()
		})
	}
	t.Logf("%d packets under %d policies", reached[event{what: "packet"}], seeds)
	return reached
}

// load takes the programs in turn. Seven is prime to the counts by which tests choose their policies.
func (d *duel) load(seed int) (*loader.Simulator, error) {
	if slices.ContainsFunc(d.policy.Rules, func(r policy.Rule) bool { return r.Exceed.Do == policy.Delay }) {
		seed = []int{1, 1, 5}[seed%3]
	}
	switch {
	case runsOnTC(seed):
		d.onTC, d.isBare = true, seed%7 == 5
		return loader.NewTCSimulator(d.policy, roomForAll, !d.isBare)
	case seed%7 == 2:
		return loader.NewFencedSimulator(d.policy, roomForAll)
	}
	return loader.NewSimulator(d.policy, roomForAll)
}

func runsOnTC(seed int) bool { return seed%7%2 == 1 }

// onHook returns an Ethernet frame as the duel's hook would see it.
func (d *duel) onHook(frame []byte, length int) model.Frame {
	if !d.onTC {
		return model.Frame{Data: frame, Length: length}
	}
	const mostAtHand, header, leastEtherType = 3000, 14, 0x600
	f := model.Frame{Data: frame[:min(len(frame), mostAtHand)], Length: length, SegmentSize: d.segmentSize, Mark: d.mark}
	if d.isBare {
		if f.EtherType = leastEtherType; len(frame) >= header {
			f.EtherType, f.Data = max(binary.BigEndian.Uint16(frame[header-2:]), leastEtherType), f.Data[header:]
		}
		f.Length = max(length-header, len(f.Data))
	}
	return f
}

func newModel(t *testing.T, p *policy.Policy) *model.Policer {
	m, err := model.New(p)
	must(t, err)
	return m
}

func (d *duel) fail(format string, args ...any) {
	var text strings.Builder
	if _, err := d.policy.WriteTo(&text); err != nil {
		d.t.Error(err)
	}
	d.t.Fatalf("after %d packets, at %d ns: %s\n%.4000s", d.sent, d.now, fmt.Sprintf(format, args...), &text)
}

func (d *duel) send(frame []byte, length int) policy.Verdict {
	ours, theirs := slices.Clone(frame), slices.Clone(frame)
	want := d.model.RunFrame(d.now, d.onHook(ours, length))
	got, err := d.kernel.RunFrame(d.now, d.onHook(theirs, length))
	if err != nil || got != want || !bytes.Equal(theirs, ours) {
		d.fail("a frame of %d bytes, %d of them at hand\nsent   %.200x\nkernel %.200x\nmodel  %.200x\nkernel %+v, error %v\nmodel  %+v",
			length, len(frame), frame, theirs, ours, got, err, want)
	}
	d.sent++
	d.reached[event{what: "packet"}]++
	var marks policy.Deed
	switch {
	case got.Malformed:
		d.reached[event{what: "malformed"}]++
	case got.Rule < 0:
		d.reached[event{what: "unmatched"}]++
	default:
		r := &d.policy.Rules[got.Rule]
		d.reached[event{what: "outcome", meter: r.Meter(), outcome: got.Outcome}]++
		if got.Delay > 0 {
			d.reached[event{what: "delayed"}]++
		} else if got.Dropped && r.Exceed.Do == policy.Delay {
			d.reached[event{what: "dropped by a shaper"}]++
		}
		if !got.Dropped && !r.Observe {
			marks = r.Action(got.Outcome).Do &^ policy.Pass
		}
	}
	if !bytes.Equal(theirs, frame) {
		if marks == 0 {
			d.fail("both changed a frame that had no mark coming: %.200x", frame)
		}
		d.reached[event{what: "changed by", mark: marks}]++
	}
	return got
}

func (d *duel) compareCounters() {
	want := d.model.Counters()
	got, err := d.kernel.Counters()
	if err != nil || got.Malformed != want.Malformed || got.Unmatched != want.Unmatched ||
		!slices.Equal(got.Rules, want.Rules) || !slices.Equal(got.Groups, want.Groups) {
		d.fail("counters differ (error %v)\nkernel %+v\nmodel  %+v", err, got, want)
	}
	for _, group := range got.Groups {
		d.reached[event{what: "group", outcome: policy.Conform}] += int(group.Conform.Packets)
		d.reached[event{what: "group", outcome: policy.Exceed}] += int(group.Exceed.Packets)
	}
	for _, rule := range got.Rules {
		if rule.Conform.Packets > 0 {
			d.reached[event{what: "rule"}]++
		}
	}
}

// flood sends trains of packets from a few flows that keep changing. One packet
// in so many is damaged.
func (d *duel) flood(packets, longestTrain, damageOneIn int) {
	if testing.Short() {
		packets /= 10
	}
	aim := func() []byte { return d.aim(&d.policy.Rules[d.IntN(len(d.policy.Rules))].Match).bytes() }
	flows := someOf(d.dice, 24, aim)
	for d.sent < packets {
		flow := d.IntN(len(flows))
		if d.oneIn(longestTrain) {
			flows[flow] = aim()
		}
		if d.segmentSize = 0; d.onTC && d.oneIn(3) {
			d.segmentSize = 8 + d.IntN(200)
		}
		for range 1 + d.IntN(longestTrain) {
			d.now += d.pause()
			if frame := flows[flow]; d.oneIn(damageOneIn) {
				d.send(d.damage(frame))
			} else {
				d.send(frame, len(frame))
			}
		}
	}
}

// expect fails unless the event came about often. Under -short, where a few
// seeds send a tenth as much, the floor is lower and any meter or mark counts.
func (r tally) expect(t *testing.T, least int, e event) {
	t.Helper()
	got := r[e]
	if testing.Short() {
		got, least = 0, max(1, least/500)
		for other, times := range r {
			if other.what == e.what && other.outcome == e.outcome {
				got += times
			}
		}
	}
	if got < least {
		t.Errorf("%+v came about %d times, want %d or more", e, got, least)
	}
}

func (r tally) expectEach(t *testing.T, least int, what string) {
	t.Helper()
	for _, meter := range everyMeter {
		r.expect(t, least, event{what: what, meter: meter, outcome: policy.Conform})
		if meter == policy.RFC2697 || meter == policy.RFC2698 || meter == policy.RFC4115 {
			r.expect(t, least, event{what: what, meter: meter, outcome: policy.Exceed})
		}
	}
}

func (r tally) expectEveryOutcome(t *testing.T, least int) {
	t.Helper()
	r.expectEach(t, least, "outcome")
	for meter, worst := range map[policy.Meter]policy.Outcome{
		policy.TwoColor: policy.Exceed, policy.Fixed: policy.Exceed, policy.Sliding: policy.Exceed,
		policy.RFC2697: policy.Violate, policy.RFC2698: policy.Violate, policy.RFC4115: policy.Violate,
	} {
		r.expect(t, least, event{what: "outcome", meter: meter, outcome: worst})
	}
}

//kernels:chosen
func TestAgreeOnPoliciesWithEverything(t *testing.T) {
	reached := duels(t, 50, 2, func(d *dice, p *policy.Policy, _ int) {
		d.addGroups(p, d.IntN(4))
		for _, keys := range []int{3, 3, 2, 2, 2, 1, 1, 1, 1, d.IntN(2)} {
			meter := policy.Meter(d.IntN(len(everyMeter) + 1))
			d.addRule(p, func(r *policy.Rule) {
				d.setMatch(r, keys)
				d.setLimits(r, meter, p.Groups)
				d.setActions(r)
			})
		}
	}, func(d *duel) { d.flood(12_000, 12, 20) })

	reached.expect(t, 600_000, event{what: "packet"})
	reached.expectEveryOutcome(t, 1000)
	for _, mark := range everyMark {
		reached.expect(t, 50, event{what: "changed by", mark: mark})
	}
	for _, outcome := range []policy.Outcome{policy.Conform, policy.Exceed} {
		reached.expect(t, 1000, event{what: "group", outcome: outcome})
		reached.expect(t, 1000, event{what: "outcome", meter: policy.Unmetered, outcome: outcome})
	}
}

// The program is specialised as it loads, so a feature alone runs other code than in company.
//
//kernels:chosen
func TestAgreeOnOneFeatureAlone(t *testing.T) {
	features := []func(*dice, *policy.Policy, *policy.Rule){
		func(*dice, *policy.Policy, *policy.Rule) {},
		func(d *dice, _ *policy.Policy, r *policy.Rule) { d.setPer(r) },
		func(d *dice, _ *policy.Policy, r *policy.Rule) { d.setActions(r) },
		func(d *dice, _ *policy.Policy, r *policy.Rule) {
			r.Per.Src = policy.AddressKey{Used: true, Bits4: 32, Bits6: anyOf[uint8](d, 64, 128)}
		},
		func(d *dice, p *policy.Policy, r *policy.Rule) {
			d.setParent(r, p.Groups[len(p.Groups)-1:])
		},
	}
	duels(t, 2*len(features)*len(everyMeter), len(everyMeter), func(d *dice, p *policy.Policy, seed int) {
		feature := seed % len(features)
		if needsGroups := feature == len(features)-1; needsGroups {
			d.addGroups(p, 1+d.IntN(3))
		}
		d.addRule(p, func(r *policy.Rule) {
			d.setMeter(r, everyMeter[seed%len(everyMeter)])
			features[feature](d, p, r)
		})
	}, func(d *duel) { d.flood(3000, 12, 50) }).expectEveryOutcome(t, 1000)
}

func TestAgreeOnOneMatchKeyAlone(t *testing.T) {
	reached := duels(t, 3*len(matchKeys), 2, func(d *dice, p *policy.Policy, seed int) {
		for range 1 + seed/len(matchKeys) {
			d.addRule(p, func(r *policy.Rule) { matchKeys[seed%len(matchKeys)](d, &r.Match) })
		}
	}, func(d *duel) { d.flood(1500, 1, 10) })
	reached.expect(t, 3*len(matchKeys), event{what: "rule"})
	reached.expect(t, 10_000, event{what: "unmatched"})
}

func TestAgreeOnLargeRuleSets(t *testing.T) {
	reached := duels(t, 6, 1, func(d *dice, p *policy.Policy, seed int) {
		for range []int{70, 300, 3000}[seed%3] {
			d.addRule(p, func(r *policy.Rule) {
				d.setMatch(r, 1+d.IntN(4))
				if !d.oneIn(10) { // or broad rules would hide all that follow
					matchKeys[d.IntN(2)](d, &r.Match)
					matchKeys[4+d.IntN(2)](d, &r.Match)
				} else {
					r.Match.Length = []policy.Range{{First: 200 + d.Uint32N(1000)}}
					r.Match.Length[0].Last = r.Match.Length[0].First + d.Uint32N(5)
				}
			})
		}
	}, func(d *duel) { d.flood(12_000, 1, 50) })
	reached.expect(t, 1500, event{what: "rule"})
	reached.expect(t, 1000, event{what: "unmatched"})
}

func TestAgreeOnDamagedFrames(t *testing.T) {
	reached := duels(t, 10, 1, func(d *dice, p *policy.Policy, _ int) {
		for _, keys := range []int{2, 2, 2, 1, 1, 1, 1, 1, 1, 0} {
			d.addRule(p, func(r *policy.Rule) {
				d.setMatch(r, keys)
				r.Conform = d.action()
			})
		}
	}, func(d *duel) { d.flood(25_000, 4, 1) })
	reached.expect(t, 50_000, event{what: "malformed"})
	reached.expect(t, 50_000, event{what: "outcome", outcome: policy.Conform})
}

// Random times all but never fall on the nanosecond in which a packet first fits.
func TestAgreeOnTheNanosecond(t *testing.T) {
	duels(t, 8*len(everyMeter), 3, func(d *dice, p *policy.Policy, seed int) {
		d.shallow = true
		d.addGroups(p, anyOf(d, 0, 0, 1, 3))
		d.addRule(p, func(r *policy.Rule) { d.setLimits(r, everyMeter[seed%len(everyMeter)], p.Groups) })
	}, func(d *duel) {
		for range 6 {
			d.chaseBoundaries()
		}
	}).expectEach(t, 20, "first fit")
}

// recovery is long enough for any shallow bucket to fill.
const recovery = uint64(6 * 7 * 24 * time.Hour)

type arrival struct {
	now   uint64
	frame []byte
}

// chaseBoundaries lets every bucket fill, then sends each packet at, just before
// or just after the time at which its outcome would change.
func (d *duel) chaseBoundaries() {
	d.now += recovery + d.Uint64N(recovery)
	var history []arrival
	send := func(now uint64, frame []byte) policy.Outcome {
		d.now, history = now, append(history, arrival{now, frame})
		return d.send(frame, len(frame)).Outcome
	}
	for range 16 {
		frame := wire{length: 60 + d.IntN(typicalLength), tos: anyOf[uint8](d.dice, 0, 0, 12<<2)}.bytes()
		early, late := d.now, d.now+recovery
		outcome := d.foresee(history, arrival{early, frame})
		if outcome == d.foresee(history, arrival{late, frame}) || d.oneIn(4) {
			send(d.now, frame)
			continue
		}
		for late-early > 1 {
			if middle := early + (late-early)/2; d.foresee(history, arrival{middle, frame}) == outcome {
				early = middle
			} else {
				late = middle
			}
		}
		if d.oneIn(4) {
			send(late+d.Uint64N(2), frame)
		} else if before, at := send(early, frame), send(late, frame); at < before {
			d.reached[event{what: "first fit", meter: d.policy.Rules[0].Meter(), outcome: at}]++
		}
	}
}

// foresee returns the outcome that a packet would have after a history.
func (d *duel) foresee(history []arrival, next arrival) policy.Outcome {
	m := newModel(d.t, d.policy)
	for _, a := range history {
		m.Run(a.now, a.frame, len(a.frame))
	}
	return m.Run(next.now, next.frame, len(next.frame)).Outcome
}
