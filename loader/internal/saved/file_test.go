package saved

import (
	"bytes"
	"compress/gzip"
	"io"
	"net/netip"
	"os"
	"reflect"
	"strings"
	"testing"
)

const firstLine = `{"format":"policer-state","version":1,"time":"2026-06-01T12:00:00Z"}` + "\n"

func zipped(text []byte) []byte {
	var file bytes.Buffer
	w, _ := gzip.NewWriterLevel(&file, gzip.NoCompression)
	_, _ = w.Write(text)
	w.Close()
	return file.Bytes()
}

func versionOne(t testing.TB) []byte {
	file, err := os.ReadFile("../../testdata/version-1.state")
	if err != nil {
		t.Fatal(err)
	}
	return file
}

func rewritten(t *testing.T, s *State) *State {
	var file bytes.Buffer
	if err := Write(&file, s); err != nil {
		t.Fatal(err)
	}
	again, err := Read(&file)
	if err != nil {
		t.Fatal(err)
	}
	return again
}

func TestEveryCutAndEveryChangedByteIsRefused(t *testing.T) {
	file := versionOne(t)
	whole, err := Read(bytes.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	for at := 0; at < len(file); at += 1 + min(at, len(file)-at)/32 {
		if _, err := Read(bytes.NewReader(file[:at])); err == nil || at > 0 && !strings.Contains(err.Error(), "cut off") {
			t.Errorf("cut at byte %d: %v", at, err)
		}
		changed := bytes.Clone(file)
		changed[at] ^= 4
		// Some bytes of gzip's header mean nothing.
		if s, err := Read(bytes.NewReader(changed)); err == nil && !reflect.DeepEqual(s, whole) {
			t.Errorf("a change of byte %d went unnoticed", at)
		}
	}
}

func TestRefusalsNameTheCause(t *testing.T) {
	for text, want := range map[string]string{
		"rules: []": "not a saved state",
		strings.Replace(firstLine, ":1,", ":2,", 1):                                "version 2, from a later release",
		firstLine + firstLine:                                                      "line 2: it is of no known kind",
		firstLine + `{"list":{"name":"a","lasting":["10.0.0.1/8"]}}`:               "10.0.0.1/8",
		firstLine + `{"list":{"name":"a","timed":[{"left_ms":1}]}}`:                "line 2",
		firstLine + `{"regulars":{"seed":"0"}}`:                                    "even",
		firstLine + `{"flows":{"flows":[{}]}}`:                                     "neither a bucket nor a ban",
		firstLine + `{"flows":{"flows":[{"ban_ms":-1}]}}`:                          "line 2",
		firstLine + `{"counters":{"totals":{"conform":[18446744073709551615,0]}}}`: "too large",
		firstLine + strings.Repeat(" ", longestLine+1):                             "too long",
	} {
		if _, err := Read(bytes.NewReader(zipped([]byte(text)))); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.150s: got %v, want %q", text, err, want)
		}
	}
	if _, err := Read(strings.NewReader(firstLine)); err == nil || !strings.Contains(err.Error(), "not a saved state") {
		t.Errorf("without gzip: %v", err)
	}
}

func TestLongPartsAreSplitAndTheirSumIsBounded(t *testing.T) {
	const entries = 50_000
	list := List{Name: "a"}
	for range entries {
		list.Lasting = append(list.Lasting, netip.MustParsePrefix("2001:db8:1:2:3:4:5:6/128"))
	}
	read := 0
	for _, l := range rewritten(t, &State{Lists: []List{list}}).Lists {
		read += len(l.Lasting)
	}
	if read != entries {
		t.Errorf("%d of %d entries came back", read, entries)
	}
	for _, nearly := range []size{{items: mostItems - entries + 1}, {bytes: mostBytes}} {
		if nearly.add(&list, []byte("x")) == nil {
			t.Errorf("%+v is within the limits", nearly)
		}
	}
}

// The text is fuzzed, since no mutation would get past gzip's checksum.
func FuzzRead(f *testing.F) {
	unzipped, err := gzip.NewReader(bytes.NewReader(versionOne(f)))
	if err != nil {
		f.Fatal(err)
	}
	text, err := io.ReadAll(unzipped)
	if err != nil {
		f.Fatal(err)
	}
	for line := range bytes.Lines(text) {
		f.Add(append([]byte(firstLine), line...))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		s, err := Read(bytes.NewReader(zipped(text)))
		if err != nil || s.Time.UTC().Year() < 0 || s.Time.UTC().Year() > 9999 {
			return
		}
		if once := rewritten(t, s); !reflect.DeepEqual(rewritten(t, once), once) {
			t.Errorf("%+v changes each time that it is written", once)
		}
	})
}

func TestVersionOnesListsAreRead(t *testing.T) {
	s, err := Read(bytes.NewReader(versionOne(t)))
	want := []List{
		{Name: "blocked", Lasting: []netip.Prefix{netip.MustParsePrefix("2001:db8::/32")}},
		{Name: "blocked", Timed: []Timed{{netip.MustParsePrefix("192.0.2.1/32"), 3_600_000}}},
	}
	if err != nil || !reflect.DeepEqual(s.Lists, want) {
		t.Errorf("got %+v, %v", s, err)
	}
}
