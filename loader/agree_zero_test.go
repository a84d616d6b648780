package loader_test

import (
	"testing"
	"time"
)

func TestBothEnginesAllowRFC2697OneEmptyBucket(t *testing.T) {
	var small wire
	playScripts(t, map[string]script{
		"no committed burst": {oneRule("rate: 1pps, burst: 0, excess-burst: 2"), []step{{0, small, "YYR"}, {time.Second, small, "YR"}, {day, small, "YYR"}}},
		"no excess burst":    {oneRule("rate: 1pps, burst: 2, excess-burst: 0"), []step{{0, small, "GGR"}, {time.Second, small, "GR"}, {day, small, "GGR"}}},
	})
}
