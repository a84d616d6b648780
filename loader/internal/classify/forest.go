package classify

import (
	"hash/maphash"
	"math"
	"slices"

	"github.com/xdp-policer/policer/internal/packets"
)

// A tree's budget in bytes is its slack, and this much for each term and each
// edge of a term's sets. That is about twice what disjoint rules need.
const (
	defaultSlack = 8 << 20
	bytesPerTerm = 128
	bytesPerEdge = 64
	// Terms that overlap in every field get more, or each tree would hold only a few.
	slackPerTangledTerm = 1536
)

// Each level of a tree may spend spare cells on tables that save a step.
const (
	leastSpare        = 16 << 10
	sparePerTerm      = 1 << 10
	slackPerSpareCell = 16
)

type tree struct{ root, first entry }

// forest divides terms among as few trees as their budgets allow.
type forest struct {
	nodes   []byte
	trees   []tree
	largest int
	cuts    int
}

func (f *forest) size() int { return treeSize*(len(f.trees)+1) + len(f.nodes) + padding }

// plant adds trees for all the terms. One tree is fastest, but it holds the
// cross product of terms that test different fields. So while the terms do
// not fit, those that one field tells apart get a tree of their own.
func (f *forest) plant(terms []*term, slack int) {
	for partSlack := slack / 2; !f.try(terms, slack); slack = partSlack {
		apart, rest := separable(terms)
		if len(apart) == 0 || len(rest) == 0 {
			f.plantByKind(terms, partSlack)
			return
		}
		if !f.try(apart, partSlack) {
			f.plantByKind(apart, partSlack)
		}
		terms = rest
	}
}

// plantByKind takes terms that do not fit one tree. A term for any protocol is
// copied for each protocol that another names, so it keeps the two sorts apart.
func (f *forest) plantByKind(terms []*term, slack int) {
	general, specific := partition(terms, func(i int) bool { return terms[i].anyProto })
	f.plantInRuns(general, slack)
	f.plantInRuns(specific, slack)
}

// plantInRuns gives each run of terms a tree. It shortens a run that does not
// fit, and lengthens runs again after a streak that does.
func (f *forest) plantInRuns(terms []*term, slack int) {
	const longStreak = 16
	total := len(terms)
	for run, streak := total, 0; len(terms) > 0; {
		run = min(run, len(terms))
		if !f.try(terms[:run], slack*run/total+slackPerTangledTerm*run) {
			run, streak = (run+2)/3, 0
			continue
		}
		terms = terms[run:]
		if streak++; streak >= longStreak {
			run += run/4 + 1
		}
	}
}

// try adds one tree for the terms, unless it overruns its budget. A single term
// always fits. Once the table is too large, nothing more is built.
func (f *forest) try(terms []*term, slack int) bool {
	if len(terms) == 0 || f.size() > f.largest {
		return true
	}
	b := builder{
		nodeWriter: nodeWriter{data: f.nodes, known: map[uint64]entry{}, seed: maphash.MakeSeed()},
		built:      map[string]entry{},
		cuts:       &f.cuts,
		start:      len(f.nodes),
		budget:     math.MaxInt,
	}
	if len(terms) > 1 {
		b.budget = min(slack+allowance(terms), f.largest)
	}
	spare := min(slack/slackPerSpareCell, leastSpare+sparePerTerm*len(terms))
	root := b.subtree(terms, listed|(listed-1), spare)
	if b.overrun() {
		f.nodes = b.data[:b.start]
		return false
	}
	f.nodes, f.trees = b.data, append(f.trees, tree{root, terms[0].leaf})
	return true
}

func allowance(terms []*term) int {
	bytes := bytesPerTerm * len(terms)
	for _, t := range terms {
		for _, s := range t.Sets[packets.Kind+1:] {
			if s != nil {
				bytes += bytesPerEdge * len(s.Edges)
			}
		}
	}
	return bytes
}

// separable finds the field in which most terms overlap few others, and
// returns those terms and the rest. It finds none if they would be only a few.
func separable(terms []*term) (apart, rest []*term) {
	var crowds [packets.Fields][]int
	for d := packets.Kind + 1; d < packets.Fields; d++ {
		crowds[d] = crowding(terms, d)
	}
	for _, few := range [...]int{8, 64, 512} {
		for _, crowd := range crowds[packets.Kind+1:] {
			if in, out := partition(terms, func(i int) bool { return crowd[i] <= few }); len(in) > len(apart) {
				apart, rest = in, out
			}
		}
		if len(apart) >= len(terms)/4 {
			return apart, rest
		}
	}
	return nil, terms
}

// crowding returns, for each term, how many runs of any term's set start within
// an average run of its own.
func crowding(terms []*term, d packets.Field) []int {
	var starts []packets.Point
	for _, t := range terms {
		if s := t.Sets[d]; s != nil {
			for e := 0; e < len(s.Edges); e += 2 {
				starts = append(starts, s.Edges[e])
			}
		}
	}
	slices.SortFunc(starts, packets.Point.Compare)
	crowd := make([]int, len(terms))
	for i, t := range terms {
		s := t.Sets[d]
		if s == nil {
			crowd[i] = math.MaxInt
			continue
		}
		for e := 0; e < len(s.Edges); e += 2 {
			from, to := s.Ranks(e, starts)
			crowd[i] += to - from
		}
		crowd[i] /= (len(s.Edges) + 1) / 2
	}
	return crowd
}

func partition(terms []*term, belongs func(index int) bool) (in, out []*term) {
	for i, t := range terms {
		if belongs(i) {
			in = append(in, t)
		} else {
			out = append(out, t)
		}
	}
	return in, out
}
