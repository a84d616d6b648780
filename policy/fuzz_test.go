package policy

import (
	"errors"
	"reflect"
	"strings"
	"testing"
	"unicode"
)

func checkMessage(t *testing.T, err error) {
	t.Helper()
	if !errors.As(err, new(*Error)) || len(err.Error()) > 1000 || strings.ContainsFunc(err.Error(), unicode.IsControl) {
		t.Fatalf("not a short, printable *Error: %q", err)
	}
}

func FuzzParse(f *testing.F) {
	f.Add(everything(f))
	f.Add(`{"rules": [{"name": "a", "match": {"dport": [53]}, "rate": "5/8s"}]}`)
	f.Add("rules: [&a {name: a, match: {tcp-flags: [syn, !ack]}}, {<<: *a, name: b}]")
	f.Fuzz(func(t *testing.T, text string) {
		p, err := Parse("f", strings.NewReader(text))
		if err != nil {
			checkMessage(t, err)
			return
		}
		if back := mustParse(t, shown(t, p)); !reflect.DeepEqual(back, p) {
			t.Fatalf("shown as:\n%s\nread back as:\n%s", shown(t, p), shown(t, back))
		}
	})
}

func FuzzSet(f *testing.F) {
	for r := range mustParse(f, everything(f)).all() {
		for key, value := range r.Settings() {
			f.Add(key, value)
		}
	}
	f.Fuzz(func(t *testing.T, key, value string) {
		var r, back Rule
		if err := r.Set(key, value); err != nil {
			checkMessage(t, err)
		}
		for key, value := range r.Settings() {
			if strings.ContainsAny(value, "\t\n") {
				t.Fatalf("%s holds %q", key, value)
			}
			mustSet(t, &back, key, value)
		}
		if !reflect.DeepEqual(back, r) {
			t.Fatalf("%+v read back as %+v", r, back)
		}
	})
}

func FuzzParseRate(f *testing.F) {
	for _, text := range []string{"1.5gbit", "64KiB/s", "5/8s", "0.000001%", "1.000000007TiB/3.1hour", "999999937/7.000000001s"} {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		r, err := ParseRate(text)
		if err != nil {
			checkMessage(t, err)
			return
		}
		if back, err := ParseRate(r.String()); err != nil || back != r {
			t.Fatalf("%#v, shown as %s, read back as %#v, %v", r, r, back, err)
		}
	})
}
