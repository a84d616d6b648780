// Package policy describes what a policer enforces. It parses, checks and
// prints policies. Only [Policy.ReadLists] makes system calls.
package policy

import (
	"net/netip"
	"time"
)

// Policy is everything that one device enforces.
type Policy struct {
	// Groups are shared token buckets that rules name as their Parent. A group
	// uses only Name and the keys that [Keys] marks as Group. Rules and groups
	// share one set of names.
	Groups []Rule
	// Rules are in order: the first that matches decides.
	Rules []Rule
	// Lists are the sets of addresses that a match can name.
	Lists []List
	// PassMalformed lets through packets whose headers cannot be read.
	PassMalformed bool
	// Observe meters and counts as without it, but lets every packet go on as it came.
	// It is no part of a policy's file.
	Observe bool
}

// Rule selects packets, meters them and acts on the outcome. In every field,
// the zero value means that the key was not given.
type Rule struct {
	Name string
	// Description is one line of free text.
	Description string
	Match       Match

	Per      FlowKey
	MaxFlows uint32
	Overflow Overflow
	// Ban is how long a flow keeps the worst outcome, once its own bucket gave it that.
	Ban time.Duration
	// BanInto names a list that gets the banned flow's address or prefix, for the time of the ban.
	BanInto string

	Fair Fairness
	// Remember is how long a silent source stays a regular.
	Remember time.Duration

	Algorithm   Algorithm
	Window      time.Duration
	Rate        Rate
	Burst       Burst
	PeakRate    Rate
	PeakBurst   Burst
	ExcessRate  Rate
	ExcessBurst Burst
	ColorAware  bool
	// Overhead is added to a frame's length, in bytes, here and in every group above.
	Overhead int16

	Parent         string
	Guarantee      Rate
	GuaranteeBurst Burst
	// Weight is the share under a parent that is fair to its children. The default is 1.
	Weight uint16

	Conform, Exceed, Violate Action
	// MaxDelay and Queue go with the deed Delay. The default is [DefaultMaxDelay].
	MaxDelay time.Duration
	Queue    Queue
	Observe  bool
}

// Match selects packets. Every field that is given must hold.
type Match struct {
	Src, Dst []netip.Prefix
	// SrcLists and DstLists name lists. An address must lie in one of them, or in one of the prefixes.
	SrcLists, DstLists []string
	SrcMAC, DstMAC     []MAC
	Family             Family

	Proto, SrcPort, DstPort, ICMPType, DSCP, VLAN, Length []Range

	TCPFlags TCPFlags
	Fragment Fragment

	TTL, IPLength, TCPWindow, ICMPCode, DNSType []Range
	// ICMPNames are types such as "echo-request", which have another number in each family.
	// A packet's type must be one of them, or lie in ICMPType.
	ICMPNames []string
	Payload   []Payload
	// DNSZone has names in lower case and without a last dot, or "." for the root.
	DNSZone []string
	Mark    []Mark
	// Device names some of the devices that the policer is on.
	Device []string
}

// Payload is bytes that a TCP or UDP payload has from Offset on. Mask has a byte for each
// of them, in which the four bits of a hex digit are set if it counts. Bytes is 0 elsewhere.
type Payload struct {
	Offset      uint8
	Bytes, Mask string
}

// Mark selects the packets whose firewall mark is Value in the bits of Mask.
type Mark struct{ Value, Mask uint32 }

// Range is the numbers from First to Last, both included.
type Range struct{ First, Last uint32 }

// Family is a set of address families.
type Family uint8

// The families. Other is every frame that is not IP.
const (
	IPv4 Family = 1 << iota
	IPv6
	Other
)

// TCPFlags are bits of the TCP header's flag byte, FIN being the lowest.
type TCPFlags struct{ Set, Clear uint8 }

// Fragment selects packets by whether they are IP fragments.
type Fragment uint8

// The values of the fragment key.
const (
	OnlyFragments Fragment = iota + 1
	NoFragments
)

// FlowKey names the fields that tell one flow from another.
type FlowKey struct {
	Src, Dst                      AddressKey
	SrcPort, DstPort, Proto, VLAN bool
	SrcMAC, DstMAC                bool
	TTL, IPLength, Mark           bool
}

// AddressKey says how many leading bits of an address belong to a flow key.
type AddressKey struct {
	Used         bool
	Bits4, Bits6 uint8
}

// Fairness names those among whom a bucket that runs low shares its rate.
type Fairness struct {
	// Fields are judged each on its own.
	Fields FlowKey
	// Flow judges the 5-tuple as one field.
	Flow bool
	// Children are the rules and groups directly under a group. It goes with nothing else.
	Children bool
}

// Queue is how a shaper treats the packets that wait.
type Queue uint8

// The values of the queue key.
const (
	CoDel Queue = iota
	FIFO
)

// Overflow is the fate of a flow that finds no room for a bucket.
type Overflow uint8

// The values of the overflow key.
const (
	OverflowShare Overflow = iota
	OverflowPass
	OverflowDrop
)

// Algorithm is how a rule measures its rate.
type Algorithm uint8

// The values of the algorithm key.
const (
	TokenBucket Algorithm = iota
	LeakyBucket
	FixedWindow
	SlidingWindow
)

// Unit is what a token stands for.
type Unit uint8

// The units of a rate.
const (
	Bytes Unit = iota + 1
	Packets
	// LinkShare is a part of a link's speed, until [Policy.SetLinkSpeed] turns it into Bytes.
	LinkShare
)

// Rate is Num tokens in Den nanoseconds or, in LinkShare, the fraction Num/Den
// of the link. The fraction is in its lowest terms.
type Rate struct {
	Unit     Unit
	Num, Den uint64
}

// Burst is the depth of a bucket: a number of Tokens, or the rate over Time.
// With neither, it is the default for the rate.
type Burst struct {
	Tokens uint64
	// InBytes records that Tokens came with a size unit, and so suits no packet rate.
	InBytes bool
	// Zero is a bucket that holds nothing, which RFC 2697 allows for one of its two.
	Zero bool
	Time time.Duration
}

// Action is what happens to a packet. The zero Action is the default, which
// [Rule.Action] resolves.
type Action struct {
	// Do is Pass, Drop, Delay, or any set of the marks.
	Do                Deed
	DSCP, PCP, MPLSTC uint8
}

// Deed is a set of things to do to a packet.
type Deed uint8

// The deeds.
const (
	Pass Deed = 1 << iota
	Drop
	MarkDSCP
	MarkECN
	MarkPCP
	MarkMPLSTC
	Delay
)
