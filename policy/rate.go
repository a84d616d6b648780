package policy

import (
	"cmp"
	"fmt"
	"math/bits"
	"strings"
	"time"
)

const (
	// bitSecond turns bytes a nanosecond into bits a second.
	bitSecond = 8 * uint64(time.Second)
	// shareSteps is the finest division of a link: a millionth of a percent.
	shareSteps = 100_000_000
)

var rateRanges = [...]struct {
	least, most fraction
	text        string
}{
	Bytes:     {ratio(1, bitSecond), ratio(1e12, bitSecond), "1bit to 1tbit"},
	Packets:   {ratio(1, uint64(day)), whole(1), "1/day to 1000mpps"},
	LinkShare: {ratio(1, shareSteps), whole(1), "0.000001% to 100%"},
}

// ParseRate reads a rate in bits (10mbit), bytes (10MB/s), packets (100pps,
// 3/min, 5/8s) or as a share of the link (20%).
func ParseRate(text string) (Rate, error) {
	r, err := parseRate(strings.TrimSpace(text))
	return r, err.orNil()
}

func parseRate(text string) (Rate, *Error) {
	amount, period, hasPeriod := strings.Cut(text, "/")
	number, unit := cutDecimal(amount)
	n, ok := parseDecimal(number)
	if !ok || len(text) > longestQuote {
		return Rate{}, notARate(text)
	}
	if n == whole(0) {
		return Rate{}, errorf("%s is a rate of zero: to block traffic, use conform: drop", quote(text))
	}
	if err := checkPoint(text); err != nil {
		return Rate{}, err
	}
	if readings := readingsOf(number, unit, hasPeriod); readings != "" {
		return Rate{}, errorf("%s is ambiguous: write %s", quote(text), readings)
	}
	kind, size := rateUnit(strings.ToLower(unit), hasPeriod)
	ns := whole(uint64(time.Second))
	if hasPeriod {
		ns, ok = parsePeriod(strings.TrimSpace(period))
	} else if kind == LinkShare {
		ns = whole(100)
	}
	if days := inDays(period); kind != 0 && !ok && days != "" {
		return Rate{}, errorf("%s has a period that must be given in days: write %s/%s", quote(text), strings.TrimSpace(amount), days)
	}
	if kind == 0 || !ok {
		return Rate{}, notARate(text)
	}
	f := n.times(size.over(ns))
	r := Rate{kind, f.num, f.den}
	if problem := r.problem(); problem != "" {
		return Rate{}, errorf("%s %s", quote(text), problem)
	}
	return r, nil
}

func notARate(text string) *Error {
	return errorf("%s is not a rate: write it like 10mbit, 1.5gbit, 10MB/s, 100pps, 3/min or 20%%", quote(text))
}

// readingsOf spells out what a unit could mean, if it could mean several things.
func readingsOf(number, unit string, hasPeriod bool) string {
	lower := strings.ToLower(unit)
	prefix := strings.TrimSuffix(strings.TrimSuffix(lower, "bps"), "b")
	if _, ok := multipliers[prefix]; !ok || hasPeriod && (prefix == lower || strings.HasSuffix(unit, "B")) {
		return ""
	}
	bytePrefix := strings.Replace(strings.ToUpper(prefix), "I", "i", 1)
	readings := fmt.Sprintf("%s%sbit for bits or %s%sB/s for bytes a second", number, prefix, number, bytePrefix)
	if prefix == lower {
		return readings + ", or " + number + prefix + "pps for packets"
	}
	return readings + " (tc and iptables read it as bytes, most people as bits)"
}

// rateUnit returns the tokens in a lower-case unit, or no Unit if it is unknown.
func rateUnit(unit string, hasPeriod bool) (Unit, fraction) {
	if size, ok := bytesIn(unit); ok {
		return Bytes, size
	}
	if m, ok := multiplierOf(unit, "pps"); ok && !hasPeriod {
		return Packets, whole(m)
	}
	// "10m/s" stays unknown: people write it for megabits and megabytes.
	if hasPeriod && (unit == "" || unit == "packets" || unit == "packet") {
		return Packets, whole(1)
	}
	if unit == "%" && !hasPeriod {
		return LinkShare, whole(1)
	}
	return 0, fraction{}
}

// parsePeriod reads what follows the slash: "min" or "8s".
func parsePeriod(text string) (fraction, bool) {
	if size, ok := timeUnits[strings.ToLower(text)]; ok {
		return whole(uint64(size)), true
	}
	ns, ok := nanosecondsIn(text)
	return ns, ok && ns != whole(0)
}

func (r Rate) fraction() fraction { return fraction{r.Num, r.Den} }

// problem says why the data path could not hold the rate, if it could not.
func (r Rate) problem() string {
	if r.Unit < Bytes || r.Unit > LinkShare {
		return "has no unit: use Bytes, Packets or LinkShare"
	}
	limits, f := &rateRanges[r.Unit], r.fraction()
	switch {
	case f.overflowed():
		return "has too many digits: use a rounder rate from " + limits.text
	case f.compare(limits.least) < 0 || f.compare(limits.most) > 0:
		return "is out of range: rates run from " + limits.text
	case r.Num >= 1<<62 || r.Den >= 1<<63 || r.Unit == LinkShare && shareSteps%r.Den != 0:
		return "has too many digits: use a rounder rate"
	case gcd(r.Num, r.Den) != 1:
		return "is not in its lowest terms: reduce Num and Den"
	}
	return ""
}

// String writes the rate so that [ParseRate] reads it back exactly. Byte rates
// are written in bits, and quotas such as 500GB/30day in bytes. The zero Rate is empty.
func (r Rate) String() string {
	if r.Den == 0 {
		return ""
	}
	if r.Unit == LinkShare {
		return formatDecimal(r.Num*(shareSteps/r.Den), shareSteps/100) + "%"
	}
	perSecond, unit, exactUnit := r.fraction().times(whole(uint64(time.Second))), "pps", ""
	if r.Unit == Bytes {
		perSecond, unit, exactUnit = r.fraction().times(whole(bitSecond)), "bit", "B"
	}
	switch {
	case perSecond.overflowed() || perSecond.den > uint64(year/time.Second):
		return fmt.Sprintf("%d%s/%dns", r.Num, exactUnit, r.Den)
	case r == Rate{Packets, 1, 1}:
		return "1000mpps" // nobody says gpps
	case perSecond.den == 1:
		return formatScaled(perSecond.num, unit)
	}
	// A count of packets over a few seconds or a single unit of time is no quota.
	text := formatOverPeriod(perSecond, r.Unit)
	if r.Unit == Bytes || perSecond.den > 60 && strings.HasSuffix(text, "s") {
		return cmp.Or(formatAsQuota(r.fraction().times(whole(uint64(time.Second))), r.Unit), text)
	}
	return text
}

// formatOverPeriod prefers 3/min to 1/20s, but 5/8s to 2250/hour.
func formatOverPeriod(perSecond fraction, unit Unit) string {
	count := func(n uint64) string {
		if unit == Bytes {
			return formatScaled(n, "bit")
		}
		return fmt.Sprint(n)
	}
	inSeconds := fmt.Sprintf("%s/%ds", count(perSecond.num), perSecond.den)
	for _, period := range []scale{{"min", 60}, {"hour", 3600}, {"day", 86400}} {
		if n := perSecond.times(whole(period.size)); n.den == 1 {
			if text := count(n.num) + "/" + period.name; n.num <= 1000 || len(text) <= len(inSeconds) {
				return text
			}
		}
	}
	return inSeconds
}

// SetLinkSpeed turns every rate that is a share of the link into whole bits a
// second, rounding down. A speed of 0 is unknown, which is an error only if the
// policy has such a rate.
func (p *Policy) SetLinkSpeed(bitsPerSecond uint64) error {
	resolved := map[*Rate]Rate{}
	for r := range p.all() {
		for _, b := range r.buckets() {
			if b.rate.Unit != LinkShare {
				continue
			}
			rate, err := b.rate.ofLink(bitsPerSecond)
			if err != nil {
				return err.under(b.rateKey).in(r)
			}
			resolved[b.rate] = rate
		}
	}
	for share, rate := range resolved {
		*share = rate
	}
	return nil
}

func (r Rate) ofLink(bitsPerSecond uint64) (Rate, *Error) {
	if problem := r.problem(); problem != "" {
		return r, errorf("%s %s", r, problem)
	}
	if bitsPerSecond == 0 {
		return r, errorf("%s needs the link's speed, which is unknown: write a rate such as 100mbit", r)
	}
	high, low := bits.Mul64(bitsPerSecond, r.Num)
	share, _ := bits.Div64(high, low, r.Den)
	f := ratio(max(share, 1), bitSecond)
	return Rate{Bytes, f.num, f.den}, nil
}
