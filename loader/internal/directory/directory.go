// Package directory indexes a stored record's text, so that a few of its rules and
// groups can be read without touching the rest. The text and the directory share an
// area: the text starts it, and the directory ends it.
package directory

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
)

// Each entry, which is a rule or a group, has a row of words. Those that refer to an
// entry hold its index plus one, or 0.
const (
	lineStart = iota
	// Row n starts the chain of the names whose hash is n.
	firstOfHash
	nextOfHash
	firstChild
	nextSibling
	rowWords
)

// One more row follows, whose lineStart is the end of the last entry's line.
const (
	// settingsEnd leaves out the record that a trial goes back to.
	settingsEnd = 1 + iota
	entryCount
)

const wordBytes, rowBytes = 4, 4 * rowWords

// Size is the bytes that the directory of so many entries takes.
func Size(entries int) int { return (entries + 1) * rowBytes }

func hash(name []byte, entries int) int { return int(crc32.ChecksumIEEE(name) % uint32(entries)) }

// words takes an entry's line apart. Name is nil for any other line.
func words(line []byte) (name, parent []byte) {
	next := func() (word []byte) {
		word, line, _ = bytes.Cut(line, []byte{'\t'})
		return bytes.TrimSuffix(word, []byte{'\n'})
	}
	if kind := next(); string(kind) != "rule" && string(kind) != "group" {
		return nil, nil
	}
	for name = next(); len(line) > 0; {
		if key, value := next(), next(); string(key) == "parent" {
			return name, value
		}
	}
	return name, nil
}

type rows []byte

func (r rows) get(row, word int) int {
	return int(binary.LittleEndian.Uint32(r[row*rowBytes+word*wordBytes:]))
}

func (r rows) set(row, word, value int) {
	binary.LittleEndian.PutUint32(r[row*rowBytes+word*wordBytes:], uint32(value))
}

// push puts an entry at the front of a chain.
func (r rows) push(entry, headRow, head, next int) {
	r.set(entry, next, r.get(headRow, head))
	r.set(headRow, head, entry+1)
}

// Write fills the end of a zeroed area with the directory of a text, whose entries' lines are together.
func Write(area, text []byte, entries int) {
	r := rows(area[len(area)-Size(entries):])
	groups := map[string]int{}
	entry, offset := 0, 0
	for line := range bytes.Lines(text) {
		if entry < entries {
			if name, _ := words(line); name != nil {
				r.set(entry, lineStart, offset)
				r.set(entry+1, lineStart, offset+len(line))
				r.push(entry, hash(name, entries), firstOfHash, nextOfHash)
				if line[0] == 'g' {
					groups[string(name)] = entry
				}
				entry++
			}
		}
		if offset += len(line); bytes.HasPrefix(line, []byte("trial\t")) {
			break
		}
	}
	r.set(entries, settingsEnd, offset)
	r.set(entries, entryCount, entries)
	for entry := 0; entry < entries && len(groups) > 0; entry++ {
		if _, parent := words(text[r.get(entry, lineStart):r.get(entry+1, lineStart)]); parent != nil {
			r.push(entry, groups[string(parent)], firstChild, nextSibling)
		}
	}
}
