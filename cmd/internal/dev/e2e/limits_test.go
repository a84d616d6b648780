package e2e

import (
	"fmt"
	"io"
	"net/netip"
	"strings"
	"testing"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

// capped runs the binary with 2 GiB of memory at most.
func capped(t *testing.T, args string, input io.Reader) *process {
	return cappedAt(t, 2<<30, args, input)
}

func cappedAt(t *testing.T, bytes int, args string, input io.Reader) *process {
	p := command(t, "sh -c")
	p.Args = append(append(p.Args, fmt.Sprintf(`ulimit -d %d && exec "$0" "$@"`, bytes>>10), binary), strings.Fields(args)...)
	p.Stdin = input
	return p
}

// thrifty runs the binary without its garbage collector, so that the cap on its memory is
// one on all that it ever allocates. That measures its work alike on every machine.
func thrifty(t *testing.T, args string, input io.Reader) *process {
	p := cappedAt(t, 512<<20, args, input)
	p.Env = append(p.Environ(), "GOGC=off")
	return p
}

// refusesQuickly wants a short message. Running out of memory also gives status 2, but not the phrase.
func (p *process) refusesQuickly(phrase string) {
	p.t.Helper()
	p.exits(2).remarks(phrase)
	if p.stderr.Len() > 2000 {
		p.t.Errorf("the message is %d bytes long", p.stderr.Len())
	}
}

// lines joins a head and n lines, each formatted from its number.
func lines(head string, n int, line func(i int) string) string {
	var text strings.Builder
	text.WriteString(head)
	for i := range n {
		text.WriteString(line(i))
	}
	return text.String()
}

func nthAddress(i int) netip.Addr {
	return netip.AddrFrom4([4]byte{10, byte(i >> 16), byte(i >> 8), byte(i)})
}

func manyRules(n int) string {
	return lines("rules:\n", n, func(i int) string {
		return fmt.Sprintf("  - {name: r%d, match: {src: %s}, rate: 1/hour, burst: %d}\n", i, nthAddress(i), 1+i%7)
	})
}

func manyPrefixes(n int) string {
	return lines("rules:\n  - name: listed\n    conform: drop\n    match:\n      src:\n", n, func(i int) string {
		return fmt.Sprintf("        - %s\n", nthAddress(2*i))
	})
}

// endless repeats a line for ever.
type endless string

func (e endless) Read(into []byte) (int, error) {
	return copy(into, strings.Repeat(string(e), max(1, len(into)/len(e)))), nil
}

func TestHostileAndOversizedFilesAreRefusedQuickly(t *testing.T) {
	t.Parallel()
	notWhenShort(t)
	const mebibyte = 1 << 20
	cases := map[string]struct {
		text   func() string
		phrase string
	}{
		"one rule too many":   {func() string { return manyRules(200_001) }, "200,000"},
		"one prefix too many": {func() string { return manyPrefixes(1_000_001) }, "1,000,000"},
		"too many ports": {func() string {
			return lines("rules:\n", 126, func(i int) string {
				return fmt.Sprintf("- {name: r%d, match: {dport: [%s1]}}\n", i, strings.Repeat("1,", 32_000))
			})
		}, "4,000,000"},
		"one byte too many": {func() string { return strings.Repeat("#", 64*mebibyte) + "\n" }, "64 MiB"},
		"one flow too many": {func() string { return "rules: [{name: a, per: src, rate: 1pps, max-flows: 16777217}]" }, "16777216"},
		"rate too high":     {func() string { return "rules: [{name: a, rate: 1001gbit}]" }, "1001gbit"},
		"name too long":     {func() string { return "rules: [{name: " + strings.Repeat("n", mebibyte) + "}]" }, "63"},
		"groups too deep": {func() string {
			return "rules: [{name: a, parent: g8}]\n" + lines("groups:\n  - {name: g0, rate: 1gbit}\n", 8, func(i int) string {
				return fmt.Sprintf("  - {name: g%d, rate: 1gbit, parent: g%d}\n", i+1, i)
			})
		}, "eight"},
		// Each anchor is valid, and only writing all 4^25 of them out is too much.
		"alias bomb": {func() string {
			return lines("x-0: &a0 {rate: 1pps}\n", 25, func(i int) string {
				return fmt.Sprintf("x-%d: &a%[1]d {<<: [*a%d, *a%[2]d, *a%[2]d, *a%[2]d]}\n", i+1, i)
			}) + "rules: [{name: a, <<: *a25}]"
		}, "with its aliases written out"},
		"one list aliased by every rule": {func() string {
			list := lines("", 60_000, func(i int) string { return fmt.Sprint(i, ",") })
			return lines("rules:\n  - {name: a, match: {dport: &all ["+list+"1]}}\n", 5000, func(i int) string {
				return fmt.Sprintf("  - {name: r%d, match: {dport: *all}}\n", i)
			})
		}, "4,000,000"},
		"deep brackets":    {func() string { return "rules: " + strings.Repeat("[", mebibyte/2) }, "nesting"},
		"endless brackets": {func() string { return "rules: " + strings.Repeat("[", 30*mebibyte) }, "1,000,000"},
		"deep dashes":      {func() string { return "rules:\n" + strings.Repeat("- ", mebibyte/2) }, "nesting"},
		"tiny values":      {func() string { return "rules: [" + strings.Repeat("1,", 31*mebibyte) + "1]" }, "1,000,000"},
	}
	for name, c := range cases {
		t.Run(name, func(t *testing.T) {
			p := thrifty(t, "check "+file(t, c.text()), nil)
			p.ended(p.Run()).refusesQuickly(c.phrase)
		})
	}
	for args, input := range map[string]io.Reader{"check /dev/zero": nil, "check -": endless("# a comment\n")} {
		t.Run(args, func(t *testing.T) {
			p := thrifty(t, args, input)
			p.ended(p.Run()).refusesQuickly("64 MiB")
		})
	}
}

func TestPolicyThatNeedsTooMuchKernelMemoryIsRefused(t *testing.T) {
	t.Parallel()
	h := newHost(t)
	h.ok(threeEach)
	greedy := lines("rules:\n", 40, func(i int) string {
		return fmt.Sprintf("  - {name: r%d, match: {dport: %[1]d}, per: flow, rate: 1pps, max-flows: 16777216}\n", i+1)
	})
	h.run(thrifty(t, "apply b0 "+file(t, greedy), nil)).refusesQuickly("4 GiB")
	h.run(thrifty(t, "attach b0 --max-flows 16777217", nil)).refusesQuickly("16,777,216")
	h.wantThreeEach()
}

func TestPoliciesAtTheLimitsAreEnforced(t *testing.T) {
	t.Parallel()
	notWhenShort(t)
	h := newHost(t)
	h.run(capped(t, "apply b0 "+file(t, manyRules(200_000)), nil)).exits(0)
	for _, i := range []int{0, 100_000, 199_999} {
		h.wantPassed(testbed.UDP{Src: nthAddress(i)}, 20, 1+i%7)
	}
	h.run(capped(t, "apply b0 "+file(t, manyPrefixes(1_000_000)), nil)).exits(0)
	h.wantPassed(testbed.UDP{Src: nthAddress(2 * 999_999)}, 20, 0)
	h.wantPassed(testbed.UDP{Src: nthAddress(2*999_999 - 1)}, 20, 20)
}
