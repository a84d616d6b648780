package main

import (
	"cmp"
	"compress/gzip"
	"encoding/binary"
	"errors"
	"fmt"
	"io/fs"
	"log"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/cilium/ebpf"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

const listSection = "Lists"

func listExperiments(binary string, rounds int) []experiment {
	hosts := func(name string, count uint32, lifetime time.Duration, atMost float64) experiment {
		return experiment{listSection, name, func() ([]result, error) {
			return timeBothFamilies(name, listedHosts(0, count, lifetime, false), listedHosts(0, count, lifetime, true), nil, atMost, rounds)
		}}
	}
	return []experiment{
		{listSection, "memory", func() ([]result, error) { return weighLists(min(rounds, slowRounds)) }},
		hosts("120,000 hosts", 120_000, 0, 1.5),
		hosts("120,000 timed hosts", 120_000, time.Hour, 1.5),
		hosts("1,000,000 hosts", 1_000_000, 0, 2.5),
		{listSection, "a full routing table", func() ([]result, error) { return timeRoutes(rounds) }},
		{listSection, "four lists", func() ([]result, error) { return timeFourLists(rounds) }},
		{listSection, "one listed source", func() ([]result, error) { return timeOneListed(rounds) }},
		{listSection, "after a million changes", func() ([]result, error) { return timeAfterChanges(rounds) }},
		{listSection, "commands", func() ([]result, error) { return timeListCommands(binary, rounds) }},
	}
}

// listedHosts are the harness's sources from the first on.
func listedHosts(first, count uint32, lifetime time.Duration, ipv6 bool) []loader.ListEntry {
	entries := make([]loader.ListEntry, count)
	for n := range count {
		a := source(first + n)
		if ipv6 {
			whole := testbed.PeerIPv6.As16()
			copy(whole[4:], a.AsSlice())
			a = netip.AddrFrom16(whole)
		}
		entries[n] = loader.ListEntry{Prefix: netip.PrefixFrom(a, a.BitLen()), ExpiresIn: lifetime}
	}
	return entries
}

// newBlocking drops the sources in some lists, which are named l0 and so on, and limits each of the others.
func newBlocking(lists ...[]loader.ListEntry) (*policed, error) {
	return policedBy(func(bed *testbed.Bed) error {
		return errors.Join(applyText(bed, blockingPolicy(len(lists))), loadLists(bed, lists...))
	})
}

var limitOfEach = lastRule("per: src, rate: 1000pps, max-flows: 1048576")

func blockingPolicy(lists int) string {
	var declared, rules string
	for i := range lists {
		declared += fmt.Sprintf("{name: l%d},", i)
		rules += fmt.Sprintf("- {name: block%d, match: {src: '@l%[1]d'}, conform: drop}\n", i)
	}
	return "lists: [" + declared + "]\nrules:\n" + rules + limitOfEach
}

func loadLists(bed *testbed.Bed, lists ...[]loader.ListEntry) error {
	return bed.Inside.Do(func() (err error) {
		for i, entries := range lists {
			err = errors.Join(err, loader.LoadEntries(testbed.Device, fmt.Sprint("l", i), entries))
		}
		return err
	})
}

// entrant is a program with traffic of its own. Without program, it is a policer.
type entrant struct {
	name    string
	traffic traffic
	lists   [][]loader.ListEntry
	// inRule, in place of lists, is a policy whose first rule drops sources by itself.
	inRule string
	// change comes between filling the lists and the race.
	change  func() error
	program func(*harness) *ebpf.Program
}

var randomSources = traffic{sources: 1 << 24}

// raceLists has the entrants take turns. networks are the first 32 bits of IPv6 sources, unless nil.
func raceLists(rounds int, networks []uint32, field ...entrant) (map[string]samples, error) {
	h, err := newHarness(0)
	if err != nil {
		return nil, err
	}
	defer h.Close()
	if err := h.drawNetworksFrom(networks); err != nil {
		return nil, err
	}
	programs, subjects := make([]*ebpf.Program, len(field)), make([]*policed, len(field))
	for i, e := range field {
		if e.program != nil {
			programs[i] = e.program(h)
			continue
		}
		if e.inRule != "" {
			subjects[i], err = newPoliced(e.inRule)
		} else {
			subjects[i], err = newBlocking(e.lists...)
		}
		if err != nil {
			return nil, err
		}
		defer subjects[i].close()
		if programs[i] = subjects[i].program; e.change != nil {
			if err := subjects[i].bed.Inside.Do(e.change); err != nil {
				return nil, err
			}
		}
	}
	times := map[string]samples{}
	for range rounds {
		for i, e := range field {
			_, warmErr := h.time(programs[i], e.traffic, timedPackets/3)
			took, err := h.time(programs[i], e.traffic, timedPackets)
			if err = cmp.Or(warmErr, err); err != nil {
				return nil, err
			}
			times[e.name] = append(times[e.name], took)
		}
	}
	for i, e := range field {
		if subjects[i] != nil {
			err = errors.Join(err, subjects[i].check(meetsEachList(e), 0))
		}
	}
	return times, err
}

func meetsEachList(e entrant) fate {
	return fate{"be dropped by each list, or else conform", func(r *reading, _ uint64) bool {
		isIdle := func(c policy.RuleCounters) bool { return c.Dropped.Packets == 0 }
		return !slices.ContainsFunc(r.Rules[:len(e.lists)], isIdle) && isIdle(*r.last()) && r.Unmatched.Packets+r.Malformed.Packets == 0
	}}
}

func only(entries []loader.ListEntry) [][]loader.ListEntry { return [][]loader.ListEntry{entries} }

func timeBothFamilies(name string, ipv4, ipv6 []loader.ListEntry, networks []uint32, atMost float64, rounds int) ([]result, error) {
	const noList, inIPv4, inIPv6 = "no list", "IPv4", "IPv6"
	times, err := raceLists(rounds, networks, entrant{name: noList, traffic: randomSources},
		entrant{name: inIPv4, traffic: randomSources, lists: only(ipv4)},
		entrant{name: inIPv6, traffic: traffic{sources: randomSources.sources, ipv6: true}, lists: only(ipv6)})
	if err != nil {
		return nil, err
	}
	return []result{
		compare(name, "ns", map[string]samples{thePolicer: times[inIPv4], noList: times[noList]}, noList, target{AtMost: atMost}),
		compare(name+", in IPv6", "ns", map[string]samples{thePolicer: times[inIPv6], inIPv4: times[inIPv4]}, inIPv4, target{AtMost: 1.5}),
	}, nil
}

// timeRoutes takes its IPv6 sources from the /32s of the table's own prefixes, since nearly all other addresses are far from any.
func timeRoutes(rounds int) ([]result, error) {
	file, err := os.Open(filepath.Join(os.Getenv("POLICER_DATA"), "routes.txt.gz"))
	if errors.Is(err, fs.ErrNotExist) {
		log.Print("skipping the full routing table: POLICER_DATA names no folder with routes.txt.gz")
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := gzip.NewReader(file)
	if err != nil {
		return nil, err
	}
	var routes policy.List
	if err := routes.Read(file.Name(), text); err != nil {
		return nil, err
	}
	var (
		entries  []loader.ListEntry
		networks []uint32
	)
	for _, p := range routes.Entries {
		if entries = append(entries, loader.ListEntry{Prefix: p}); p.Addr().Is6() {
			networks = append(networks, binary.BigEndian.Uint32(p.Addr().AsSlice()))
		}
	}
	slices.Sort(networks)
	return timeBothFamilies("a full routing table", entries, entries, networks, 2.5, rounds)
}

func timeFourLists(rounds int) ([]result, error) {
	const each, oneList = 50_000, "one list of 200,000"
	all := listedHosts(0, 4*each, 0, false)
	times, err := raceLists(rounds, nil, entrant{name: oneList, traffic: randomSources, lists: only(all)},
		entrant{name: thePolicer, traffic: randomSources, lists: slices.Collect(slices.Chunk(all, each))})
	if err != nil {
		return nil, err
	}
	return []result{compare("four lists of 50,000", "ns", times, oneList, target{AtMost: 1.3})}, nil
}

func timeOneListed(rounds int) ([]result, error) {
	const hashLookup = "hash lookup"
	var fillErr error
	listed := listedHosts(0, 120_000, 0, false)
	times, err := raceLists(rounds, nil,
		entrant{name: string(doNothing), program: func(h *harness) *ebpf.Program { return h.Nothing }},
		entrant{name: hashLookup, program: func(h *harness) *ebpf.Program { fillErr = h.fillHash(); return h.Hash }},
		entrant{name: "written in the rule", inRule: fmt.Sprintf("rules:\n- {name: block, match: {src: %v}, conform: drop}\n%s", source(0), limitOfEach)},
		entrant{name: thePolicer, lists: only(listed)})
	if err = cmp.Or(fillErr, err); err != nil {
		return nil, err
	}
	return []result{compare("one listed source of 120,000, dropped", "ns", times, hashLookup, target{AtMost: 1.15})}, nil
}

// timeAfterChanges replaces the oldest entries, batch by batch.
func timeAfterChanges(rounds int) ([]result, error) {
	const size, batch, changes, fresh = 120_000, 20_000, 1_000_000, "freshly loaded"
	churn := func() (err error) {
		for first := uint32(0); first < changes && err == nil; first += batch {
			var oldest []netip.Prefix
			for _, e := range listedHosts(first, batch, 0, false) {
				oldest = append(oldest, e.Prefix)
			}
			_, err = loader.RemoveFromList(testbed.Device, "l0", oldest)
			err = errors.Join(err, loader.AddEntries(testbed.Device, "l0", listedHosts(first+size, batch, 0, false), false))
		}
		return err
	}
	times, err := raceLists(rounds, nil, entrant{name: fresh, traffic: randomSources, lists: only(listedHosts(changes, size, 0, false))},
		entrant{name: thePolicer, traffic: randomSources, lists: only(listedHosts(0, size, 0, false)), change: churn})
	if err != nil {
		return nil, err
	}
	return []result{compare("120,000 hosts, after a million adds and removes", "ns", times, fresh, target{AtMost: 1.1})}, nil
}

func weighLists(rounds int) ([]result, error) {
	const count = 1_000_000
	entries, perEntry := listedHosts(0, count, 0, false), samples{}
	var emptyList float64
	for range rounds {
		without, withoutErr := newBlocking()
		if withoutErr != nil {
			return nil, withoutErr
		}
		before, beforeErr := read(without.bed.Inside, testbed.Device)
		applyErr := applyText(without.bed, blockingPolicy(1))
		after, afterErr := read(without.bed.Inside, testbed.Device)
		bytes, err := weigh(func() error { return loadLists(without.bed, entries) })
		err = errors.Join(beforeErr, applyErr, afterErr, err, detach(without.bed))
		if without.close(); err != nil {
			return nil, err
		}
		perEntry, emptyList = append(perEntry, bytes/count), float64(after.memory-before.memory)/1024
	}
	return []result{
		alone("an IPv4 entry, of 1,000,000", "bytes", perEntry, 48),
		alone("an empty list and its rule, as status says", "KiB", samples{emptyList}, 64),
	}, nil
}

func timeListCommands(binary string, rounds int) ([]result, error) {
	const million, withoutList = 1_000_000, "without the list"
	subject, err := newBlocking(nil, nil)
	if err != nil {
		return nil, err
	}
	defer subject.close()
	plain, err := newBlocking()
	if err != nil {
		return nil, err
	}
	defer plain.close()
	var file strings.Builder
	for n := range uint32(million) {
		file.WriteString(source(n).String() + "\n")
	}
	run := func(times *samples, on *policed, input, line string) {
		start := time.Now()
		_, failure := output(on.bed.Inside, input, binary, strings.Fields(strings.Replace(line, "DEV", testbed.Device, 1))...)
		*times, err = append(*times, 1000*time.Since(start).Seconds()), cmp.Or(err, failure)
	}
	status := func(work string, t target) result {
		var with, without samples
		for range 5 * rounds {
			run(&with, subject, "", "status DEV")
			run(&without, plain, "", "status DEV")
		}
		return compare(work, "ms", map[string]samples{thePolicer: with, withoutList: without}, withoutList, t)
	}
	edits := func(size string) []result {
		var adds, removes samples
		for n := range rounds {
			run(&adds, subject, "", fmt.Sprintf("list add DEV l0 2001:db8::%x --for 10m", n))
			run(&removes, subject, "", fmt.Sprintf("list remove DEV l0 2001:db8::%x", n))
		}
		return []result{alone(size+" entries: list add", "ms", adds, 50), alone(size+" entries: list remove", "ms", removes, 50)}
	}
	var timedLoads, loads samples
	run(&timedLoads, subject, file.String(), "list load DEV l0 - --for 1h")
	timedStatus := status("1,000,000 timed entries: status", target{AtMost: 1.1})
	for range min(rounds, slowRounds) {
		run(&loads, subject, file.String(), "list load DEV l0 -")
	}
	results := []result{alone("1,000,000 entries: list load", "ms", loads, 3000), status("1,000,000 entries: status", target{AtMost: 1.1}), timedStatus}
	results = append(results, edits("1,000,000")...)
	rest := listedHosts(million, policy.ListRoom-million-1, 0, false)
	err = cmp.Or(err, subject.bed.Inside.Do(func() error { return loader.LoadEntries(testbed.Device, "l1", rest) }))
	results = append(results, edits("4,000,000")...)
	if err != nil {
		return nil, err
	}
	return results, nil
}
