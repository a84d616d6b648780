package directory

import (
	"io"
	"slices"
)

// Reader looks entries up in an area. After a failure it finds nothing.
type Reader struct {
	area    *io.SectionReader
	Entries int
	Err     error
}

// NewReader reads only the area's last bytes.
func NewReader(area *io.SectionReader) *Reader {
	r := &Reader{area: area}
	r.Entries = r.row(0).get(0, entryCount)
	return r
}

func (r *Reader) append(to []byte, start, end int) []byte {
	known := len(to)
	if to = append(to, make([]byte, max(0, end-start))...); r.Err == nil && end > start {
		_, r.Err = r.area.ReadAt(to[known:], int64(start))
	}
	return to
}

func (r *Reader) row(entry int) rows {
	start := int(r.area.Size()) - Size(r.Entries-entry)
	return r.append(nil, start, start+rowBytes)
}

func (r *Reader) word(entry, word int) int { return r.row(entry).get(0, word) }

func (r *Reader) appendLine(text []byte, entry int) []byte {
	return r.append(text, r.word(entry, lineStart), r.word(entry+1, lineStart))
}

// Under lists, in order, the entry with a name and all that are under it, or none.
func (r *Reader) Under(name string) (entries []int) {
	if r.Entries == 0 {
		return nil
	}
	for next := r.word(hash([]byte(name), r.Entries), firstOfHash); next > 0; next = r.word(next-1, nextOfHash) {
		if r.Name(next-1) == name {
			entries = append(entries, next-1)
		}
	}
	for i := 0; i < len(entries); i++ {
		for next := r.word(entries[i], firstChild); next > 0; next = r.word(next-1, nextSibling) {
			entries = append(entries, next-1)
		}
	}
	slices.Sort(entries)
	return entries
}

// Excerpt is the text of a record that has the settings, and only these entries.
func (r *Reader) Excerpt(entries []int) []byte {
	text := r.append(nil, 0, r.word(0, lineStart))
	for _, entry := range entries {
		text = r.appendLine(text, entry)
	}
	return r.append(text, r.word(r.Entries, lineStart), r.word(r.Entries, settingsEnd))
}

// Name is that of an entry, or empty if there is none.
func (r *Reader) Name(entry int) string {
	if entry >= r.Entries {
		return ""
	}
	name, _ := words(r.appendLine(nil, entry))
	return string(name)
}
