package fq

import (
	"strings"
	"testing"
	"time"

	"github.com/xdp-policer/policer/policy"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestNeedHasRoomForEveryPacketThatMayWait(t *testing.T) {
	const ms = time.Millisecond
	for rules, want := range map[string]Need{
		"{name: a, rate: 1kpps}":                                              {},
		"{name: a, rate: 1kpps, exceed: delay, observe: true}":                {},
		"{name: a, rate: 1kpps, exceed: delay}":                               {100 * ms, 10_200, 200},
		"{name: a, rate: 224kbit, exceed: delay, max-delay: 2s}":              {2000 * ms, 14_000, 2100},
		"{name: a, rate: 1kpps, per: dst, exceed: delay}":                     {100 * ms, 10_000 + manyPackets, 200},
		"{name: a, parent: link, exceed: delay, max-delay: 1s}":               {1000 * ms, 6_010_000, 3_000_100},
		"{name: a, rate: 1tbit, overhead: -50, exceed: delay, max-delay: 5s}": {5000 * ms, 1<<31 - 1, 1<<31 - 1},
	} {
		p, err := policy.Parse("test", strings.NewReader("groups: [{name: link, rate: 3mpps}]\nrules: ["+rules+"]"))
		must(t, err)
		if got := NeedOf(p); got != want {
			t.Errorf("%s: got %+v, want %+v", rules, got, want)
		}
	}
}
