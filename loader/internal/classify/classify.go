// Package classify compiles rules into the flat table that the XDP program
// walks to find a packet's first matching rule.
//
// A packet is these 64-bit fields:
//
//	0, 1  source address, high and low half (IPv4: the low 32 bits of high)
//	2, 3  destination address, likewise
//	4     kind: class*1024 + fragment*256 + protocol
//	5, 6  source and destination port
//	7     detail: the TCP flag byte, or the ICMP type
//	8     DSCP
//	9     VLAN id, or 4096 if untagged
//	10    frame length
//	12,13 source and destination MAC address, or 2^48 without an Ethernet header
//	14,15 TTL, and the length of the IP packet
//	16    second detail: the TCP window, or the ICMP code
//	17    the type of a DNS question, or 65536 without one
//	18,19 the firewall mark, and the length of the payload
//	20    the index of the device
//	64-95 the payload's first bytes
//	96-127 the name of the DNS question
//
// A node on field 254 or 255 has a bit in its base for each of some lists. It leads to its one
// cell if the source or the destination address is in any of them, and else outside.
//
// The classes are IPv4, IPv6, not IP and neighbour discovery; fragment is 0 for
// none, 1 for the first and 2 for a later one. A field up to 15 that a packet
// lacks is 0. A later one may be anything, since the kind rules out each term that tests it.
//
// The table is little-endian. An entry is a u32: with bit 31 set, a leaf that
// holds a rule's index (all ones for no rule), else the byte offset of a node
//
//	{u64 base; u64 span; u8 field; u8 shift; u8 skip; u8 zero; u32 outside; u32 cells[]}
//
// One step through a node is
//
//	d = packet[field]<<skip - base
//	entry = d > span ? outside : cells[d >> shift]
//
// The table begins with a list of trees {u32 root; u32 first}, where first is
// the leaf of the tree's lowest rule. The list ascends by first and ends with
// all ones. A packet's rule is the lowest leaf that it reaches in any tree, so
// a walk ends at the first tree that cannot better it.
package classify

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/policy"
)

// Table is a compiled list of rules.
type Table struct {
	// Data is the list of trees, their nodes, and 32 bytes of padding.
	Data []byte
	// Kinds is, for each kind, the entry that the first tree's nodes on that field lead to.
	Kinds [packets.Kinds]uint32
	// Trees is the length of the list of trees.
	Trees int
	// Depth is the most nodes that one packet can visit, all trees together.
	Depth int
}

const (
	largestTable = 512 << 20
	padding      = 32
	treeSize     = 8
)

// FirstListField asks the lists about the source address, and the next about the destination.
const FirstListField = 254

var le = binary.LittleEndian

// Compile builds the table for a valid policy's rules and lists. The same rules give the same bytes.
func Compile(rules []policy.Rule, lists ...policy.List) (*Table, error) {
	return compile(rules, lists, defaultSlack, largestTable)
}

func compile(rules []policy.Rule, lists []policy.List, slack, largest int) (*Table, error) {
	f := forest{largest: largest}
	f.plant(termsOf(rules, lists), slack)
	if f.size() > largest {
		return nil, fmt.Errorf("the rules need a lookup table above the limit of %d MiB: "+
			"use fewer rules, or shorter lists of addresses and ports in them", largest>>20)
	}
	return f.table(), nil
}

// table puts the list of trees in front of the nodes.
func (f *forest) table() *Table {
	t := &Table{Data: make([]byte, f.size()), Trees: len(f.trees)}
	start := treeSize * (len(f.trees) + 1)
	nodes := t.Data[start:][:copy(t.Data[start:], f.nodes)]

	depths := make([]uint32, len(nodes)/nodeAlign)
	relocate := func(to []byte, e entry) (depth uint32) {
		if e&leafBit == 0 {
			depth = depths[e/nodeAlign]
			e += entry(start)
		}
		le.PutUint32(to, uint32(e))
		return depth
	}
	// A node comes after all that it points to, so one pass finds every depth.
	for at := 0; at < len(nodes); {
		entries, size := readNode(nodes[at:])
		var below uint32
		for ; len(entries) > 0; entries = entries[entrySize:] {
			below = max(below, relocate(entries, entry(le.Uint32(entries))))
		}
		depths[at/nodeAlign] = below + 1
		at += size
	}

	slices.SortStableFunc(f.trees, func(a, b tree) int { return cmp.Compare(a.first, b.first) })
	for i, tr := range append(f.trees, tree{noRule, noRule}) {
		t.Depth += int(relocate(t.Data[i*treeSize:], tr.root))
		le.PutUint32(t.Data[i*treeSize+entrySize:], uint32(tr.first))
	}
	for k := range t.Kinds {
		t.Kinds[k] = t.follow(le.Uint32(t.Data), packets.Kind.Slot(), uint64(k))
	}
	return t
}

// follow walks from an entry for as long as the nodes read one field.
func (t *Table) follow(e uint32, field uint8, value uint64) uint32 {
	for entry(e)&leafBit == 0 && t.Data[e+fieldAt] == field {
		n, at := t.Data[e:], uint64(outsideAt)
		if d := value - le.Uint64(n); d <= le.Uint64(n[spanAt:]) {
			at += entrySize * (1 + d>>n[shiftAt])
		}
		e = le.Uint32(n[at:])
	}
	return e
}
