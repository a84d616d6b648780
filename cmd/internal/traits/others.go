package traits

import (
	"maps"
	"net/netip"
	"slices"
)

// What a limit passes of a flood looks like what it drops. So the other traffic cannot be
// all that passed, and must be found by its time or by its source.

// calm returns the packets that passed away from the flood. A burst hides its first moments.
func (s *Survey) calm() packets {
	const secondsBefore, secondsAfter, faintest = 2, 1, 20
	worst := slices.Max(slices.Collect(maps.Values(s.refusedIn)))
	return s.passed.kept.where(func(p *Packet) bool {
		for second := p.second - secondsAfter; second <= p.second+secondsBefore; second++ {
			if s.refusedIn[second]*faintest >= worst {
				return false
			}
		}
		return true
	})
}

// unlikeTheFlood tells the packets whose source behaves otherwise than the flood's usual one: it
// comes back where forged ones do not, or it loses nothing where bots lose again and again.
func (s *Survey) unlikeTheFlood() func(*Packet) bool {
	// Chance gives a source of the flood neither so many times the usual count, nor no loss in so many.
	const often, sureToLose = 3, 8
	passed, lost := s.passed.kept.bySource(), s.refused.kept.bySource()
	usualPassed, usualLost := s.refused.kept.median(passed), s.refused.kept.median(lost)
	return func(p *Packet) bool {
		if usualLost < sureToLose {
			return passed[p.Src]+lost[p.Src] >= often*(usualPassed+usualLost+1)
		}
		// One that passes about as much as the bots do may be a bot just within its limit.
		return lost[p.Src] == 0 && (2*passed[p.Src] <= usualPassed || passed[p.Src] >= 2*usualPassed)
	}
}

func (ps packets) bySource() map[netip.Addr]int {
	counts := map[netip.Addr]int{}
	for _, p := range ps {
		counts[p.Src]++
	}
	return counts
}

func (ps packets) median(bySource map[netip.Addr]int) int {
	counts := make([]int, len(ps))
	for i, p := range ps {
		counts[i] = bySource[p.Src]
	}
	slices.Sort(counts)
	return counts[len(counts)/2]
}
