package heavy

import (
	"math/rand/v2"
	"testing"
)

func TestFrequentKeysOutlastAFloodOfRareOnes(t *testing.T) {
	const room = 64
	s, truth := New[int](room), map[int]uint64{}
	dice := rand.New(rand.NewPCG(1, 1))
	for i := range 100_000 {
		key := 3 + i
		if i > 20_000 && dice.IntN(4) == 0 {
			key = dice.IntN(3)
		}
		s.Add(key)
		truth[key]++
		if len(s.entries) > room {
			t.Fatalf("it holds %d keys", len(s.entries))
		}
	}
	for _, e := range s.Top(3) {
		if e.Key >= 3 || truth[e.Key] < e.Count || truth[e.Key] > e.Count+e.Doubt {
			t.Errorf("got %+v for a key that came %d times", *e, truth[e.Key])
		}
	}
}
