package model

import (
	"maps"
	"math"
	"time"

	"github.com/xdp-policer/policer/policy"
)

// fate is what a queue does with a packet.
type fate uint8

const (
	// waits is also the fate of a packet whose wait is zero.
	waits fate = iota
	goesAhead
	// signalled waits too, with a mark that asks its sender to slow down.
	signalled
	refused
)

const (
	// target and interval are those of RFC 8289.
	target, interval = 5 * time.Millisecond, 100 * time.Millisecond
	// recently is how long a queue remembers how many signals it took to shorten it.
	recently = 16 * interval
	// leastTurnsPerSignal bounds the loss of senders that take no notice of it.
	leastTurnsPerSignal = 40
	// Packets that go ahead get one part in aheadShare of the rate. Short ones may run
	// further into that allowance, so that bulk connections cannot use it up.
	aheadShare, shortPacket       = 8, 400
	longAllowance, shortAllowance = 25 * time.Millisecond, 50 * time.Millisecond
	// A queue is forgotten so long after its last packet has left.
	queueLingers = 200 * time.Millisecond
)

// queues is what queue: codel knows of the packets that wait at a rule.
type queues struct {
	ofFlow map[Flow]*queue
	// leavesAt has the last departure of each connection that has had to wait.
	leavesAt map[Flow]uint64
	sweepAt  int
}

// queue is the state of one bucket's queue.
type queue struct {
	until, signalAt, aheadUntil time.Duration
	isLong                      bool
	signals                     float64
}

func newQueues() *queues {
	return &queues{ofFlow: map[Flow]*queue{}, leavesAt: map[Flow]uint64{}, sweepAt: leastSweep}
}

var (
	wholeAddress = policy.AddressKey{Used: true, Bits4: 32, Bits6: 128}
	connection   = policy.FlowKey{Src: wholeAddress, Dst: wholeAddress, SrcPort: true, DstPort: true, Proto: true}
)

// admit decides a packet's fate. A rule with queue: fifo has no queues.
func (qs *queues) admit(now uint64, rule *level, p *packet, s schedule) fate {
	if qs == nil {
		if s.wait > rule.longestWait {
			return refused
		}
		return waits
	}
	flow, own := p.flow(rule.Per), p.flow(connection)
	if p.fragment {
		own.SrcPort, own.DstPort = 0, 0
	}
	at, wait, turn := time.Duration(now), time.Duration(s.wait), time.Duration(s.turn)
	q := qs.ofFlow[flow]
	if q == nil || q.until <= at {
		q = &queue{signalAt: at - recently}
	}
	f := waits
	switch {
	case s.wait == 0:
		q.isLong = false
		return waits
	case qs.leavesAt[own] <= now && s.wait <= rule.longestWait+rule.longestWait/4 && q.letsAhead(at, wait, turn, p):
		f = goesAhead
	case s.wait > rule.longestWait:
		return refused
	case q.signalsAt(at, wait, turn):
		if f = signalled; p.trafficClass()&ecnBits == 0 || rule.Observe {
			f = refused
		}
	}
	if len(qs.ofFlow)+len(qs.leavesAt) >= qs.sweepAt {
		qs.sweep(now)
	}
	q.until, qs.ofFlow[flow] = max(q.until, at+wait+queueLingers), q
	if f == waits || f == signalled {
		qs.leavesAt[own] = now + s.wait
	}
	return f
}

func (qs *queues) sweep(now uint64) {
	maps.DeleteFunc(qs.ofFlow, func(_ Flow, q *queue) bool { return q.until <= time.Duration(now) })
	maps.DeleteFunc(qs.leavesAt, func(_ Flow, at uint64) bool { return at <= now })
	qs.sweepAt = max(leastSweep, 2*(len(qs.ofFlow)+len(qs.leavesAt)))
}

// letsAhead takes the packet's turn out of the allowance, if that has room. A long packet
// sits out a short wait.
func (q *queue) letsAhead(now, wait, turn time.Duration, p *packet) bool {
	used := max(q.aheadUntil-now, 0)
	isShort := p.wire.bytes <= shortPacket
	if isShort && used > shortAllowance || !isShort && (wait < target || used+aheadShare*turn > longAllowance) {
		return false
	}
	q.aheadUntil = now + used + aheadShare*turn
	return true
}

// signalsAt is CoDel's law. The wait is known as the packet arrives, so it runs then.
func (q *queue) signalsAt(now, wait, turn time.Duration) bool {
	switch {
	case wait < max(target, turn+turn/2):
		q.isLong = false
	case !q.isLong:
		if q.signals /= 2; now-q.signalAt >= recently {
			q.signals = 0
		}
		q.isLong, q.signalAt = true, now+interval
	case now >= q.signalAt:
		gap, least := time.Duration(float64(interval)/math.Sqrt(q.signals+1)), min(leastTurnsPerSignal*turn, interval)
		if q.signalAt = now + max(gap, least); gap >= least {
			q.signals++
		}
		return true
	}
	return false
}
