// Package lists keeps the entries of a policy's lists in the kernel.
//
// A list is one LPM trie, so that one map update replaces it whole. The first word of
// a key parts the trie into branches: for each family, the lasting entries and the timed
// ones, and the notes that writers leave for each other. Writers hold the hook's lock.
package lists

import (
	"cmp"
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/policy"
)

// EntryBytes is the most kernel memory that an entry takes: its node, and a fork above it.
const EntryBytes = 96 + 64

// The branches, in the order in which the kernel lists them. IPv6 is one more than IPv4.
const (
	timed       = uint32(abi.CListConstantLIST_TIMED)
	notes       = 0x40
	lasting     = uint32(abi.CListConstantLIST_LASTING)
	pastLasting = lasting + 2

	branchBits = uint32(abi.CListConstantLIST_BRANCH_BITS)
	lengthMask = uint64(abi.CListConstantLIST_LENGTH_MASK)
)

// The notes: how many entries are stored, and the three words of the key at which the sweep stopped.
const (
	storedNote = notes + iota
	cursorNote
)

type key abi.CListKey

func keyOf(branch uint32, p netip.Prefix) key {
	k := key{Bits: branchBits + uint32(p.Bits()), Branch: branch}
	if p.Addr().Is6() {
		k.Branch, k.Address = branch+1, p.Addr().As16()
	} else {
		*(*[4]byte)(k.Address[:]) = p.Addr().As4()
	}
	return k
}

func (k *key) prefix() netip.Prefix {
	if k.Branch&1 == 0 {
		return netip.PrefixFrom(netip.AddrFrom4([4]byte(k.Address[:])), int(k.Bits-branchBits))
	}
	return netip.PrefixFrom(netip.AddrFrom16(k.Address), int(k.Bits-branchBits))
}

// Entry is a prefix in a list.
type Entry struct {
	Prefix netip.Prefix
	// Until is when it ends, on the program's clock, or 0 for an entry that lasts.
	Until uint64
}

func (e Entry) stored() (key, uint64) {
	if e.Until == 0 {
		return keyOf(lasting, e.Prefix), uint64(e.Prefix.Bits())
	}
	return keyOf(timed, e.Prefix), (e.Until+lengthMask)&^lengthMask | uint64(e.Prefix.Bits())
}

func hasEnded(value, now uint64) bool { return value&^lengthMask <= now }

// Trie is one list.
type Trie struct{ *ebpf.Map }

// A trie takes memory only for what it holds.
func trieSpec() *ebpf.MapSpec {
	return &ebpf.MapSpec{
		Name: "policer_list", Type: ebpf.LPMTrie, Flags: unix.BPF_F_NO_PREALLOC,
		KeySize: uint32(binary.Size(key{})), ValueSize: 8, MaxEntries: 2 * policy.ListRoom,
	}
}

func newTrie(entries []Entry) (Trie, error) {
	m, err := ebpf.NewMap(trieSpec())
	if err != nil {
		return Trie{}, err
	}
	count := len(entries)
	keys, values := make([]key, count+1), make([]uint64, count+1)
	for i, e := range entries {
		keys[i], values[i] = e.stored()
	}
	keys[count], values[count] = noteKey(storedNote), uint64(count)
	if _, err := m.BatchUpdate(keys, values, nil); err != nil {
		m.Close()
		return Trie{}, fmt.Errorf("fill a list: %w", err)
	}
	return Trie{m}, nil
}

func noteKey(note uint32) key { return key{Bits: branchBits, Branch: note} }

// longest returns the value of the longest entry that covers a key, in its branch.
func (t Trie) longest(k key) (value uint64, found bool, err error) {
	if err = t.Lookup(&k, &value); errors.Is(err, ebpf.ErrKeyNotExist) {
		return 0, false, nil
	}
	return value, err == nil, err
}

func (t Trie) has(k key) (bool, error) {
	value, found, err := t.longest(k)
	return found && value&lengthMask == uint64(k.Bits-branchBits), err
}

// Stored returns the number of entries that take room, including those that have ended.
func (t Trie) Stored() (int, error) {
	n, _, err := t.longest(noteKey(storedNote))
	return int(n), err
}

// Covering returns a live entry that holds all of a prefix, if there is one. A lasting one comes first.
func (t Trie) Covering(p netip.Prefix, now uint64) (Entry, bool, error) {
	for _, branch := range [...]uint32{lasting, timed} {
		for within := p; within.IsValid(); {
			value, found, err := t.longest(keyOf(branch, within))
			if err != nil {
				return Entry{}, false, err
			}
			if !found {
				break
			}
			if within = netip.PrefixFrom(p.Addr(), int(value&lengthMask)); branch == lasting || !hasEnded(value, now) {
				return Entry{within.Masked(), value &^ lengthMask}, true, nil
			}
			within = netip.PrefixFrom(p.Addr(), within.Bits()-1)
		}
	}
	return Entry{}, false, nil
}

// read returns the entries before a branch, by prefix. A lasting entry comes before a timed one.
func (t Trie) read(end uint32) ([]Entry, error) {
	const batch = 1024
	var (
		entries []Entry
		cursor  ebpf.MapBatchCursor
	)
	keys, values := make([]key, batch), make([]uint64, batch)
	for more := true; more; {
		n, err := t.BatchLookup(&cursor, keys, values, nil)
		if more = err == nil; !more && !errors.Is(err, ebpf.ErrKeyNotExist) {
			return nil, fmt.Errorf("read a list: %w", err)
		}
		for i, k := range keys[:n] {
			if k.Branch >= end {
				more = false
			} else if k.Branch < notes || k.Branch >= lasting {
				entries = append(entries, Entry{k.prefix(), values[i] &^ lengthMask})
			}
		}
	}
	// The kernel starts again if the key in hand is deleted, so an entry can come twice.
	slices.SortFunc(entries, func(a, b Entry) int { return cmp.Or(a.Prefix.Compare(b.Prefix), cmp.Compare(a.Until, b.Until)) })
	return slices.Compact(entries), nil
}

// Live returns each prefix that is in the list, once, in order.
func (t Trie) Live(now uint64) ([]Entry, error) {
	entries, err := t.read(pastLasting)
	entries = slices.DeleteFunc(entries, func(e Entry) bool { return e.Until != 0 && e.Until <= now })
	return slices.CompactFunc(entries, func(a, b Entry) bool { return a.Prefix == b.Prefix }), err
}

// Count returns how many prefixes Live would, and how many of them are timed. It reads only those.
func (t Trie) Count(now uint64) (live, liveTimed int, err error) {
	stored, err := t.Stored()
	if err != nil {
		return 0, 0, err
	}
	entries, err := t.read(notes)
	if err != nil {
		return 0, 0, err
	}
	for _, e := range entries {
		if e.Until <= now {
			continue
		}
		lasts, err := t.has(keyOf(lasting, e.Prefix))
		if err != nil {
			return 0, 0, err
		}
		if !lasts {
			liveTimed++
		}
	}
	return max(stored-len(entries), 0) + liveTimed, liveTimed, nil
}
