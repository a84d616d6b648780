package main

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"slices"
	"strings"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

const listed = 1_000_000

func listExperiments(binary string, rounds int) []experiment {
	return []experiment{{"Lists", "1,000,000 entries", func() ([]result, error) { return timeList(binary, rounds) }}}
}

func timeList(binary string, rounds int) ([]result, error) {
	subject, err := newPoliced("lists: [{name: blocked}]\nrules: [{name: block, match: {src: '@blocked'}, conform: drop}]")
	if err != nil {
		return nil, err
	}
	defer subject.close()
	hosts := make([]netip.Addr, listed)
	var file strings.Builder
	for n := range hosts {
		hosts[n] = source(uint32(n))
		file.WriteString(hosts[n].String() + "\n")
	}
	list := func(times *samples, input string, verb string, operands ...string) error {
		start := time.Now()
		_, err := output(subject.bed.Inside, input, binary, append([]string{"list", verb, testbed.Device, "blocked"}, operands...)...)
		*times = append(*times, 1000*time.Since(start).Seconds())
		return err
	}
	var loads, adds, removes samples
	for range min(rounds, slowRounds) {
		if err := list(&loads, file.String(), "load", "-"); err != nil {
			return nil, err
		}
	}
	// This takes a while, in which the kernel frees the lists that were replaced.
	h, err := harnessWithTrie(hosts)
	if err != nil {
		return nil, err
	}
	defer h.Close()
	for range rounds {
		if err := errors.Join(list(&adds, "", "add", "2001:db8::1", "--for", "10m"), list(&removes, "", "remove", "2001:db8::1")); err != nil {
			return nil, err
		}
	}

	var results []result
	seldom := fate{"miss the list", func(r *reading, _ uint64) bool { return r.Unmatched.Packets > timedPackets*9/10 }}
	for _, w := range []workload{
		{name: "1,000,000 entries, every source listed", traffic: traffic{sources: listed}, fate: refused},
		{name: "1,000,000 entries, 16,777,216 sources", traffic: traffic{sources: 1 << 24}, fate: seldom},
	} {
		times, err := w.race(h, []contender{{doNothing, h.Nothing}, {lpmTrie, h.Lpm}, {thePolicer, subject.program}}, rounds, subject)
		if err != nil {
			return nil, err
		}
		results = append(results, compare(w.name, "ns", times, string(lpmTrie), target{AtMost: 1.2}))
	}
	return append(results, alone("1,000,000 entries: list load", "ms", loads, 5000),
		alone("1,000,000 entries: list add", "ms", adds, 50), alone("1,000,000 entries: list remove", "ms", removes, 50)), nil
}

// harnessWithTrie fills its trie in ascending order, as the policer does, since that
// decides which nodes lie together. A default route keeps a miss from counting as a fault.
func harnessWithTrie(hosts []netip.Addr) (*harness, error) {
	spec, err := loadBpf()
	if err != nil {
		return nil, err
	}
	keys := []bpfPrefix{{}}
	for _, host := range slices.SortedFunc(slices.Values(hosts), netip.Addr.Compare) {
		keys = append(keys, bpfPrefix{Bits: 32, Address: binary.NativeEndian.Uint32(host.AsSlice())})
	}
	spec.Maps[bpfMapLruBuckets].MaxEntries, spec.Maps[bpfMapLpmPrefixes].MaxEntries = 1, uint32(len(keys))
	h := &harness{}
	if err := spec.LoadAndAssign(&h.bpfObjects, nil); err != nil {
		return nil, err
	}
	if _, err := h.LpmPrefixes.BatchUpdate(keys, make([]uint32, len(keys)), nil); err != nil {
		h.Close()
		return nil, err
	}
	return h, nil
}
