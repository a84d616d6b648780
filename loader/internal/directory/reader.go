package directory

import (
	"io"
	"slices"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/record"
)

// Reader looks entries up in an area. After a failure it finds nothing.
type Reader struct {
	area    *io.SectionReader
	footer  footer
	Entries int
	Err     error
}

// NewReader reads only the area's last bytes.
func NewReader(area *io.SectionReader) *Reader {
	r := &Reader{area: area}
	r.read(abi.BytesOf(&r.footer), area.Size()-int64(Size(0)))
	r.Entries = int(r.footer.entries)
	return r
}

func (r *Reader) read(into []byte, start int64) []byte {
	if r.Err == nil && len(into) > 0 {
		_, r.Err = r.area.ReadAt(into, start)
	}
	return into
}

// row also reads the footer, which starts as a row does.
func (r *Reader) row(entry int) (found row) {
	r.read(abi.BytesOf(&found), r.area.Size()-int64(Size(r.Entries-entry)))
	return found
}

func (r *Reader) text(start, end uint32) []byte {
	return r.read(make([]byte, max(start, end)-start), int64(start))
}

func (r *Reader) line(entry int) []byte {
	return r.text(r.row(entry).lineStart, r.row(entry+1).lineStart)
}

// Under lists, in order, the entry with a name and all that are under it, or none.
func (r *Reader) Under(name string) (entries []int) {
	if r.Entries == 0 {
		return nil
	}
	for next := int(r.row(hash(name, r.Entries)).firstOfHash); next > 0; next = int(r.row(next - 1).nextOfHash) {
		if r.Name(next-1) == name {
			entries = append(entries, next-1)
		}
	}
	for i := 0; i < len(entries); i++ {
		for next := int(r.row(entries[i]).firstChild); next > 0; next = int(r.row(next - 1).nextSibling) {
			entries = append(entries, next-1)
		}
	}
	slices.Sort(entries)
	return entries
}

// Excerpt is the text of a record that has the settings, and only these entries.
func (r *Reader) Excerpt(entries []int) []byte {
	text := r.text(0, r.row(0).lineStart)
	for _, entry := range entries {
		text = append(text, r.line(entry)...)
	}
	return append(text, r.text(r.footer.linesEnd, r.footer.settingsEnd)...)
}

// Name is that of an entry, or empty if there is none.
func (r *Reader) Name(entry int) string {
	if entry >= r.Entries {
		return ""
	}
	if line := r.line(entry); r.Err == nil {
		return record.NameIn(line)
	}
	return ""
}
