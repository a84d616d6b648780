package compile

import (
	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/policy"
)

// readsContent reports whether a rule has a key that the parser alone cannot answer.
func readsContent(r *policy.Rule) bool {
	m, per, fair := &r.Match, &r.Per, &r.Fair.Fields
	return len(m.TTL)+len(m.IPLength)+len(m.TCPWindow)+len(m.ICMPCode) > 0 || packets.ReadsPayload(m) || packets.NeedsMark(r) ||
		per.TTL || per.IPLength || fair.TTL || fair.IPLength
}

// noteContent says how far the program has to read.
func noteContent(c *abi.CConfig, rules []policy.Rule) {
	const word = 8
	c.PayloadFrom = policy.PayloadReach
	for i := range rules {
		m := &rules[i].Match
		for _, p := range m.Payload {
			c.PayloadFrom, c.PayloadTo = min(c.PayloadFrom, uint64(p.Offset)/word*word), max(c.PayloadTo, uint64(p.Offset)+uint64(len(p.Bytes)))
		}
		if len(m.TCPWindow)+len(m.ICMPCode) > 0 || packets.ReadsPayload(m) {
			c.ReadsTransport = 1
		}
		if packets.ReadsDNS(m) {
			c.ReadsQuestions = 1
		}
		if len(m.DNSZone) > 0 {
			c.ReadsNames = 1
		}
	}
}
