package lists

import (
	"errors"
	"fmt"
	"net/netip"

	"github.com/cilium/ebpf"

	"github.com/xdp-policer/policer/policy"
)

// In layout 2, each list is an LPM trie in a slot of its own, and those of a trial follow from
// slot 16. The first word of a key parts a trie into branches, with the timed entries in the first.
// Those for IPv6 are one more than those for IPv4.
const (
	countBranch   = 0x40
	lastingBranch = 0x80
	branchBits    = 32
	// A value is the prefix length, under the time at which a timed entry ends.
	lengthMask = 0xff

	// A node, and a fork above it.
	trieEntryBytes = 96 + 64
)

type trieKey struct {
	Bits, Branch uint32
	Address      [16]byte
}

func (k *trieKey) prefix() netip.Prefix {
	if k.Branch&1 == 0 {
		return netip.PrefixFrom(netip.AddrFrom4([4]byte(k.Address[:])), int(k.Bits-branchBits))
	}
	return netip.PrefixFrom(netip.AddrFrom16(k.Address), int(k.Bits-branchBits))
}

func (s Slots) inTrie(slot int, use func(*ebpf.Map) error) error {
	var trie *ebpf.Map
	if err := s.Map.Lookup(uint32(slot), &trie); err != nil {
		return err
	}
	defer trie.Close()
	return use(trie)
}

func readTrie(trie *ebpf.Map, visit func(k trieKey, until uint64)) error {
	const batch = 1024
	var cursor ebpf.MapBatchCursor
	keys, values := make([]trieKey, batch), make([]uint64, batch)
	for more := true; more; {
		n, err := trie.BatchLookup(&cursor, keys, values, nil)
		if more = err == nil; !more && !errors.Is(err, ebpf.ErrKeyNotExist) {
			return fmt.Errorf("read a list: %w", err)
		}
		for i, k := range keys[:n] {
			if k.Branch < countBranch || k.Branch >= lastingBranch {
				visit(k, values[i]&^lengthMask)
			}
		}
	}
	return nil
}

func (s Slots) copyTries(at Place, declared []policy.List, now uint64) (set *Set, err error) {
	r, set := &recipe{now: now}, &Set{declared: declared}
	for list := range declared {
		err := s.inTrie(int(at/Held)*policy.MaxLists+list, func(trie *ebpf.Map) error {
			return readTrie(trie, func(k trieKey, until uint64) {
				if until == 0 || until > now {
					r.added[list] = append(r.added[list], Entry{k.prefix(), until})
				}
			})
		})
		if err != nil {
			return nil, err
		}
	}
	if len(declared) > 0 {
		set.entries, err = r.build()
	}
	return set, err
}

func (s Slots) footprintOfTries() (total uint64) {
	for slot := 0; s.Map != nil && slot < policy.MaxLists; slot++ {
		// Most slots are empty.
		_ = s.inTrie(slot, func(trie *ebpf.Map) error {
			var stored uint64
			err := trie.Lookup(trieKey{Bits: branchBits, Branch: countBranch}, &stored)
			total += stored * trieEntryBytes
			return err
		})
	}
	return total
}
