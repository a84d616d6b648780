package parallel

import (
	"runtime"
	"slices"
	"testing"
)

func TestEachNumberComesOnceAndTheLeastResultWins(t *testing.T) {
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(3))
	for _, n := range []int{0, 1, 4096, 20_001} {
		calls := make([]int, n)
		if Each(n, func(i int) { calls[i]++ }); slices.ContainsFunc(calls, func(c int) bool { return c != 1 }) {
			t.Errorf("of %d numbers, some did not come once", n)
		}
	}
	if got := First(20_001, func(i int) int { return i / 9000 * i }); got != 9000 {
		t.Errorf("got %d, want 9000", got)
	}
}
