package packets

import (
	"math/rand/v2"
	"testing"

	"github.com/xdp-policer/policer/policy"
)

// DSCP has 64 values, so a word holds the plain reading of any set of them.
func TestSetsCompareAsTheirMembersDo(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var maker Maker
	draw := func() (r Region, members uint64) {
		var m policy.Match
		for range 1 + random.IntN(4) {
			first := random.Uint32N(8) * random.Uint32N(10)
			last := min(first+random.Uint32N(1<<random.IntN(8)), 63)
			m.DSCP = append(m.DSCP, policy.Range{First: first, Last: last})
			members |= (1<<(last-first+1) - 1) << first
		}
		return maker.Append(nil, &m), members
	}
	seen := map[[2]bool]int{}
	for range 20_000 {
		a, inA := draw()
		b, inB := draw()
		got, want := [2]bool{a.Covers(b), a.Meets(b)}, [2]bool{inB&^inA == 0, inA&inB != 0}
		if seen[want]++; got != want {
			t.Fatalf("%064b and %064b: covers and meets are %v, want %v", inA, inB, got, want)
		}
	}
	if len(seen) != 3 {
		t.Errorf("the cases were only %v", seen)
	}
}
