package directory

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"github.com/xdp-policer/policer/loader/internal/record"
)

// countingReader counts the bytes that are read.
type countingReader struct {
	io.ReaderAt
	bytes int
}

func (c *countingReader) ReadAt(p []byte, offset int64) (int, error) {
	c.bytes += len(p)
	return c.ReaderAt.ReadAt(p, offset)
}

func indexed(text string, entries int) (*Reader, *countingReader) {
	area := append([]byte(text), make([]byte, 7+Size(entries))...)
	parsed, _ := record.Parse(text)
	Write(area, []byte(text), parsed)
	counted := &countingReader{ReaderAt: bytes.NewReader(area)}
	return NewReader(io.NewSectionReader(counted, 0, int64(len(area)))), counted
}

func TestExcerpts(t *testing.T) {
	const head, tail = "max-flows\t9\n", "trial\t5\n"
	lines := []string{
		"rule\ta\tdescription\tparent\tparent\tlow\n", "rule\tb\n", "rule\tc\tparent\ttop\trate\t1pps\n",
		"group\ttop\n", "group\tlow\tparent\ttop\n",
	}
	r, _ := indexed(head+strings.Join(lines, "")+tail+head+"rule\tformer\n", len(lines))
	for name, want := range map[string][]int{"a": {0}, "b": {1}, "low": {0, 4}, "top": {0, 2, 3, 4}, "former": nil, "parent": nil} {
		var wanted strings.Builder
		for _, i := range want {
			wanted.WriteString(lines[i])
		}
		if got := r.Under(name); !slices.Equal(got, want) || string(r.Excerpt(got)) != head+wanted.String()+tail || r.Err != nil {
			t.Errorf("%s: got %v, %q, %v; want %v", name, got, r.Excerpt(got), r.Err, want)
		}
	}
	if r, _ = indexed(head+tail+head+"rule\tformer\n", 0); r.Under("former") != nil || string(r.Excerpt(nil)) != head+tail {
		t.Errorf("an empty policy: got %q, %v", r.Excerpt(nil), r.Err)
	}
}

func TestALookupReadsLittleOfALargePolicy(t *testing.T) {
	const rules = 20_000
	var text strings.Builder
	for i := range rules {
		fmt.Fprintf(&text, "rule\tr%d\trate\t1pps\n", i)
	}
	r, read := indexed(text.String(), rules)
	for i := range rules {
		read.bytes = 0
		if got := r.Under(fmt.Sprint("r", i)); !slices.Equal(got, []int{i}) || read.bytes > 2000 {
			t.Fatalf("r%d: got %v after reading %d bytes", i, got, read.bytes)
		}
	}
}
