package classify

import (
	"bytes"
	"net/netip"
	"strings"
	"testing"

	"github.com/xdp-policer/policer/policy"
)

func mustCompile(tb testing.TB, rules []policy.Rule, slack int) *Table {
	tb.Helper()
	table, err := compile(rules, someLists, slack, largestTable)
	if err != nil {
		tb.Fatal(err)
	}
	return table
}

// agree compares the table with the plain loop, and returns how many probes met a rule.
func agree(t *testing.T, d dice, table *Table, rules []policy.Rule, probes int) (matched int) {
	t.Helper()
	for range probes {
		p := d.probe(rules)
		got, steps := walk(table, p)
		if want := firstMatch(rules, p); got != want {
			t.Fatalf("%+v meets rule %d of %d, want %d", p, got, len(rules), want)
		}
		if steps > table.Depth {
			t.Fatalf("%+v takes %d steps, but Depth is %d", p, steps, table.Depth)
		}
		if got >= 0 {
			matched++
		}
	}
	return matched
}

func TestRandomRulesAgreeWithFirstMatch(t *testing.T) {
	const rounds, probes = 200, 500
	var matched, split int
	for seed := range uint64(rounds) {
		d := seeded(seed)
		rarity := 2 + d.IntN(6)
		rules := each(func(d dice, _ int) policy.Match { return d.match(rarity) })(d, 1+d.IntN(1<<d.IntN(9)))
		// Little slack makes small policies split as large ones do.
		table := mustCompile(t, rules, pick(d, 0, 16<<10, 512<<10))
		matched += agree(t, d, table, rules, probes)
		if table.Trees > 1 {
			split++
		}
	}
	if matched < rounds*probes/4 || split < rounds/10 {
		t.Errorf("only %d probes met a rule and %d policies were split", matched, split)
	}
}

func TestShapesAgreeAndStayLinear(t *testing.T) {
	for _, s := range shapes {
		t.Run(s.name, func(t *testing.T) {
			d, size := seeded(1), min(s.size, 4000)
			rules := s.rules(d, size)
			const slack = 256 << 10
			table := mustCompile(t, rules, slack)
			if agree(t, d, table, rules, 2000) == 0 {
				t.Error("no probe met a rule")
			}
			if limit := 2*slack + 2500*size; len(table.Data) > limit {
				t.Errorf("%d bytes, want at most %d", len(table.Data), limit)
			}
			if again := mustCompile(t, rules, slack); !bytes.Equal(again.Data, table.Data) {
				t.Error("a second build gave other bytes")
			}
		})
	}
}

func TestSteps(t *testing.T) {
	only := func(m policy.Match) []policy.Rule { return []policy.Rule{{Match: m}} }
	d := seeded(1)
	for _, c := range []struct {
		name         string
		rules        []policy.Rule
		trees, depth int
	}{
		{"no rules", nil, 0, 0},
		{"a rule that cannot match", only(policy.Match{Proto: one(1), DstPort: one(53)}), 0, 0},
		{"catch-all", only(policy.Match{}), 1, 1},
		{"rules behind a catch-all", append(only(policy.Match{}), each(mixed)(d, 100)...), 1, 1},
		{"every port", only(policy.Match{DstPort: []policy.Range{{Last: 65535}}}), 1, 1},
		{"one port", only(policy.Match{Proto: one(17), DstPort: one(9000)}), 1, 2},
		{"contiguous hosts", each(contiguousHost)(d, 100_000), 1, 2},
		{"subscribers", each(subscriber)(d, 20_000), 1, 2},
		{"random hosts", each(randomHost)(d, 20_000), 1, 5},
		{"mixed", each(mixed)(d, 1000), 1, 6},
		{"sources and targets", each(sourceOrTarget)(d, 20_000), 2, 9},
	} {
		table, err := Compile(c.rules)
		if err != nil {
			t.Fatal(err)
		}
		if table.Trees != c.trees || table.Depth > c.depth {
			t.Errorf("%s: %d trees of depth %d, want %d of at most %d", c.name, table.Trees, table.Depth, c.trees, c.depth)
		}
	}
}

func TestListIsAskedLast(t *testing.T) {
	rules := []policy.Rule{{Match: policy.Match{SrcLists: []string{"a"}, DstPort: one(53)}}}
	table := mustCompile(t, rules, defaultSlack)
	for port, want := range map[uint32]int{53: 2, 80: 1} {
		host := netip.MustParseAddr("192.0.2.1")
		if _, steps := walk(table, packet{src: host, dst: host, proto: 17, dport: port}); steps != want {
			t.Errorf("a packet to port %d takes %d steps, want %d", port, steps, want)
		}
	}
}

func TestEmptyTableIsAnEndMarkAndPadding(t *testing.T) {
	want := append(bytes.Repeat([]byte{0xff}, 8), make([]byte, 32)...)
	if got := mustCompile(t, nil, defaultSlack).Data; !bytes.Equal(got, want) {
		t.Errorf("got %x, want %x", got, want)
	}
}

func TestRefusesATableAboveTheLimit(t *testing.T) {
	_, err := compile(each(randomHost)(seeded(1), 50_000), nil, defaultSlack, 1<<20)
	if err == nil || !strings.Contains(err.Error(), "limit of 1 MiB") {
		t.Errorf("got %v, want an error that names the limit", err)
	}
}
