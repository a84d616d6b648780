package loader_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// retune gives a rule other rates and bursts of the same kinds.
func (d *dice) retune(r *policy.Rule) {
	for _, rate := range []*policy.Rate{&r.Rate, &r.PeakRate, &r.ExcessRate, &r.Guarantee} {
		if *rate != (policy.Rate{}) && !d.oneIn(3) {
			tuned := *d
			if r.Window != 0 {
				tuned.tempo = float64(r.Window) / 3
			}
			*rate = tuned.rate(rate.Unit)
		}
	}
	for _, burst := range []*policy.Burst{&r.Burst, &r.PeakBurst, &r.ExcessBurst} {
		if *burst != (policy.Burst{}) && d.oneIn(2) {
			*burst = d.burst(r.Rate.Unit)
		}
	}
	if r.Guarantee != (policy.Rate{}) && d.oneIn(2) {
		r.GuaranteeBurst = d.burst(r.Guarantee.Unit)
	}
}

// edit retunes most rules and groups. With reshape it also does what takes a new program.
func (d *duel) edit(reshape bool) {
	next := &policy.Policy{Groups: slices.Clone(d.policy.Groups), Rules: slices.Clone(d.policy.Rules), PassMalformed: d.policy.PassMalformed}
	for _, list := range [][]policy.Rule{next.Groups, next.Rules} {
		for i, was := range list {
			for changed := d.oneIn(4); !changed; changed = next.Validate() == nil {
				list[i] = was
				d.retune(&list[i])
			}
		}
	}
	if reshape {
		d.Shuffle(len(next.Rules), func(i, j int) { next.Rules[i], next.Rules[j] = next.Rules[j], next.Rules[i] })
		was := next.Rules[0]
		// Under its old name it keeps its counters, and under a new one nothing.
		next.Rules[0] = d.valid(next.Groups, anyOf(d.dice, was.Name, fmt.Sprint("new", d.sent)), func(r *policy.Rule) {
			r.Match = was.Match
			d.setLimits(r, everyMeter[(slices.Index(everyMeter, was.Meter())+1)%len(everyMeter)], next.Groups)
		})
	}
	d.policy = next
	must(d.t, d.kernel.Apply(d.now, next))
	must(d.t, d.model.Apply(d.now, next))
}

// narrowAndWiden has every rule match only IPv4, and then what it did before.
func (d *duel) narrowAndWiden() {
	narrow := d.policy.Clone()
	for i := range narrow.Rules {
		narrow.Rules[i].Match.Family = policy.IPv4
	}
	for _, p := range []*policy.Policy{narrow, d.policy} {
		must(d.t, d.kernel.Apply(d.now, p))
		must(d.t, d.model.Apply(d.now, p))
	}
}

func TestAgreeAcrossEdits(t *testing.T) {
	const rules = 6
	duels(t, 12, 2, func(d *dice, p *policy.Policy, seed int) {
		d.shallow = true
		d.addGroups(p, seed%2*3)
		for i := range uint32(rules) {
			d.addRule(p, func(r *policy.Rule) {
				r.Match.DstPort = []policy.Range{{First: i, Last: i}}
				d.setLimits(r, everyMeter[i], p.Groups)
			})
		}
	}, func(d *duel) {
		var flows [][]byte
		for i := range 3 * rules {
			flows = append(flows, wire{src: d.address(anyOf(d.dice, policy.IPv4, policy.IPv6)), dport: uint16(i % rules),
				tos: anyOf[uint8](d.dice, 0, 0, 12<<2), length: 60 + d.IntN(typicalLength)}.bytes())
		}
		// Some flows sit out several edits.
		round := func() {
			for _, i := range d.Perm(len(flows))[:d.IntN(len(flows))] {
				d.now += uint64(d.tempo*d.spread(0.001, 1)) * d.Uint64N(2)
				for range 1 + d.IntN(4) {
					d.send(flows[i], len(flows[i]))
				}
			}
		}
		for edit := range 16 {
			round()
			if edit%8 == 1 {
				d.narrowAndWiden()
			}
			d.edit(edit == 8)
			if d.oneIn(3) {
				d.edit(false)
			}
			round()
			round()
			round()
		}
	}).expectEveryOutcome(t, 100)
}

func TestBothEnginesApplyEditsToLiveFlows(t *testing.T) {
	rule := func(keys string) *policy.Policy { return policyOf(t, oneRule("per: src, "+keys)) }
	onBothEngines(t, oneRule("per: src, rate: 1/hour, burst: 3"), func(t *testing.T, e engine) {
		expectEqual(t, "at first", e.colors(0, wire{}, 4), "GGGY")
		must(t, e.apply(uint64(time.Second), rule("rate: 1000pps, burst: 3")))
		expectEqual(t, "as the rate is raised", e.colors(time.Second, wire{}, 1), "Y")
		expectEqual(t, "2 ms later", e.colors(time.Second+2*milli, wire{}, 3), "GGY")
		must(t, e.apply(uint64(time.Second+3*milli), rule("rate: 1/hour, burst: 100")))
		expectEqual(t, "after it is lowered", e.colors(time.Minute, wire{}, 2), "GY")
	})
}

func TestBothEnginesMintNothingWhenAMatchGainsIPv6(t *testing.T) {
	for _, per := range []string{"dst", "flow", "[src, dst]", "src/32/128"} {
		rule := func(more string) string {
			return oneRule("match: {src: [0.0.0.0/0" + more + "]}, rate: 1/day, burst: 3, per: " + per)
		}
		onBothEngines(t, rule(""), func(t *testing.T, e engine) {
			expectEqual(t, "passed at first", e.passes(0, wire{}.bytes(), 5), 3)
			for _, more := range []string{`, "2001:db8::/32"`, ""} {
				must(t, e.apply(0, policyOf(t, rule(more))))
				expectEqual(t, "passed after the edit, per "+per, e.passes(0, wire{}.bytes(), 5), 0)
			}
		})
	}
}

func TestBothEnginesMintNothingInEdits(t *testing.T) {
	onBothEngines(t, oneRule("rate: 100pps, burst: 100"), func(t *testing.T, e engine) {
		passed := 0
		for at := time.Duration(0); at <= 2*time.Second; at += milli {
			if edit := at / (100 * milli); at%(100*milli) == 0 {
				must(t, e.apply(uint64(at), policyOf(t, oneRule(fmt.Sprintf("rate: %dpps, burst: 100", 97+edit%2*6)))))
			}
			passed += e.passes(at, wire{}.bytes(), 2)
		}
		expectEqual(t, "passed in a second at 97pps and one at 103pps", passed, 100+97+103)
	})
}

func TestBothEnginesRefillNoIdleBucketInEdits(t *testing.T) {
	for _, keys := range []string{"", "per: src, ", "per: flow, ban: 1s, "} {
		// Every other edit takes a new program.
		rule := func(edit int) string {
			return oneRule(fmt.Sprintf("match: {length: 1-%d}, %srate: %d/day, burst: 100", 2000+edit/2, keys, 1+edit%3))
		}
		onBothEngines(t, rule(0), func(t *testing.T, e engine) {
			expectEqual(t, "passed at first", e.passes(0, wire{}.bytes(), 90), 90)
			for edit := 1; edit <= 4; edit++ {
				must(t, e.apply(uint64(edit)*uint64(time.Second), policyOf(t, rule(edit))))
			}
			expectEqual(t, keys+"passed after the edits", e.passes(time.Minute, wire{}.bytes(), 100), 10)
		})
	}
}

func TestUndoneTrialRefillsNoBucket(t *testing.T) {
	enterNamespace(t)
	apply := func(rate string, o loader.Options) {
		_, err := loader.Apply(device, policyOf(t, oneRule("per: src, burst: 100, rate: "+rate)), o)
		must(t, err)
	}
	apply("1/day", loader.Options{Mode: loader.Native})
	expectEqual(t, "passed at first", passesOnDevice(t, wire{}, 200), 100)
	apply("2/day", loader.Options{ConfirmWithin: time.Millisecond})
	must(t, loader.AwaitConfirm(t.Context(), open(t).Device.Index))
	expectEqual(t, "passed after the trial", passesOnDevice(t, wire{}, 200), 0)
}
