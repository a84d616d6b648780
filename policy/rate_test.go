package policy

import (
	"fmt"
	"math/rand/v2"
	"strings"
	"testing"
)

func bitRate(bitsPerSecond uint64) Rate {
	f := ratio(bitsPerSecond, 8e9)
	return Rate{Bytes, f.num, f.den}
}

func TestRatesReadBack(t *testing.T) {
	for _, c := range []struct {
		text, shown string
		want        Rate
	}{
		{"1bit", "1bit", Rate{Bytes, 1, 8e9}},
		{"500kbit", "500kbit", bitRate(500e3)},
		{"1.5gbit", "1.5gbit", bitRate(1.5e9)},
		{" 10 Mbit / S ", "10mbit", bitRate(10e6)},
		{"4294967295bit", "4294967295bit", bitRate(1<<32 - 1)},
		{"4294967296bit", "4294967296bit", bitRate(1 << 32)},
		{"4294967297bit", "4294967297bit", bitRate(1<<32 + 1)},
		{"40960mbit", "40.96gbit", bitRate(40960e6)},
		{"400GBIT", "400gbit", Rate{Bytes, 50, 1}},
		{"1tbit", "1tbit", Rate{Bytes, 125, 1}},
		{"10MB/s", "80mbit", bitRate(80e6)},
		{"64KiB/s", "524288bit", bitRate(8 << 16)},
		{"1GB/day", "1GB/day", Rate{Bytes, 1, 86400}},
		{"1.5bit", "90bit/min", Rate{Bytes, 3, 16e9}},
		{"100pps", "100pps", Rate{Packets, 1, 1e7}},
		{"2.5 kPPS", "2.5kpps", Rate{Packets, 1, 400_000}},
		{"1000mpps", "1000mpps", Rate{Packets, 1, 1}},
		{"10/s", "10pps", Rate{Packets, 1, 1e8}},
		{"3/min", "3/min", Rate{Packets, 1, 20e9}},
		{"1/hour", "1/hour", Rate{Packets, 1, 3600e9}},
		{"1/day", "1/day", Rate{Packets, 1, 86400e9}},
		{"5/8s", "5/8s", Rate{Packets, 1, 1.6e9}},
		{".5pps", "30/min", Rate{Packets, 1, 2e9}},
		{"12.5 %", "12.5%", Rate{LinkShare, 1, 8}},
	} {
		got, err := ParseRate(c.text)
		if err != nil || got != c.want || got.String() != c.shown {
			t.Errorf("%q: got %#v, shown as %s, %v; want %#v, shown as %s", c.text, got, got, err, c.want, c.shown)
		}
	}
}

func TestQuotasAreShownAsWritten(t *testing.T) {
	for _, text := range []string{
		"500GB/30day", "100GB/30day", "250GB/30day", "1TB/30day", "1.25TB/30day", "2TB/31day", "100GiB/30day", "1TiB/30day", "50GB/7day",
		"25GB/day", "500MB/day", "1GB/hour", "70MB/min", "5TB/365day", "100000/30day", "1000/day",
	} {
		if r, err := ParseRate(text); err != nil || r.String() != text {
			t.Errorf("%s is shown as %s, %v", text, r, err)
		}
	}
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		text := fmt.Sprintf("%d%s/%dhour", 1+random.IntN(2000), []string{"GB", "MB", "GiB", "gbit", "000"}[random.IntN(5)], 6*(1+random.IntN(124)))
		r, err := ParseRate(text)
		if back, _ := ParseRate(r.String()); err != nil || back != r {
			t.Fatalf("%s is shown as %s, which reads back as %s: %v", text, r, back, err)
		}
	}
}

func wantError(t *testing.T, input string, err error, parts ...string) {
	t.Helper()
	if _, ok := err.(*Error); !ok { //nolint:errorlint // the package promises the bare type
		t.Errorf("%.200q: got %v, want an *Error", input, err)
		return
	}
	for _, part := range parts {
		if !strings.Contains(err.Error(), part) {
			t.Errorf("%.200q: %q lacks %q", input, err, part)
		}
	}
}

func TestRefusedRates(t *testing.T) {
	for text, parts := range map[string][]string{
		"10":                        {"10bit", "10B/s", "10pps"},
		"10m":                       {"10mbit", "10MB/s"},
		"10mbps":                    {"10mbit", "10MB/s"},
		"10 Mbps":                   {"10mbit", "10MB/s"},
		"10mb/s":                    {"10mbit", "10MB/s"},
		"10Mb/s":                    {"10mbit", "10MB/s"},
		"64kib/s":                   {"64kibit", "64KiB/s"},
		"10MB":                      {"10MB/s"},
		"0pps":                      {"conform: drop"},
		"0":                         {"conform: drop"},
		"1000000000001bit":          {"1bit to 1tbit"},
		"0.9bit":                    {"1bit to 1tbit"},
		"1001mpps":                  {"1/day to 1000mpps"},
		"100GB/month":               {"write 100GB/30day"},
		"1TB / 2 Months":            {"write 1TB/60day"},
		"5000/year":                 {"write 5000/365day"},
		"1/2day":                    {"1/day to 1000mpps"},
		"101%":                      {"100%"},
		"99999999999999999999999/s": {"too many digits"},
		"-5pps":                     {"not a rate"},
		"1,000pps":                  {"not a rate"},
		"1e3pps":                    {"not a rate"},
		"1/0s":                      {"not a rate"},
		"10m/s":                     {"not a rate"},
		"5pps/s":                    {"not a rate"},
		"\x1b[2J":                   {`\x1b`},
	} {
		_, err := ParseRate(text)
		wantError(t, text, err, parts...)
	}
}

func TestBursts(t *testing.T) {
	for _, c := range []struct {
		rate, burst string
		tokens      uint64
	}{
		{"1mbit", "1500", 1500}, {"1mbit", "1500B", 1500}, {"1mbit", "64k", 64_000}, {"1mbit", "64kb", 64_000},
		{"1mbit", "1mb", 1e6}, {"1mbit", "64 KiB", 65_536}, {"1mbit", "80kbit", 10_000}, {"1mbit", "1.1KiB", 1127},
		{"1mbit", "100ms", 12_500}, {"3pps", "0.5s", 2}, {"1/hour", "1day", 24}, {"100pps", "200", 200},
		{"100mbit", "", 3_125_000}, {"1kbit", "", 65_536}, {"1pps", "", 5}, {"1tbit", "", 1e9},
	} {
		var r Rule
		mustSet(t, &r, "rate", c.rate)
		if c.burst != "" {
			mustSet(t, &r, "burst", c.burst)
		}
		if got := r.Burst.At(r.Rate); got != c.tokens {
			t.Errorf("burst %q at %s: got %d tokens, want %d", c.burst, c.rate, got, c.tokens)
		}
	}
}

func TestAnyWholeBitRateHoldsAGigabyte(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 10_000 {
		speed := 1 + random.Uint64N(1e12)>>random.IntN(40)
		r := Rule{Name: "a", Rate: bitRate(speed), Burst: Burst{Tokens: min(1e9, min(speed, 1e6)*(365*86400/8))}}
		if err := (&Policy{Rules: []Rule{r}}).Validate(); err != nil {
			t.Fatal(err)
		}
		if back, err := ParseRate(r.Rate.String()); err != nil || back != r.Rate {
			t.Fatalf("%s reads back as %s, %v", r.Rate, back, err)
		}
	}
}

func TestSetLinkSpeed(t *testing.T) {
	p := mustParse(t, "{groups: [{name: g, rate: 100%}], rules: [{name: a, rate: 20%, peak-rate: 33.3%, parent: g, guarantee: 1mbit}]}")
	wantError(t, "unknown speed", p.SetLinkSpeed(0), "g: rate: 100%", "unknown")
	if err := p.SetLinkSpeed(10e9); err != nil {
		t.Fatal(err)
	}
	r := p.Rules[0]
	got := [...]Rate{p.Groups[0].Rate, r.Rate, r.PeakRate, r.Guarantee}
	if want := [...]Rate{bitRate(10e9), bitRate(2e9), bitRate(3330e6), bitRate(1e6)}; got != want {
		t.Errorf("got %v, want %v", got, want)
	}
	if err := p.SetLinkSpeed(0); err != nil {
		t.Errorf("with no shares left: %v", err)
	}
}
