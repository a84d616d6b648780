// Package directory indexes a stored record's text, so that a few of its rules and
// groups can be read without touching the rest. The text and the directory share an
// area: the text starts it, and the directory ends it.
package directory

import (
	"bytes"
	"hash/crc32"
	"slices"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/record"
)

// Each entry, which is a rule or a group, has a row. A link is an entry's index plus one, or 0.
// Row n starts the chain of the names whose hash is n.
type row struct{ lineStart, firstOfHash, nextOfHash, firstChild, nextSibling uint32 }

// A footer follows the rows. settingsEnd leaves out the record that a trial goes back to.
type footer struct{ linesEnd, settingsEnd, entries, _, _ uint32 }

// Size is the bytes that the directory of so many entries takes.
func Size(entries int) int { return (entries + 1) * abi.SizeOf[row]() }

func hash(name string, entries int) int {
	return int(crc32.ChecksumIEEE([]byte(name)) % uint32(entries))
}

// Write fills the end of a zeroed area with the directory of a record, and of its text.
func Write(area, text []byte, of *record.Record) {
	entries, groups := record.Entries(of.Policy), map[string]int{}
	for i, group := range of.Policy.Groups {
		groups[group.Name] = len(of.Policy.Rules) + i
	}
	rows, offset := abi.Overlay[row](area[len(area)-Size(len(entries)):], len(entries)), uint32(len(record.Head(text)))
	endOfLine := func() uint32 { return offset + uint32(bytes.IndexByte(text[offset:], '\n')+1) }
	for i, entry := range entries {
		r, link, chain := &rows[i], uint32(i+1), &rows[hash(entry.Name, len(entries))]
		r.lineStart, offset = offset, endOfLine()
		r.nextOfHash, chain.firstOfHash = chain.firstOfHash, link
		if parent := &rows[groups[entry.Parent]]; entry.Parent != "" {
			r.nextSibling, parent.firstChild = parent.firstChild, link
		}
	}
	copy(area[len(area)-Size(0):], abi.BytesOf(&footer{linesEnd: offset, settingsEnd: endOfLine(), entries: uint32(len(entries))}))
}

// ReplaceLine gives an entry another line, with the same name and parent, if the area has room.
func ReplaceLine(area []byte, entry int, line []byte) bool {
	end := &abi.Overlay[footer](area[len(area)-Size(0):], 1)[0]
	room := len(area) - Size(int(end.entries))
	rows := abi.Overlay[row](area[room:], int(end.entries)+1)[entry:]
	growth := rows[0].lineStart + uint32(len(line)) - rows[1].lineStart
	if int(end.settingsEnd+growth) >= room {
		return false
	}
	rest := slices.Clone(area[rows[1].lineStart:end.settingsEnd])
	clear(area[rows[0].lineStart:end.settingsEnd])
	copy(area[rows[0].lineStart:], slices.Concat(line, rest))
	for i := range rows[1:] {
		rows[1+i].lineStart += growth
	}
	end.settingsEnd += growth
	return true
}
