package classify

import (
	"bytes"
	"hash/maphash"
	"math/bits"
	"slices"
)

// entry is a leaf, or the offset of a node.
type entry uint32

const (
	leafBit entry = 1 << 31
	noRule  entry = 1<<32 - 1

	entrySize = 4
	nodeAlign = 8
	// Offsets within a node.
	spanAt, fieldAt, shiftAt, outsideAt = 8, 16, 17, 20
)

// Cells that a node may take for each piece.
const (
	// A table that settles every piece saves a node of 8 cells' size for each.
	finalCells = 8
	// A table with more levels below it takes from least to most, as room allows.
	leastCells, mostCells = 2, 32
	smallestTable         = 16
)

// piece says that values from here up to the next piece lead to an entry.
type piece struct {
	from uint64
	to   entry
}

// extend appends a piece, which replaces one that starts at the same value and
// joins one that leads to the same entry.
func extend(pieces []piece, p piece) []piece {
	if n := len(pieces); n > 0 && pieces[n-1].from == p.from {
		pieces = pieces[:n-1]
	}
	if n := len(pieces); n > 0 && pieces[n-1].to == p.to {
		return pieces
	}
	return append(pieces, p)
}

// node is a node without its cells.
type node struct {
	base, span   uint64
	field, shift uint8
	outside      entry
}

// readNode returns a node's entries (outside, then the cells) and its size.
func readNode(data []byte) (entries []byte, size int) {
	cells := int(le.Uint64(data[spanAt:])>>data[shiftAt]) + 1
	end := outsideAt + (1+cells)*entrySize
	return data[outsideAt:end], (end + nodeAlign - 1) &^ (nodeAlign - 1)
}

// nodeWriter turns functions of one field into nodes, and stores equal nodes once.
type nodeWriter struct {
	data  []byte
	known map[uint64]entry
	seed  maphash.Seed
	// cells is a stack of the tables under construction.
	cells []entry
	// skip is that of the nodes under construction.
	skip uint8
}

// lookup returns an entry that tells the pieces apart, for a field known to lie
// from low to high. It may spend spare cells to save a step.
func (w *nodeWriter) lookup(field uint8, pieces []piece, low, high uint64, spare int) entry {
	if len(pieces) == 1 {
		return pieces[0].to
	}
	n, inside := enclose(pieces, low, high)
	n.field = field
	if n.span>>n.shift < uint64(max(spare, finalCells*len(pieces))) {
		return w.table(n, inside, 0)
	}
	if rest := withoutSecond(pieces); rest != nil {
		// Two range tests in a row are no deeper than a trie, and smaller.
		outside := w.lookup(field, rest, low, high, 0)
		n, inside = enclose([]piece{{low, outside}, pieces[1], {pieces[2].from, outside}}, low, high)
		n.field = field
		return w.table(n, inside, 0)
	}
	cells := max(smallestTable, leastCells*len(pieces), min(spare, mostCells*len(pieces)))
	n.shift = uint8(bits.Len64(n.span / uint64(cells)))
	// Aligned cells end where prefixes do.
	if lead := n.base & (1<<n.shift - 1); lead > 0 {
		n.base, n.span = n.base-lead, n.span+lead
		inside = pieces
	}
	return w.table(n, inside, spare/len(pieces))
}

// enclose returns the narrowest node that leaves one entry outside, with the
// widest cells that each lie within one piece, and the pieces inside it.
func enclose(pieces []piece, low, high uint64) (n node, inside []piece) {
	last := len(pieces) - 1
	from, to := pieces[1].from, pieces[last].from-1
	switch {
	case pieces[0].to == pieces[last].to:
		n, inside = node{base: from, span: to - from, outside: pieces[0].to}, pieces[1:last]
	case to-low < high-from:
		n, inside = node{base: low, span: to - low, outside: pieces[last].to}, pieces[:last]
	default:
		n, inside = node{base: from, span: high - from, outside: pieces[0].to}, pieces[1:]
	}
	offsets := uint64(1) << 63
	for _, p := range inside[1:] {
		offsets |= p.from - n.base
	}
	n.shift = uint8(bits.TrailingZeros64(offsets))
	return n, inside
}

// withoutSecond returns all but the second piece, if one range test tells them apart.
func withoutSecond(pieces []piece) []piece {
	if len(pieces) < 3 || len(pieces) > 5 {
		return nil
	}
	rest := []piece{pieces[0]}
	for _, p := range pieces[2:] {
		rest = extend(rest, p)
	}
	if len(rest) < 3 || len(rest) == 3 && rest[0].to == rest[2].to {
		return rest
	}
	return nil
}

// table fills a node's cells, with further nodes for those that hold several pieces.
func (w *nodeWriter) table(n node, pieces []piece, sparePerPiece int) entry {
	start := len(w.cells)
	for i := range n.span>>n.shift + 1 {
		low := n.base + i<<n.shift
		high := n.base + min(i<<n.shift|(1<<n.shift-1), n.span)
		for len(pieces) > 1 && pieces[1].from <= low {
			pieces = pieces[1:]
		}
		count := 1
		for count < len(pieces) && pieces[count].from <= high {
			count++
		}
		cell := pieces[0].to
		if count > 1 {
			cell = w.lookup(n.field, pieces[:count], low, high, sparePerPiece*count)
		}
		w.cells = append(w.cells, cell)
	}
	e := w.store(n, w.cells[start:])
	w.cells = w.cells[:start]
	return e
}

func (w *nodeWriter) store(n node, cells []entry) entry {
	at := len(w.data)
	if need := outsideAt + (2+len(cells))*entrySize; cap(w.data)-at < need {
		w.data = slices.Grow(w.data, max(need, at/2))
	}
	data := le.AppendUint64(le.AppendUint64(w.data, n.base), n.span)
	data = le.AppendUint32(append(data, n.field, n.shift, w.skip, 0), uint32(n.outside))
	for _, cell := range cells {
		data = le.AppendUint32(data, uint32(cell))
	}
	if len(data)%nodeAlign != 0 {
		data = le.AppendUint32(data, 0)
	}
	hash := maphash.Bytes(w.seed, data[at:])
	if twin, ok := w.known[hash]; ok && bytes.HasPrefix(data[twin:], data[at:]) {
		return twin
	}
	w.data, w.known[hash] = data, entry(at)
	return entry(at)
}
