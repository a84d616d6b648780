package policy

import (
	"cmp"
	"iter"
	"maps"
	"slices"
	"time"

	"github.com/xdp-policer/policer/internal/parallel"
)

// The room for the flows of one rule or group.
const (
	DefaultMaxFlows = 65_536
	MaxFlows        = 16_777_216
)

const (
	maxRules      = 200_000
	maxPrefixes   = 1_000_000
	maxRanges     = 4_000_000
	maxPatterns   = 5_000
	maxZones      = 200_000
	maxGroupDepth = 8
	leastOverhead = -128
	mostOverhead  = 1024
	mostWeight    = 1000
)

// all yields the groups, then the rules.
func (p *Policy) all() iter.Seq[*Rule] {
	return func(yield func(*Rule) bool) {
		for _, list := range [][]Rule{p.Groups, p.Rules} {
			for i := range list {
				if !yield(&list[i]) {
					return
				}
			}
		}
	}
}

// in lays the error at a rule's door.
func (e *Error) in(r *Rule) *Error {
	if e.culprit = r; checkName(r.Name) == nil {
		e.Rule = r.Name
	}
	return e
}

// Validate returns an [*Error] for the first reason why the policy cannot be
// enforced. Validate again after [Policy.SetLinkSpeed], since bursts depend on rates.
func (p *Policy) Validate() error { return p.validate().orNil() }

func (p *Policy) validate() *Error {
	if err := cmp.Or(checkCount("rules", len(p.Rules)), checkCount("groups", len(p.Groups)), p.checkLists()); err != nil {
		return err
	}
	var size tally
	names := make(map[string]struct{}, len(p.Groups)+len(p.Rules))
	for r := range p.all() {
		before := len(names)
		if names[r.Name] = struct{}{}; len(names) == before {
			return keyErrorf("name", "another rule or group has this name: give each its own").in(r)
		}
		if err := size.add(&r.Match); err != nil {
			return err.in(r)
		}
	}
	all := slices.Collect(p.all())
	if err := parallel.First(len(all), func(i int) *Error {
		if err := cmp.Or(checkName(all[i].Name), p.checkListsOf(all[i]), all[i].check()); err != nil {
			return err.in(all[i])
		}
		return nil
	}); err != nil {
		return err
	}
	return p.checkGroups()
}

func checkCount(what string, n int) *Error {
	if n > maxRules {
		return errorf("too many %s: the limit is 200,000 on one device", what)
	}
	return nil
}

// tally counts the values that a policy matches on.
type tally struct{ prefixes, ranges, patterns, zones int }

func tooManyPrefixes() *Error {
	return errorf("too many prefixes: the limit is 1,000,000 in one policy")
}

// add also refuses a value that is out of range.
func (t *tally) add(m *Match) *Error {
	for _, k := range matchKeys {
		if k.count != nil {
			if err := k.count(m, t); err != nil {
				return err
			}
		}
	}
	return t.check()
}

func (t *tally) check() *Error {
	switch {
	case t.prefixes > maxPrefixes:
		return tooManyPrefixes()
	case t.patterns > maxPatterns:
		return errorf("too many payloads and marks with a mask: the limit is 5,000 in one policy")
	case t.zones > maxZones:
		return errorf("too many DNS zones: the limit is 200,000 in one policy")
	case t.ranges > maxRanges:
		return errorf("too many ports and other numbers: the limit is 4,000,000 in one policy; join them into ranges")
	}
	return nil
}

func (r *Rule) check() *Error {
	if err := cmp.Or(r.checkRanges(), r.Match.check(), r.checkCompanions(), r.checkFair(), r.checkDelay()); err != nil {
		return err
	}
	return r.checkMeter()
}

// checkRanges refuses what Set would have refused, for rules that were built in Go.
func (r *Rule) checkRanges() *Error {
	for o, a := range [...]Action{Conform: r.Conform, Exceed: r.Exceed, Violate: r.Violate} {
		if err := a.check(); err != nil {
			return err.under(Outcome(o).String())
		}
	}
	if err := cmp.Or(checkText(r.Description).under("description"),
		checkTime("ban", r.Ban, year), checkTime("remember", r.Remember, year), checkTime("max-delay", r.MaxDelay, longestMaxDelay),
		r.Per.check("per"), r.Fair.Fields.check("fair")); err != nil {
		return err
	}
	switch {
	case r.Weight > mostWeight:
		return keyErrorf("weight", "%d is out of range: use 1 to %d", r.Weight, mostWeight)
	case r.MaxFlows > MaxFlows:
		return keyErrorf("max-flows", "%d is too many: the limit is 16,777,216", r.MaxFlows)
	case r.Overhead < leastOverhead || r.Overhead > mostOverhead:
		return keyErrorf("overhead", "%d is out of range: use %d to %d", r.Overhead, leastOverhead, mostOverhead)
	case r.Overflow > OverflowDrop || r.Algorithm > SlidingWindow || r.Queue > FIFO || r.Match.Fragment > NoFragments || r.Match.Family >= Other<<1:
		return errorf("Overflow, Algorithm, Queue, Fragment or Family is out of range: use this package's constants")
	}
	return nil
}

func checkTime(key string, d, most time.Duration) *Error {
	if d != 0 && (d < time.Millisecond || d > most) {
		return keyErrorf(key, "%s is out of range: use 1ms to %s", formatDuration(d), formatDuration(most))
	}
	return nil
}

func (k FlowKey) check(key string) *Error {
	if max(k.Src.Bits4, k.Dst.Bits4) > 32 || max(k.Src.Bits6, k.Dst.Bits6) > 128 {
		return keyErrorf(key, "a prefix is longer than its address: use at most 32 and 128 bits")
	}
	const mostWords = 5
	if key == "per" && k.words() > mostWords {
		return keyErrorf(key, "%s is too wide for a flow key: leave out a field, or shorten an address to 64 bits of IPv6, as in dst/32/64", formatFlowKey(k))
	}
	return nil
}

// words counts the 64-bit words of a flow key.
func (k FlowKey) words() (n int) {
	for _, takesOne := range [...]bool{
		k.SrcPort || k.DstPort || k.Proto || k.VLAN, k.Src.Used, k.Src.Bits6 > 64, k.Dst.Used, k.Dst.Bits6 > 64, k.SrcMAC, k.DstMAC,
		k.TTL, k.IPLength, k.Mark,
	} {
		if takesOne {
			n++
		}
	}
	return n
}

// checkCompanions refuses keys that would have no effect, or no meaning, beside the others.
func (r *Rule) checkCompanions() *Error {
	metered, perFlow := r.Rate != Rate{}, r.Per != FlowKey{}
	peak, excess, guaranteed := r.PeakRate != Rate{}, r.ExcessRate != Rate{}, r.Guarantee != Rate{}
	excessBurst := r.ExcessBurst != Burst{}
	windowed := r.Algorithm == FixedWindow || r.Algorithm == SlidingWindow
	threeColor := peak || excess || excessBurst
	const threeColors = "a three-colour meter (peak-rate, excess-rate or excess-burst)"
	for _, c := range [...]struct {
		key        string
		given, met bool
		needs      string
	}{
		{"burst", r.Burst != Burst{}, metered, "a rate"},
		{"per", perFlow, metered, "a rate"},
		{"algorithm", r.Algorithm != TokenBucket, metered, "a rate"},
		{"peak-rate", peak, metered, "a rate"},
		{"excess-rate", excess, metered, "a rate"},
		{"excess-burst", excessBurst, metered, "a rate"},
		{"exceed", r.Exceed.Do != 0, metered || r.Parent != "", "a rate or a parent"},
		{"max-flows", r.MaxFlows != 0, perFlow || r.Remember != 0, "per or remember"},
		{"ban", r.Ban != 0, perFlow, "per"},
		{"ban-into", r.BanInto != "", r.Ban != 0, "ban"},
		{"ban-into", r.BanInto != "", r.Per.Src.Used != r.Per.Dst.Used, "a per with one address, src or dst"},
		{"fair", r.Fair != Fairness{}, metered, "a rate"},
		{"remember", r.Remember != 0, r.Fair.Fields.Src.Used, "fair: src"},
		{"weight", r.Weight != 0, r.Parent != "", "a parent with fair: children"},
		{"max-delay", r.MaxDelay != 0, r.Exceed.Do == Delay, "exceed: delay"},
		{"queue", r.Queue != CoDel, r.Exceed.Do == Delay, "exceed: delay"},
		{"overflow", r.Overflow != OverflowShare, perFlow, "per"},
		{"peak-burst", r.PeakBurst != Burst{}, peak, "a peak-rate"},
		{"window", r.Window != 0, windowed, "algorithm fixed-window or sliding-window"},
		{"algorithm", windowed, r.Window != 0, "a window, such as 1s"},
		{"violate", r.Violate.Do != 0, threeColor, threeColors},
		{"color-aware", r.ColorAware, threeColor, threeColors},
		{"guarantee", guaranteed, r.Parent != "", "a parent"},
		{"guarantee-burst", r.GuaranteeBurst != Burst{}, guaranteed, "a guarantee"},
	} {
		if c.given && !c.met {
			return keyErrorf(c.key, "needs %s: add that, or remove %s", c.needs, c.key)
		}
	}
	switch {
	case peak && (excess || excessBurst):
		return keyErrorf("peak-rate", "selects RFC 2698, which has no excess-rate or excess-burst: keep the keys of one meter")
	case threeColor && r.Algorithm != TokenBucket:
		return keyErrorf("algorithm", "cannot go with %s: remove one of them", threeColors)
	case windowed && r.Burst != Burst{}:
		return keyErrorf("burst", "a window allows rate times window and has no burst: remove burst, or change the window")
	case guaranteed && perFlow:
		return keyErrorf("guarantee", "cannot go with per, since every spoofed source would get one: put the guarantee on a group above")
	}
	return nil
}

func (r *Rule) checkFair() *Error {
	switch {
	case r.Fair == Fairness{}:
	case r.Per != FlowKey{}:
		return keyErrorf("fair", "shares one bucket, so it cannot go with per: put fair on a group above")
	case r.Meter() != TwoColor:
		return keyErrorf("fair", "needs a token or leaky bucket with two colours: put fair on a group above")
	case r.Fair.Children && r.Fair != Fairness{Children: true}:
		return keyErrorf("fair", "children goes with no other value: put the others on the rules below")
	}
	return nil
}

func (r *Rule) checkDelay() *Error {
	switch {
	case r.Conform.Do == Delay:
		return keyErrorf("conform", "a packet that fits has nothing to wait for: use exceed: delay")
	case r.Violate.Do == Delay:
		return keyErrorf("violate", "only a token or leaky bucket with two colours can delay: use exceed: delay on one")
	case r.Exceed.Do != Delay:
	case r.Meter() != TwoColor && r.Meter() != Unmetered:
		return keyErrorf("exceed", "delay needs a token or leaky bucket with two colours: remove the keys of the other meter")
	case r.Ban != 0:
		return keyErrorf("ban", "cannot go with exceed: delay, since every busy flow waits: remove one of them")
	}
	return nil
}

func (p *Policy) checkGroups() *Error {
	groups := make(map[string]*Rule, len(p.Groups))
	for i := range p.Groups {
		groups[p.Groups[i].Name] = &p.Groups[i]
	}
	for r := range p.all() {
		if r.Parent != "" && groups[r.Parent] == nil {
			return unknownParent(r.Parent, slices.Sorted(maps.Keys(groups))).in(r)
		}
		if r.Weight != 0 && !groups[r.Parent].Fair.Children {
			return keyErrorf("weight", "needs fair: children on the group %s: add that, or remove weight", r.Parent).in(r)
		}
	}
	for i := range p.Rules {
		if p.Rules[i].Fair.Children {
			return keyErrorf("fair", "only a group has children: use src or another key of per").in(&p.Rules[i])
		}
	}
	for i := range p.Groups {
		if err := p.Groups[i].checkAsGroup(groups); err != nil {
			return err.in(&p.Groups[i])
		}
	}
	return p.checkShapers(groups)
}

func unknownParent(name string, groups []string) *Error {
	if len(groups) == 0 {
		return keyErrorf("parent", "there is no group %s: define it first", quote(name))
	}
	return keyErrorf("parent", "there is no group %s: define it, or name another; the nearest is %s", quote(name), nearest(name, groups))
}

func (r *Rule) checkAsGroup(groups map[string]*Rule) *Error {
	for _, k := range keys {
		if !k.Group && k.get(r) != "" {
			return keyErrorf(k.Name, "a group is only a shared token bucket: put %s on the rules below it", k.Name)
		}
	}
	if r.Rate == (Rate{}) {
		return errorf("a group needs a rate: give it one")
	}
	for depth, above := 1, groups[r.Parent]; above != nil; depth, above = depth+1, groups[above.Parent] {
		if above == r {
			return keyErrorf("parent", "%s leads back to this group: remove a parent to break the loop", r.Parent)
		}
		if depth == maxGroupDepth {
			return keyErrorf("parent", "%s makes more than eight levels of groups, which is the limit: remove a level", r.Parent)
		}
	}
	return nil
}
