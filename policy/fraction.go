package policy

import (
	"cmp"
	"math/bits"
	"strconv"
	"strings"
)

// fraction is an exact number in its lowest terms. A zero den marks one that
// needs more than 64 bits, and carries through further arithmetic.
type fraction struct{ num, den uint64 }

func whole(n uint64) fraction { return fraction{n, 1} }

func ratio(num, den uint64) fraction {
	if num == 1 || den == 1 {
		return fraction{num, den}
	}
	g := gcd(num, den)
	return fraction{num / g, den / g}
}

func gcd(a, b uint64) uint64 {
	for b != 0 {
		a, b = b, a%b
	}
	return a
}

func (f fraction) overflowed() bool { return f.den == 0 }

func (f fraction) times(g fraction) fraction {
	if f.overflowed() || g.overflowed() {
		return fraction{}
	}
	a, b := ratio(f.num, g.den), ratio(g.num, f.den)
	numHigh, num := bits.Mul64(a.num, b.num)
	denHigh, den := bits.Mul64(a.den, b.den)
	if numHigh != 0 || denHigh != 0 {
		return fraction{}
	}
	return fraction{num, den}
}

func (f fraction) over(g fraction) fraction {
	if g.overflowed() {
		return g
	}
	return f.times(fraction{g.den, g.num})
}

func (f fraction) compare(g fraction) int {
	leftHigh, left := bits.Mul64(f.num, g.den)
	rightHigh, right := bits.Mul64(g.num, f.den)
	return cmp.Or(cmp.Compare(leftHigh, rightHigh), cmp.Compare(left, right))
}

func (f fraction) roundUp() uint64 { return f.num/f.den + min(f.num%f.den, 1) }

// cutDecimal splits text such as "1.5 gbit" into its number and its unit.
func cutDecimal(text string) (number, unit string) {
	end := 0
	for end < len(text) && (text[end] == '.' || '0' <= text[end] && text[end] <= '9') {
		end++
	}
	return text[:end], strings.TrimSpace(text[end:])
}

// parseDecimal reads digits with at most one point among them.
func parseDecimal(number string) (f fraction, ok bool) {
	integer, decimals, _ := strings.Cut(number, ".")
	if integer == "" && decimals == "" || strings.Contains(decimals, ".") {
		return fraction{}, false
	}
	decimals = strings.TrimRight(decimals, "0")
	digits, err := strconv.ParseUint(cmp.Or(integer, "0")+decimals, 10, 64)
	const mostDecimals = 19
	if err != nil || len(decimals) > mostDecimals {
		return fraction{}, true
	}
	scale := uint64(1)
	for range decimals {
		scale *= 10
	}
	return ratio(digits, scale), true
}

// formatDecimal writes n/scale, where scale is a power of ten.
func formatDecimal(n, scale uint64) string {
	text := strconv.FormatUint(n/scale, 10)
	if n%scale == 0 {
		return text
	}
	return text + "." + strings.TrimRight(strconv.FormatUint(scale+n%scale, 10)[1:], "0")
}
