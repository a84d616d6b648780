// Package saved is the file that holds a policer's state: JSON Lines under gzip, whose
// checksum shows damage. docs/state.md describes it, and later releases must read it.
package saved

import (
	"errors"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"time"

	"github.com/xdp-policer/policer/policy"
)

// State is a policer's state at one time. A name may come in several parts of one kind.
type State struct {
	Time     time.Time
	Lists    []List
	Counters []Counters
	Flows    []Flows
	Regulars []Regulars
}

// Millis is a span of time that starts or ends at the state's Time.
type Millis uint64

// MillisOf rounds up, so that nothing ends early.
func MillisOf(d time.Duration) Millis {
	return Millis((max(d, 0) + time.Millisecond - 1) / time.Millisecond)
}

// Left is what remains once some time has passed, or 0.
func (m Millis) Left(elapsed time.Duration) time.Duration { return max(m.Duration()-elapsed, 0) }

// Duration stops at a century, so that no sum of two overflows.
func (m Millis) Duration() time.Duration {
	return time.Duration(min(m, Millis(Longest/time.Millisecond))) * time.Millisecond
}

// Longest is the longest time that counts.
const Longest = 100 * 365 * 24 * time.Hour

// List is entries of a list.
type List struct {
	Name    string         `json:"name"`
	Lasting []netip.Prefix `json:"lasting,omitempty"`
	Timed   []Timed        `json:"timed,omitempty"`
}

// Timed is an entry that ends.
type Timed struct {
	Prefix netip.Prefix `json:"prefix"`
	Left   Millis       `json:"left_ms"`
}

// Counters are those of a rule or group or, without a name, the hook's own.
type Counters struct {
	Name string `json:"name,omitempty"`
	// Totals are packets and bytes.
	Totals map[string][2]uint64 `json:"totals"`
}

// Flows are buckets and bans of a rule or group.
type Flows struct {
	Name string `json:"name"`
	Per  string `json:"per,omitempty"`
	Meter
	Flows []Flow `json:"flows"`
}

// Meter is what two levels must have in common for their buckets to mean the same.
type Meter struct {
	Kind   string `json:"meter"`
	Unit   string `json:"unit"`
	Window Millis `json:"window_ms,omitempty"`
}

// Flow is the state of one flow, or of the bucket that its level shares.
type Flow struct {
	Key
	Shared bool `json:"shared,omitempty"`
	// Tokens has an item for each bucket of the meter, or none.
	Tokens    []float64 `json:"tokens,omitempty"`
	Guarantee *float64  `json:"guarantee,omitempty"`
	Window    *Window   `json:"window,omitempty"`
	Ban       Millis    `json:"ban_ms,omitempty"`
}

// HasBuckets is false for a flow that has only a ban.
func (f *Flow) HasBuckets() bool { return len(f.Tokens) > 0 || f.Guarantee != nil || f.Window != nil }

// Key has the fields that the level's per names.
type Key struct {
	Src      netip.Prefix `json:"src,omitzero"`
	Dst      netip.Prefix `json:"dst,omitzero"`
	SrcPort  uint16       `json:"sport,omitempty"`
	DstPort  uint16       `json:"dport,omitempty"`
	VLAN     uint16       `json:"vlan,omitempty"`
	Proto    uint8        `json:"proto,omitempty"`
	SrcMAC   [6]byte      `json:"src_mac,omitzero"`
	DstMAC   [6]byte      `json:"dst_mac,omitzero"`
	TTL      uint8        `json:"ttl,omitempty"`
	IPLength uint16       `json:"ip_length,omitempty"`
	Mark     uint32       `json:"mark,omitempty"`
}

// Window is what has been counted in the present window and, if that slides, in the one before.
type Window struct {
	Count  uint64 `json:"count"`
	Before uint64 `json:"before,omitempty"`
	Left   Millis `json:"left_ms"`
}

// Regulars are what a rule or group remembers. The program keeps no addresses, so
// its hash of a source and its traits of a packet are part of the format.
type Regulars struct {
	Name string `json:"name"`
	// Bits are the prefix lengths of a source, in IPv4 and IPv6.
	Bits    [2]uint8 `json:"bits"`
	Seed    uint64   `json:"seed,string"`
	Sources []Source `json:"sources,omitempty"`
	Usual   []Usual  `json:"usual,omitempty"`
}

// Source is one regular.
type Source struct {
	Hash   uint32 `json:"hash"`
	TTL    uint8  `json:"ttl,omitempty"`
	Silent Millis `json:"silent_ms,omitempty"`
}

// Usual is one cell of each trait's histogram.
type Usual struct {
	Counts []uint32 `json:"counts"`
	Total  uint32   `json:"total,omitempty"`
	Age    Millis   `json:"age_ms,omitempty"`
}

// A part is one line of the file.
type part interface {
	items() int
	check() error
}

func (l *List) items() int     { return len(l.Lasting) + len(l.Timed) }
func (c *Counters) items() int { return len(c.Totals) }
func (f *Flows) items() int    { return len(f.Flows) }

func (r *Regulars) items() int { return len(r.Sources) + len(r.Usual) }

func (r *Regulars) check() error {
	const mostCells, mostTraits, mostUsual = 256, 32, 1 << 31
	// An even seed would give many sources one hash.
	if r.Seed%2 == 0 {
		return errors.New("the seed of the regulars is even")
	}
	isUnsound := func(u Usual) bool {
		return len(u.Counts) > mostTraits || u.Total > mostUsual || slices.ContainsFunc(u.Counts, func(n uint32) bool { return n > mostUsual })
	}
	if len(r.Usual) > mostCells || slices.ContainsFunc(r.Usual, isUnsound) {
		return errors.New("a histogram of usual traffic is too large")
	}
	return nil
}

func (l *List) check() error {
	prefixes := l.Lasting[:len(l.Lasting):len(l.Lasting)]
	for _, e := range l.Timed {
		prefixes = append(prefixes, e.Prefix)
	}
	if err := (&policy.Policy{Lists: []policy.List{{Name: l.Name, Entries: prefixes}}}).Validate(); err != nil {
		return errors.New(err.Error()) // the fault is in no policy
	}
	return nil
}

func (c *Counters) check() error {
	for name, total := range c.Totals {
		if max(total[0], total[1]) > math.MaxInt64 {
			return fmt.Errorf("the counter %q is too large", name)
		}
	}
	return nil
}

func (f *Flows) check() error {
	for i := range f.Flows {
		switch flow := &f.Flows[i]; {
		case !flow.HasBuckets() && flow.Ban == 0:
			return errors.New("a flow has neither a bucket nor a ban")
		case len(flow.Tokens) > 2:
			return errors.New("a flow has more than two buckets")
		case flow.Window != nil && max(flow.Window.Count, flow.Window.Before) > math.MaxInt64:
			return errors.New("a window's count is too large")
		}
	}
	return nil
}
