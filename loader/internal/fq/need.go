package fq

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"

	"github.com/xdp-policer/policer/policy"
)

// Need is what a policy asks of fq. The zero Need is that of a policy that delays nothing.
type Need struct {
	LongestWait time.Duration
	// limit and flowLimit are packets, in all and of one connection.
	limit, flowLimit uint32
}

const (
	// fq's own limits, which stay as room for the packets that do not wait.
	defaultLimit, defaultFlowLimit = 10_000, 100
	// manyPackets bounds the memory that many flooded buckets take together.
	manyPackets = 1 << 20
	// leastPacket is an IPv4 and a UDP header.
	leastPacket = 28
)

// NeedOf makes room for twice what the deepest bucket can hold in the smallest packets,
// so that flooding one leaves room for the others.
func NeedOf(p *policy.Policy) Need {
	groups := make(map[string]*policy.Rule, len(p.Groups))
	for i := range p.Groups {
		groups[p.Groups[i].Name] = &p.Groups[i]
	}
	var n Need
	var deepest, total float64
	for i := range p.Rules {
		r := &p.Rules[i]
		if r.Exceed.Do != policy.Delay || r.Observe || p.Observe {
			continue
		}
		wait := cmp.Or(r.MaxDelay, policy.DefaultMaxDelay)
		packets := wait.Seconds() * packetsPerSecond(r, groups)
		n.LongestWait, deepest, total = max(n.LongestWait, wait), max(deepest, packets), total+packets
		if r.Per != (policy.FlowKey{}) || r.Rate == (policy.Rate{}) {
			total += manyPackets
		}
	}
	if n.LongestWait > 0 {
		n.flowLimit = saturated(defaultFlowLimit + math.Ceil(deepest))
		n.limit = saturated(defaultLimit + max(2*deepest, min(total, manyPackets)))
	}
	return n
}

// packetsPerSecond is the most that the rule's nearest bucket, or its guarantee, sends.
func packetsPerSecond(r *policy.Rule, groups map[string]*policy.Rule) float64 {
	perSecond := func(rate policy.Rate) float64 {
		tokens := float64(rate.Num) * float64(time.Second) / float64(max(rate.Den, 1))
		if rate.Unit == policy.Packets {
			return tokens
		}
		return tokens / float64(max(leastPacket+r.Overhead, 1))
	}
	if r.Rate != (policy.Rate{}) {
		return perSecond(r.Rate)
	}
	return perSecond(groups[r.Parent].Rate) + perSecond(r.Guarantee)
}

func saturated(packets float64) uint32 { return uint32(min(packets, math.MaxInt32)) }

// horizon is fq's default. It drops a packet that is to leave later than that.
const horizon = 10 * time.Second

func (n Need) options() options {
	return options{
		nl.TCA_FQ_PLIMIT: n.limit, nl.TCA_FQ_FLOW_PLIMIT: n.flowLimit, nl.TCA_FQ_HORIZON: uint32(horizon.Microseconds()),
		// Forwarded connections whose hashes agree under this mask wait for each other.
		nl.TCA_FQ_ORPHAN_MASK: 1<<17 - 1, nl.TCA_FQ_BUCKETS_LOG: 13,
	}
}

func (n Need) isMetBy(q *netlink.Fq) bool {
	return q.PacketLimit >= n.limit && q.FlowPacketLimit >= n.flowLimit && int64(q.Horizon) >= n.LongestWait.Microseconds()
}

func (n Need) atLeast(q *netlink.Fq) Need {
	return Need{n.LongestWait, max(n.limit, q.PacketLimit), max(n.flowLimit, q.FlowPacketLimit)}
}

func (n Need) advice(device string, q *netlink.Fq) string {
	n = n.atLeast(q)
	return fmt.Sprintf("the fq on %s has limit %d, flow_limit %d and horizon %v, and may drop packets that should wait: give it \"limit %d flow_limit %d horizon %v\"",
		device, q.PacketLimit, q.FlowPacketLimit, time.Duration(q.Horizon)*time.Microsecond, n.limit, n.flowLimit, horizon)
}
