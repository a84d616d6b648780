package policy

import "time"

// Outcome is a meter's judgement of a packet: the RFCs' green, yellow or red.
type Outcome uint8

// The outcomes. NoOutcome belongs to packets that met no rule.
const (
	NoOutcome Outcome = iota
	Conform
	Exceed
	Violate
)

func (o Outcome) String() string {
	return [...]string{"-", "conform", "exceed", "violate"}[o]
}

// Verdict is what a policy did with one packet.
type Verdict struct {
	// Rule indexes Policy.Rules, or is -1 for an unmatched or malformed packet.
	Rule      int
	Outcome   Outcome
	Malformed bool
	Dropped   bool
	// Delay is how long a shaper makes the packet wait.
	Delay time.Duration
}

// Counter counts frames and their lengths, without any overhead.
type Counter struct {
	Packets uint64 `json:"packets"`
	Bytes   uint64 `json:"bytes"`
}

// RuleCounters are the totals of one rule or group. Each packet is in exactly
// one of Conform, Exceed and Violate; the others count some of them again.
type RuleCounters struct {
	Name      string  `json:"name"`
	Conform   Counter `json:"conform"`
	Exceed    Counter `json:"exceed"`
	Violate   Counter `json:"violate"`
	Dropped   Counter `json:"dropped"`
	Marked    Counter `json:"marked"`
	Overflow  Counter `json:"overflow"`
	Contended Counter `json:"contended"`
	Delayed   Counter `json:"delayed"`
	// RefusedByGroup is the part of a rule's worst outcome that is due to a group above it.
	RefusedByGroup Counter `json:"refused_by_group"`
	// WaitedMicroseconds adds up the waits of the delayed packets, each rounded up.
	WaitedMicroseconds uint64 `json:"waited_microseconds"`
	// Regulars is how many sources a level with Remember knows now.
	Regulars uint64 `json:"regulars,omitempty"`
	// RegularsFull tells that they fill their table, so that new ones may displace the longest silent.
	RegularsFull bool `json:"regulars_full,omitempty"`
}

// Counters are the totals of a policy, with rules and groups in its order.
type Counters struct {
	Unmatched Counter        `json:"unmatched"`
	Malformed Counter        `json:"malformed"`
	Rules     []RuleCounters `json:"rules"`
	Groups    []RuleCounters `json:"groups"`
}
