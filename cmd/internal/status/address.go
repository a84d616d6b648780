package status

import (
	"errors"
	"fmt"
	"net/netip"
	"slices"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// loadTime is how long the counters are watched to tell the present rates.
const loadTime = 500 * time.Millisecond

// ErrUnknownAddress is matched by the error for an address that no rule names.
var ErrUnknownAddress = errors.New("no rule that names")

// Address is an IP address or prefix, or else a MAC address.
type Address struct {
	text   string
	prefix netip.Prefix
	mac    policy.MAC
}

// ParseAddress takes an address as a rule does.
func ParseAddress(text string) (Address, error) {
	var r policy.Rule
	switch m := &r.Match; {
	case r.Set("dst", text) == nil && len(m.Dst) == 1 && m.DstLists == nil:
		return Address{text: report.Setting(&r, "dst"), prefix: m.Dst[0]}, nil
	case r.Set("dst-mac", text) == nil && len(m.DstMAC) == 1:
		return Address{text: m.DstMAC[0].String(), mac: m.DstMAC[0]}, nil
	}
	return Address{}, errors.New("give one IP address, prefix or MAC address, such as 192.0.2.7")
}

// isNamedBy takes the names of the lists that hold the address.
func (a Address) isNamedBy(m *policy.Match, lists []string) bool {
	if !a.prefix.IsValid() {
		return slices.Contains(m.SrcMAC, a.mac) || slices.Contains(m.DstMAC, a.mac)
	}
	return slices.ContainsFunc(m.Src, a.prefix.Overlaps) || slices.ContainsFunc(m.Dst, a.prefix.Overlaps) ||
		slices.ContainsFunc(lists, func(name string) bool { return packets.NamesList(m, name) })
}

// hasBucketIn reports whether the address tells which buckets of a level with some key are its own.
func (a Address) hasBucketIn(per policy.FlowKey) bool {
	if a.prefix.IsValid() {
		return per == policy.FlowKey{} || per.Src.Used || per.Dst.Used
	}
	return per == policy.FlowKey{} || per.SrcMAC || per.DstMAC
}

// owns reports whether a flow of a level with some key is the address's, or the only one.
func (a Address) owns(f loader.Flow, per policy.FlowKey) bool {
	if per == (policy.FlowKey{}) {
		return true
	}
	if a.prefix.IsValid() {
		return a.prefix.Overlaps(f.Src) || a.prefix.Overlaps(f.Dst)
	}
	return per.SrcMAC && f.SrcMAC == a.mac || per.DstMAC && f.DstMAC == a.mac
}

// listsOn has to read a list whole, so it passes over those that could select no rule.
func (a Address) listsOn(p *loader.Policer) (names []string, err error) {
	if !a.prefix.IsValid() {
		return nil, nil
	}
	for _, l := range p.Policy.Lists {
		if !packets.AnyNamesList(p.Policy.Rules, l.Name) {
			continue
		}
		entries, err := p.ListEntries(l.Name)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(entries, func(e loader.ListEntry) bool { return a.prefix.Overlaps(e.Prefix) }) {
			names = append(names, l.Name)
		}
	}
	return names, nil
}

// ReadAddress reads the rules that name an address, and the groups above them. It takes half a second.
func ReadAddress(device string, a Address) (*Status, error) {
	p, err := loader.Open(device)
	if err != nil {
		return nil, err
	}
	defer p.Close()
	lists, err := a.listsOn(p)
	if err != nil {
		return nil, err
	}
	rules, groups := levelsOf(p.Policy, func(r *policy.Rule) bool { return a.isNamedBy(&r.Match, lists) })
	if rules == nil {
		return nil, fmt.Errorf("%s has %w %s", p.Device.Hook(), ErrUnknownAddress, a.text)
	}
	var readings [2]policy.Counters
	var times [2]time.Time
	for i := range readings {
		time.Sleep(time.Duration(i) * loadTime)
		times[i] = time.Now()
		c, err := p.Counters()
		if err != nil {
			return nil, err
		}
		readings[i] = policy.Counters{Unmatched: c.Unmatched, Malformed: c.Malformed, Rules: pick(c.Rules, rules), Groups: pick(c.Groups, groups)}
	}
	s := &Status{Device: p.Device, Memory: p.Memory, Only: a.text, Counters: readings[1]}
	s.Policy = &policy.Policy{Rules: pick(p.Policy.Rules, rules), Groups: pick(p.Policy.Groups, groups)}
	before, after := slices.Concat(readings[0].Rules, readings[0].Groups), slices.Concat(readings[1].Rules, readings[1].Groups)
	for i, r := range slices.Concat(s.Policy.Rules, s.Policy.Groups) {
		l := newLevel(&r, report.Less(report.Passed(&after[i]), report.Passed(&before[i])), times[1].Sub(times[0]))
		if err := l.readBucket(p, a); err != nil {
			return nil, err
		}
		s.Levels = append(s.Levels, l)
	}
	return s, nil
}

// levelsOf returns the indexes of the rules that are wanted, and of the groups above them, the nearest first.
func levelsOf(p *policy.Policy, wanted func(*policy.Rule) bool) (rules, groups []int) {
	unlisted := make(map[string]int, len(p.Groups))
	for i := range p.Groups {
		unlisted[p.Groups[i].Name] = i
	}
	for i := range p.Rules {
		if !wanted(&p.Rules[i]) {
			continue
		}
		rules = append(rules, i)
		for g, found := unlisted[p.Rules[i].Parent]; found; g, found = unlisted[p.Groups[g].Parent] {
			groups = append(groups, g)
			delete(unlisted, p.Groups[g].Name)
		}
	}
	return rules, groups
}

func pick[T any](all []T, indexes []int) (picked []T) {
	for _, i := range indexes {
		picked = append(picked, all[i])
	}
	return picked
}
