package loader_test

import (
	"bytes"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"time"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/loader/internal/saved"
)

const rememberingPolicy = "rules: [{name: dns, rate: 1000pps, fair: src, remember: 1h}]"

// visit has each of some sources send three times, over a second apart.
func (b boot) visit(from time.Duration, first, count int) {
	for n := range 3 * count {
		b.passes(from+time.Duration(n)*1300*time.Millisecond/time.Duration(count), nthSource(first+n%count).bytes(), 1)
	}
}

// percentUnderFlood sends for a second: ten times the limit from forged sources, and a
// fifth of it from some others. All packets look alike, so only the address can help those.
func (b boot) percentUnderFlood(from time.Duration, first, count int) int {
	const packets, oneIn = 10_000, 50
	dice, sent, passed := rand.New(rand.NewPCG(uint64(from), 0)), 0, 0
	for n := range packets {
		at := from + time.Duration(n)*time.Second/packets
		if dice.IntN(oneIn) != 0 {
			b.passes(at, wire{src: netip.AddrFrom4([4]byte{byte(11 + dice.IntN(100)), byte(dice.Uint32()), byte(dice.Uint32()), 1})}.bytes(), 1)
			continue
		}
		passed += 100 * b.passes(at, nthSource(first+dice.IntN(count)).bytes(), 1)
		sent++
	}
	return passed / sent
}

func TestRegularsAreRestoredInAFloodOnAnotherHost(t *testing.T) {
	t.Parallel()
	first, second := bootAt(t, noon, rememberingPolicy), bootAt(t, noon.Add(time.Minute), rememberingPolicy)
	for _, from := range []time.Duration{time.Second, 5 * time.Second} {
		first.visit(from, 0, 300)
	}
	file := first.Save(t, first.at(10*time.Second))
	second.visit(0, 1000, 400)
	const calm = 4 * time.Second
	if got := second.percentUnderFlood(calm, 0, 300); got > 50 {
		t.Fatalf("strangers keep %d%% of their packets", got)
	}
	expectEqual(t, "regulars restored", second.Restore(t, second.at(calm+time.Second), file).Regulars, 300)
	expectEqual(t, "with its own", second.totals().Rules[0].Regulars, 700)
	got := second.percentUnderFlood(calm+time.Second, 0, 300)
	if t.Logf("regulars keep %d%% in the first second", got); got < 95 {
		t.Fail()
	}

	// What was learned travels on with them.
	if before, after := usualIn(t, file), usualIn(t, second.Save(t, second.at(calm+2*time.Second))); before == 0 || after < before {
		t.Errorf("of %d samples of usual traffic, %d were restored", before, after)
	}
	late := loader.Moment{Uptime: time.Minute, Date: noon.Add(61 * time.Minute)}
	expectEqual(t, "regulars after an hour", second.Restore(t, late, file).Regulars, 0)
	must(t, second.apply(uint64(time.Minute), policyOf(t, strings.Replace(rememberingPolicy, "src", "src/24/48", 1))))
	expectEqual(t, "left out", strings.Join(second.Restore(t, second.at(time.Minute), file, "regulars").LeftOut, "\n"),
		"300 regulars of dns: the prefix lengths of its fair have changed")
}

func usualIn(t *testing.T, file []byte) (samples uint32) {
	s, err := saved.Read(bytes.NewReader(file))
	must(t, err)
	for _, u := range s.Regulars[0].Usual {
		samples += u.Total
	}
	return samples
}
