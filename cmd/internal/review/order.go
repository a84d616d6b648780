package review

import (
	"fmt"
	"net/netip"
	"slices"
	"sync"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/internal/cidr"
	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/policy"
)

// FirstHider returns the index of the first rule that matches every packet that m does, or -1.
func FirstHider(rules []policy.Rule, m *policy.Match) int {
	var maker packets.Maker
	var region packets.Region
	own := maker.Append(nil, m)
	for i := range rules {
		if region = maker.Append(region[:0], &rules[i].Match); region.Covers(own) {
			return i
		}
	}
	return -1
}

// OrderOf tells of the earlier rules that take packets from the rule at an index,
// and of the later ones that it hides or takes an address or port from.
// What is not likely a mistake is only a note.
func OrderOf(rules []policy.Rule, at int) (warnings []string, note string) {
	var (
		maker  packets.Maker
		region packets.Region
		takers []string
		wider  *policy.Rule
		hidden bool
	)
	r, found := &rules[at], newOrderSearch(&reviewer{Policy: &policy.Policy{Rules: rules}})
	own := maker.Append(nil, &r.Match)
	found.regions[at] = own
	for i := range rules {
		region = maker.Append(region[:0], &rules[i].Match)
		switch found.regions[i] = region; {
		case i == at:
			found.regions[at] = own
		case i > at && own.Covers(region):
			found.hidden(&rules[i], r)
		case hidden || !region.Meets(own):
		case i > at:
			found.checkItemsBehind(at, i)
		case region.Covers(own):
			found.hidden(r, &rules[i])
			hidden = true
		case !found.checkItemsBehind(i, at):
			takers = append(takers, rules[i].Name)
			if wider == nil && found.placed(i).standsInTheWayOf(found.placed(at)) {
				wider = &rules[i]
			}
		}
	}
	if wider != nil && !hidden {
		found.misplaced(r, wider)
	}
	if hidden || len(takers) == 0 || wider != nil && len(takers) == 1 {
		return found.lines(), ""
	}
	subject := "the earlier rule " + takers[0] + " takes"
	if len(takers) > 1 {
		subject = "the earlier rules " + report.SomeOf(takers, len(takers)) + " take"
	}
	return found.lines(), fmt.Sprintf("%s some of the packets that %[2]s matches: if %[2]s should have them, set it with --first", subject, r.Name)
}

func (f *findings) hidden(r, hider *policy.Rule) {
	f.add(r, hider, "rule %[1]s never matches, because the earlier rule %[2]s hides it: move %[1]s before %[2]s, or remove it", r.Name, hider.Name)
}

// searchBudget bounds the comparisons at a second or two. Only tens of thousands
// of rules that overlap in every field use it up.
const searchBudget = 40_000_000

// orderSearch compares each rule with those before it.
type orderSearch struct {
	*reviewer
	index
	regions []packets.Region
	roles   []role
	items   []packets.Span
}

func newOrderSearch(v *reviewer) *orderSearch {
	s := &orderSearch{reviewer: v, regions: make([]packets.Region, len(v.Rules)), roles: make([]role, len(v.Rules))}
	for i := range v.Rules {
		s.roles[i] = roleOf(&v.Rules[i])
	}
	return s
}

func (v *reviewer) checkOrder() {
	s := newOrderSearch(v)
	s.cells = make(map[cell][]int32, len(v.Rules))
	exceptions := newExceptions(s)
	// Making the regions takes as long as the search, so another CPU does it.
	var making sync.WaitGroup
	defer making.Wait()
	regions := make(chan packets.Region, len(v.Rules))
	making.Go(func() {
		var maker packets.Maker
		for i := range v.Rules {
			regions <- maker.Append(nil, &v.Rules[i].Match)
		}
	})
	for i := range v.Rules {
		r := &v.Rules[i]
		if s.steps > searchBudget {
			v.add(r, nil, "so many rules overlap that the order of those from %s on was not checked: try them with 'policer replay'", r.Name)
			return
		}
		region := <-regions
		if hider := s.firstCovering(region); hider >= 0 {
			// Whatever this rule hides, its hider hides too, so it need not be filed.
			v.hidden(r, &v.Rules[hider])
			continue
		}
		if s.regions[i] = region; !s.checkItems(i) {
			exceptions.check(i)
		}
		if i+1 < len(v.Rules) {
			s.file(region, int32(i))
			exceptions.follow(i)
		}
	}
}

func (s *orderSearch) firstCovering(region packets.Region) int {
	return s.first(&region[0], func(rule int32) bool { return s.regions[rule].Covers(region) })
}

// listKeys are the keys whose items stand each for someone or something of its own.
var listKeys = [...]struct {
	name  string
	field packets.Field
}{{"src", packets.Src}, {"dst", packets.Dst}, {"sport", packets.SrcPort}, {"dport", packets.DstPort}}

// takenItems are the addresses and ports of one rule whose every packet an earlier rule takes.
type takenItems struct {
	takers []int
	// first is the first that the earlier rule treats otherwise.
	first string
	taker *policy.Rule
}

// checkItemsBehind is checkItems against a single earlier rule.
func (s *orderSearch) checkItemsBehind(earlier, later int) bool {
	s.filed = append(s.filed[:0], int32(earlier))
	return s.checkItems(later)
}

// checkItems looks for taken items, and reports whether it warned.
func (s *orderSearch) checkItems(i int) bool {
	var taken takenItems
	r, whole := &s.Rules[i], true
	for b := range s.regions[i] {
		whole = s.findTaken(i, &s.regions[i][b], &taken) && whole
	}
	switch {
	case whole:
		slices.Sort(taken.takers)
		var names []string
		for _, j := range slices.Compact(taken.takers) {
			names = append(names, s.Rules[j].Name)
		}
		s.add(r, taken.taker, "rule %[1]s never matches, because the earlier rules %[2]s hide it between them: move %[1]s before them, or remove it",
			r.Name, report.SomeOf(names, len(names)))
	case taken.taker != nil:
		s.add(r, taken.taker, "%s of rule %[2]s never matches, because the earlier rule %[3]s takes those packets: keep it in only one of them, or move %[2]s before %[3]s",
			taken.first, r.Name, taken.taker.Name)
	}
	return whole || taken.taker != nil
}

// findTaken reports whether all the items of some key of the box are taken.
func (s *orderSearch) findTaken(i int, b *packets.Box, taken *takenItems) (whole bool) {
	for _, key := range listKeys {
		if b.Sets[key.field] == nil {
			continue
		}
		s.items = key.field.Items(s.items[:0], &s.Rules[i].Match, b.Families)
		if len(s.items) == 1 && len(s.regions[i]) == 1 {
			continue // the item is the whole rule
		}
		var one packets.Set
		probe, left := packets.Region{*b}, len(s.items)
		probe[0].Sets[key.field] = &one
		for _, item := range s.items {
			one.Hold(item)
			j := s.firstCovering(probe)
			if j < 0 {
				continue
			}
			left--
			taken.takers = append(taken.takers, j)
			if taken.taker == nil && len(s.Rules[i].Match.SrcLists)+len(s.Rules[i].Match.DstLists) == 0 && !s.roles[j].treatsAlike(s.roles[i]) {
				taken.first, taken.taker = key.name+" "+itemText(key.field, item, b.Families), &s.Rules[j]
			}
		}
		whole = whole || left == 0
	}
	// A box for a list has no items, and only one rule can take it.
	return whole || b.Lists != packets.Listing{} && s.takesWhole(b, taken)
}

func (s *orderSearch) takesWhole(b *packets.Box, taken *takenItems) bool {
	j := s.firstCovering(packets.Region{*b})
	if j >= 0 {
		taken.takers = append(taken.takers, j)
	}
	return j >= 0
}

func itemText(f packets.Field, item packets.Span, family policy.Family) string {
	switch first := item.First.Addr(family); {
	case !f.IsAddress() && item.First.High == item.Last.High:
		return fmt.Sprint(item.First.High)
	case !f.IsAddress():
		return fmt.Sprintf("%d-%d", item.First.High, item.Last.High)
	case first.Is4():
		return string(cidr.Append(nil, netip.PrefixFrom(first, 32+64-item.Width())))
	default:
		return string(cidr.Append(nil, netip.PrefixFrom(first, 128-item.Width())))
	}
}
