// Package parallel shares the work on a large policy among CPUs.
package parallel

import (
	"cmp"
	"runtime"
	"sync"
)

// Map splits the numbers below n into runs, and returns in order what do makes of each.
func Map[T any](n int, do func(first, end int) T) []T {
	const worthACPU = 4096
	results := make([]T, min(n/worthACPU+1, runtime.GOMAXPROCS(0)))
	var others sync.WaitGroup
	for i := 1; i < len(results); i++ {
		others.Go(func() { results[i] = do(i*n/len(results), (i+1)*n/len(results)) })
	}
	results[0] = do(0, n/len(results))
	others.Wait()
	return results
}

// First calls do for the numbers below n, and returns the result of the least that gives one, such as an error.
func First[T comparable](n int, do func(i int) T) T {
	return cmp.Or(Map(n, func(first, end int) (result T) {
		for none := result; first < end && result == none; first++ {
			result = do(first)
		}
		return result
	})...)
}

// Each calls do for the numbers below n.
func Each(n int, do func(i int)) {
	First(n, func(i int) bool { do(i); return false })
}
