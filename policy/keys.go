package policy

import (
	"iter"
	"math"
	"net/netip"
	"slices"
	"strings"
	"time"
)

// Key describes one setting of a rule, for programs that offer them to people.
type Key struct {
	Name string
	// Help is one line on what the key does.
	Help string
	// Words are those of the key's values that have names.
	Words []string
	// List keys take several values, separated by commas.
	List bool
	// Match keys select packets, and stand under "match" in a file.
	Match bool
	// Group keys suit groups as well as rules.
	Group bool
	// Pattern is a regular expression for a value, or an item of a List, that is none
	// of the Words. A lower-case letter outside brackets stands for either case.
	Pattern string
	// Least and Most bound the whole numbers that the key takes, unless Most is 0.
	Least, Most int64
}

// Keys returns every key but "name", in the order that [Rule.Settings] uses.
func Keys() []Key {
	all := make([]Key, len(keys))
	for i, k := range keys {
		all[i] = k.Key
		all[i].Words = slices.Clone(k.Words)
	}
	return all
}

// keys is the one table of keys. Files, flags, completion, the schema, and the
// copying and comparing of matches all come from it.
var keys = []*key{
	newKey("description", inRuleOrGroup, textSyntax, func(r *Rule) *string { return &r.Description },
		"one line of free text"),

	addressKey("src", func(m *Match) (*[]netip.Prefix, *[]string) { return &m.Src, &m.SrcLists },
		"source addresses, prefixes or ranges, IPv4 or IPv6, or a list: @NAME"),
	addressKey("dst", func(m *Match) (*[]netip.Prefix, *[]string) { return &m.Dst, &m.DstLists },
		"destination addresses, prefixes or ranges, IPv4 or IPv6, or a list: @NAME"),
	macKey("src-mac", func(m *Match) *[]MAC { return &m.SrcMAC },
		"source MAC addresses"),
	macKey("dst-mac", func(m *Match) *[]MAC { return &m.DstMAC },
		"destination MAC addresses"),
	matchKey("family", familySyntax, func(m *Match) *Family { return &m.Family },
		"ipv4, ipv6 or other (not IP, such as ARP)"),
	numberKey("proto", protocols, func(m *Match) *[]Range { return &m.Proto },
		"IP protocols, by name or number"),
	numberKey("sport", ports, func(m *Match) *[]Range { return &m.SrcPort },
		"source ports or ranges, such as 53 or 1000-2000"),
	numberKey("dport", ports, func(m *Match) *[]Range { return &m.DstPort },
		"destination ports or ranges, such as 53 or 1000-2000"),
	matchKey("tcp-flags", flagSyntax, func(m *Match) *TCPFlags { return &m.TCPFlags },
		"TCP flags that must be set or, with !, clear, such as 'syn,!ack'"),
	numberKey("tcp-window", twoOctets, func(m *Match) *[]Range { return &m.TCPWindow },
		"windows or ranges, as the TCP header has them, without scaling"),
	icmpTypeKey("icmp-type",
		"ICMP or ICMPv6 types, by number or by a name such as echo-request"),
	numberKey("icmp-code", octets, func(m *Match) *[]Range { return &m.ICMPCode },
		"ICMP or ICMPv6 codes, by number"),
	numberKey("dscp", codePoints, func(m *Match) *[]Range { return &m.DSCP },
		"DiffServ code points, by name or number"),
	numberKey("vlan", vlans, func(m *Match) *[]Range { return &m.VLAN },
		"outer VLAN ids or ranges"),
	numberKey("length", lengths, func(m *Match) *[]Range { return &m.Length },
		"frame lengths or ranges, in bytes"),
	matchKey("fragment", oneOf(OnlyFragments, "true", "false"), func(m *Match) *Fragment { return &m.Fragment },
		"true for IP fragments only, the first included; false for none"),
	numberKey("ttl", octets, func(m *Match) *[]Range { return &m.TTL },
		"TTLs or hop limits, or ranges, such as 240-255"),
	numberKey("ip-length", twoOctets, func(m *Match) *[]Range { return &m.IPLength },
		"lengths of the IP packet with its header, or ranges, in bytes"),
	listKey("payload", payloadSyntax, func(m *Match) *[]Payload { return &m.Payload },
		`bytes of the TCP or UDP payload, as an offset and hex digits or text: "0:ffffffff5?", "4:'GET '"`,
		func(p Payload, t *tally) *Error {
			t.patterns++
			return p.check()
		}),
	numberKey("dns-type", dnsTypes, func(m *Match) *[]Range { return &m.DNSType },
		"types of the question in a DNS message over UDP, by name or number"),
	listKey("dns-zone", zoneSyntax, func(m *Match) *[]string { return &m.DNSZone },
		"zones that hold the name in the question of a DNS message over UDP, such as example.com",
		func(zone string, t *tally) *Error {
			t.zones++
			return checkZone(zone)
		}),
	listKey("mark", markSyntax, func(m *Match) *[]Mark { return &m.Mark },
		"firewall marks, such as 0x10 or with a mask 0x10/0xf0; in tc mode only",
		func(m Mark, t *tally) *Error {
			if m.Mask != math.MaxUint32 {
				t.patterns++
			}
			return m.check()
		}),
	listKey("device", deviceSyntax, func(m *Match) *[]string { return &m.Device },
		"which of the policer's devices the packet is on, where it has several",
		func(name string, _ *tally) *Error { return checkDevice(name) }),

	newKey("per", inRuleOrGroup, flowKeySyntax, func(r *Rule) *FlowKey { return &r.Per },
		"one bucket for each src, dst, sport, dport, proto, vlan, src-mac, dst-mac, ttl, ip-length, mark or flow; src/24/48 sets prefix lengths"),
	newKey("max-flows", inRuleOrGroup, integer[uint32](1, MaxFlows), func(r *Rule) *uint32 { return &r.MaxFlows },
		"room for flows whose bucket is not full, or for regulars (default: the device's)"),
	newKey("overflow", inRuleOrGroup, oneOf(OverflowShare, "share", "pass", "drop"), func(r *Rule) *Overflow { return &r.Overflow },
		"for flows that find no room: share one bucket (default), pass or drop"),
	newKey("ban", inRule, banSyntax, func(r *Rule) *time.Duration { return &r.Ban },
		"a flow that overruns its own bucket keeps the worst outcome this long, such as 10min"),
	newKey("ban-into", inRule, banIntoSyntax, func(r *Rule) *string { return &r.BanInto },
		"with ban: also put the banned address in a list for that time: @NAME"),
	newKey("fair", inRuleOrGroup, fairSyntax, func(r *Rule) *Fairness { return &r.Fair },
		"share a bucket that runs low equally by src, or by other keys of per; a group's also among its children"),
	newKey("remember", inRuleOrGroup, durationSyntax, func(r *Rule) *time.Duration { return &r.Remember },
		"with fair src: regular sources go first, until they are silent this long, such as 1hour"),
	newKey("algorithm", inRule, oneOf(TokenBucket, "token-bucket", "leaky-bucket", "fixed-window", "sliding-window"),
		func(r *Rule) *Algorithm { return &r.Algorithm },
		"token-bucket (default), leaky-bucket, fixed-window or sliding-window"),
	newKey("window", inRule, durationSyntax, func(r *Rule) *time.Duration { return &r.Window },
		"length of a fixed or sliding window, such as 10s"),
	newKey("rate", inRuleOrGroup, rateSyntax, func(r *Rule) *Rate { return &r.Rate },
		"the limit, such as 10mbit, 10MB/s, 100pps, 3/min or 20% of the link"),
	newKey("burst", inRuleOrGroup, burstSyntax, func(r *Rule) *Burst { return &r.Burst },
		"depth of the bucket, such as 200, 64KiB or 100ms (default: 250ms of the rate)"),
	newKey("peak-rate", inRule, rateSyntax, func(r *Rule) *Rate { return &r.PeakRate },
		"traffic above rate exceeds, and above this violates (RFC 2698)"),
	newKey("peak-burst", inRule, burstSyntax, func(r *Rule) *Burst { return &r.PeakBurst },
		"depth of the peak-rate bucket"),
	newKey("excess-rate", inRule, rateSyntax, func(r *Rule) *Rate { return &r.ExcessRate },
		"this much traffic on top of rate exceeds, and the rest violates (RFC 4115)"),
	newKey("excess-burst", inRule, burstSyntax, func(r *Rule) *Burst { return &r.ExcessBurst },
		"depth of the excess bucket; without excess-rate, selects RFC 2697"),
	newKey("color-aware", inRule, boolSyntax, func(r *Rule) *bool { return &r.ColorAware },
		"packets arrive coloured by their DSCP: AFx2 yellow, AFx3 red"),
	newKey("overhead", inRule, integer[int16](leastOverhead, mostOverhead), func(r *Rule) *int16 { return &r.Overhead },
		"bytes added to each frame's cost: -14 counts IP bytes, 24 wire time"),
	newKey("parent", inRuleOrGroup, nameSyntax, func(r *Rule) *string { return &r.Parent },
		"group whose bucket the traffic must also fit"),
	newKey("guarantee", inRuleOrGroup, rateSyntax, func(r *Rule) *Rate { return &r.Guarantee },
		"rate that no group above may refuse"),
	newKey("guarantee-burst", inRuleOrGroup, burstSyntax, func(r *Rule) *Burst { return &r.GuaranteeBurst },
		"depth of the guarantee's bucket"),
	newKey("weight", inRuleOrGroup, integer[uint16](1, mostWeight), func(r *Rule) *uint16 { return &r.Weight },
		"share of a parent that has fair children, from 1 (default) to 1000"),
	newKey("conform", inRule, actionSyntax, func(r *Rule) *Action { return &r.Conform },
		"action within the rate: pass (default), drop, or marks: 'dscp af11', 'pcp 1', 'mpls-tc 1', ecn"),
	newKey("exceed", inRule, actionSyntax, func(r *Rule) *Action { return &r.Exceed },
		"action above the rate (default: drop, or pass with a three-colour meter); delay shapes"),
	newKey("violate", inRule, actionSyntax, func(r *Rule) *Action { return &r.Violate },
		"action for a three-colour meter's worst outcome (default: drop)"),
	newKey("max-delay", inRule, durationSyntax, func(r *Rule) *time.Duration { return &r.MaxDelay },
		"with exceed delay: a packet that would wait longer is dropped (default: 100ms)"),
	newKey("queue", inRule, oneOf(CoDel, "codel", "fifo"), func(r *Rule) *Queue { return &r.Queue },
		"with exceed delay: codel (default) keeps the wait short, fifo only delays"),
	newKey("observe", inRule, boolSyntax, func(r *Rule) *bool { return &r.Observe },
		"meter and count, but drop and mark nothing"),
}

var matchKeys = slices.DeleteFunc(slices.Clone(keys), func(k *key) bool { return !k.Match })

var keysByName = func() map[string]*key {
	byName := map[string]*key{}
	for _, k := range keys {
		byName[k.Name] = k
	}
	return byName
}()

func keyNames() (names []string) {
	for _, k := range keys {
		names = append(names, k.Name)
	}
	return names
}

func unknownKey(name string, known []string) *Error {
	return errorf("unknown key %s: the nearest known key is %s", quote(name), nearest(name, known))
}

func findKey(name string) (*key, *Error) {
	name = strings.ToLower(strings.TrimSpace(name))
	if k := keysByName[name]; k != nil {
		return k, nil
	}
	return nil, unknownKey(name, keyNames())
}

// Set gives a key a value, written as in a policy file with commas between the
// items of a list. Whether the keys suit each other is left to [Policy.Validate].
func (r *Rule) Set(key, value string) error {
	k, err := findKey(key)
	if err != nil {
		return err
	}
	return k.set(r, value).orNil()
}

// Unset returns a key to its default.
func (r *Rule) Unset(key string) error {
	k, err := findKey(key)
	if err != nil {
		return err
	}
	k.unset(r)
	return nil
}

// Settings yields the keys that differ from their defaults, with values that
// [Rule.Set] reads back exactly.
func (r *Rule) Settings() iter.Seq2[string, string] {
	return func(yield func(key, value string) bool) {
		for _, k := range keys {
			if value := k.get(r); value != "" && !yield(k.Name, value) {
				return
			}
		}
	}
}
