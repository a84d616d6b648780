package traits

import (
	"slices"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

const (
	// fewestSamples are too few for chance to make them alike.
	fewestSamples = 20
	// A rule must take a majority of the flood, or nearly all where no calm time shows what is usual.
	majority, nearlyAll = 2.0 / 3, 0.9
	// mostOthers is the part of the other traffic beyond which a rule is not offered.
	mostOthers = 0.1
	// mostValues is the longest list that an offered key has.
	mostValues = 16
)

// Survey keeps samples of what a policy refuses and what it passes. The zero value is empty.
type Survey struct {
	refused, passed Pool
	// refusedIn counts packets by the second.
	refusedIn map[int64]uint64
}

// Add ignores what is dropped whatever its rate, since that needs no further rule.
func (s *Survey) Add(sample *loader.Sample) {
	switch {
	case sample.Malformed:
	case !sample.Dropped:
		s.passed.Add(sample)
	case sample.Outcome != policy.Conform:
		if s.refusedIn == nil {
			s.refusedIn = map[int64]uint64{}
		}
		s.refusedIn[sample.Time.Unix()] += weightOf(sample)
		s.refused.Add(sample)
	}
}

// Evidence says how the other traffic was told from the flood.
type Evidence int

// The kinds of evidence, the weakest first.
const (
	// NoFlood is too few refused packets to go by.
	NoFlood Evidence = iota
	// NoOthers is no packet that is known to be other traffic.
	NoOthers
	// BySource is the packets of sources that behave otherwise than the flood's.
	BySource
	// ByTime is the packets that passed while next to nothing was refused.
	ByTime
)

// Offer is the narrowest rule that takes most of a flood.
type Offer struct {
	Evidence Evidence
	// Rule has only a match. It is nil if every such rule takes too much of the other traffic.
	Rule *policy.Rule
	// Refused and Others are the parts that it takes. Others is of so many Samples.
	Refused, Others float64
	Samples         int
}

// Offer weighs rules against the other traffic to the flooded port, so that a busy
// neighbouring service does not hide the harm.
func (s *Survey) Offer() Offer {
	refused := s.refused.kept
	if len(refused) < fewestSamples {
		return Offer{}
	}
	offer := s.choose(refused)
	if offer.Rule != nil {
		offer.Refused = refused.meeting(offer.Rule).weight() / refused.weight()
	}
	return offer
}

func (s *Survey) choose(refused packets) Offer {
	service, _ := refused.narrow(policy.Rule{}, withKeys(refused.traitsOf(majority, 1), "proto", "dport"), majority)
	calm := s.calm()
	others, wasLongCalm := calm.meeting(&service), len(calm) >= 5*fewestSamples
	switch {
	case len(others) == 0 && wasLongCalm:
		return separate(refused, calm, majority, ByTime)
	case len(others) >= fewestSamples || wasLongCalm:
		return separate(refused, others, majority, ByTime)
	}

	all, isOther := slices.Concat(refused, s.passed.kept).meeting(&service), s.unlikeTheFlood()
	offer, keys := Offer{Evidence: NoOthers}, []string{"src", "sport", "ttl", "ip-length", "tcp-window"}
	if others = all.where(isOther); len(others) >= fewestSamples {
		if offer = separate(refused.where(func(p *Packet) bool { return !isOther(p) }), others, nearlyAll, BySource); offer.Rule != nil {
			return offer
		}
		// Reflectors are too uneven to be known by their rates.
		keys = keys[:2]
	}
	// Good traffic seldom has one value of these keys in nearly all its packets, and yet not in all.
	for _, t := range withKeys(refused.traitsOf(nearlyAll, 1), keys...) {
		isOneHost := len(t.alone.Match.Src) == 1 && t.alone.Match.Src[0].IsSingleIP()
		if isOneHost || len(all)-len(all.meeting(&t.alone)) >= fewestSamples {
			return finish(t.alone, refused, nil, refused.traitsOf(nearlyAll, 1), NoOthers)
		}
	}
	return offer
}

// separate adds the trait that gains most, in flood taken less other traffic taken, until none gains.
func separate(flood, others packets, part float64, evidence Evidence) Offer {
	const leastGain = 0.002
	traits := flood.traitsOf(part, mostValues)
	floodWeight, othersWeight := flood.weight(), others.weight()
	rule, taken, harmed, score := policy.Rule{}, flood, others, 0.0
	for {
		var best *trait
		takenShare := taken.weight() / floodWeight
		for _, t := range traits {
			// A bound on the gain saves most passes over the flood.
			if _, fits := with(rule, t); !fits || takenShare <= score+leastGain {
				continue
			}
			harm := harmed.meeting(&t.alone).weight() / othersWeight
			if takenShare-harm <= score+leastGain {
				continue
			}
			if share := taken.meeting(&t.alone).weight() / floodWeight; share >= part && share-harm > score+leastGain {
				best, score = t, share-harm
			}
		}
		if best == nil {
			break
		}
		rule, _ = with(rule, best)
		taken, harmed = taken.meeting(&best.alone), harmed.meeting(&best.alone)
	}
	if offer := finish(rule, flood, others, traits, evidence); offer.Others <= mostOthers {
		return offer
	}
	return Offer{Evidence: evidence}
}

// finish adds the traits that cost next to nothing, which spare traffic that the samples missed.
func finish(rule policy.Rule, flood, others packets, traits []*trait, evidence Evidence) Offer {
	const nextToAll = 0.995
	rule, _ = flood.meeting(&rule).narrow(rule, slices.DeleteFunc(traits, isList), nextToAll)
	offer := Offer{Evidence: evidence, Rule: &rule, Samples: len(others)}
	if len(others) > 0 {
		offer.Others = others.meeting(&rule).weight() / others.weight()
	}
	return offer
}
