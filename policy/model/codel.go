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
	// signalled waits too, with a mark that asks its party to slow down.
	signalled
	refused
)

const (
	// target and interval are those of RFC 8289.
	target, interval = 5 * time.Millisecond, 100 * time.Millisecond
	// recently is how long a queue remembers how many signals it took to shorten it.
	recently = 16 * interval
	// After so many signals, a queue that stays far too long has senders that take no notice.
	unheededSignals, mostSignals = 12, 1023
	// leastTurnsPerDrop bounds the loss of senders that take little notice of it, such as BBR.
	leastTurnsPerDrop = 40
	// Packets that go ahead pay so many turns: those of a light connection, and other short ones.
	lightPrice, sparsePrice, shortPacket = 2, 8, 400
	// The end of the allowance is kept for very light connections.
	aheadAllowance, lightAllowance = 50 * time.Millisecond, 45 * time.Millisecond
	// mostConnections bounds how many a queue makes room for. shortQueue is in packets.
	mostConnections, shortQueue = 64, 24
	// A queue is forgotten so long after its last packet has left.
	queueLingers = 200 * time.Millisecond
)

// queues is what queue: codel knows of the packets that wait at a rule.
type queues struct {
	ofFlow             map[Flow]*queue
	connections, hosts map[Flow]party
	sweepAt            int
}

// party is a connection, with its last departure, or a host, with its typical connection.
type party struct {
	load
	leavesAt uint64
	typical  typical
}

// queue is the state of one bucket's queue.
type queue struct {
	until, signalAt time.Duration
	allowance       allowance
	typical         typical
	isLong          bool
	signals         float64
}

func newQueues() *queues {
	return &queues{ofFlow: map[Flow]*queue{}, connections: map[Flow]party{}, hosts: map[Flow]party{}, sweepAt: leastSweep}
}

var (
	wholeAddress = policy.AddressKey{Used: true, Bits4: 32, Bits6: 128}
	connection   = policy.FlowKey{Src: wholeAddress, Dst: wholeAddress, SrcPort: true, DstPort: true, Proto: true}
)

// arrival is a packet at a queue.
type arrival struct {
	*packet
	now, wait, turn, longestWait time.Duration
	// connection has this packet in its load.
	connection party
	standing   standing
}

// admit decides a packet's fate, and its wait. A rule with queue: fifo has no queues.
func (qs *queues) admit(now uint64, rule *level, p *packet, s schedule) (fate, uint64) {
	switch {
	case s.wait > rule.longestWait && (qs == nil || s.wait > rule.longestWait+rule.longestWait/4):
		return refused, 0
	case qs == nil:
		return waits, s.wait
	}
	if len(qs.ofFlow)+len(qs.connections) >= qs.sweepAt {
		qs.sweep(now)
	}
	a := arrival{packet: p, now: time.Duration(now), wait: time.Duration(s.wait), turn: time.Duration(s.turn), longestWait: time.Duration(rule.longestWait)}
	flow := p.flow(rule.Per)
	q := qs.ofFlow[flow]
	if q == nil || q.until <= a.now {
		if s.wait == 0 {
			return waits, 0
		}
		q = &queue{signalAt: a.now - recently}
		qs.ofFlow[flow] = q
	}
	if s.wait > 0 {
		q.until = max(q.until, a.now+a.wait+queueLingers)
	}
	own := p.flow(connection)
	if p.fragment {
		own.SrcPort, own.DstPort = 0, 0
	}
	a.connection = qs.connections[own]
	notePassed := qs.weigh(q, rule.Fair.Fields, &a)
	f, wait := q.decide(&a, p.trafficClass()&ecnBits != 0 && !rule.Observe)
	c := &a.connection
	if f == refused {
		c.taken = max(c.taken-float64(a.turn), 0)
	} else {
		notePassed()
		c.leavesAt = max(c.leavesAt, now+uint64(wait))
	}
	if f != waits && a.standing == heavy {
		c.noteSignal()
	}
	qs.connections[own] = *c
	return f, uint64(wait)
}

// weigh finds the packet's standing. What it returns takes note of a packet that passes.
func (qs *queues) weigh(q *queue, hostKey policy.FlowKey, a *arrival) func() {
	now, turn, c := uint64(a.now), min(float64(a.turn), memory), &a.connection
	c.add(now, turn)
	// Without fair, all connections are of one host.
	among, noteHost := &q.typical, func() {}
	if hostKey != (policy.FlowKey{}) {
		name := a.flow(hostKey)
		host := qs.hosts[name]
		host.add(now, turn)
		// A host with few connections swings further, so it has to peak higher.
		taken := max(host.taken-c.taken/8, 0)
		among, a.standing = &host.typical, q.typical.rank(taken)
		noteHost = func() {
			qs.hosts[name] = host
			q.typical.follow(taken, turn)
		}
	}
	a.standing = max(a.standing, c.standingBeside(*among))
	return func() {
		among.follow(c.taken, turn)
		noteHost()
	}
}

func (qs *queues) sweep(now uint64) {
	maps.DeleteFunc(qs.ofFlow, func(_ Flow, q *queue) bool { return q.until <= time.Duration(now) })
	isForgotten := func(_ Flow, s party) bool { return max(s.seenAt+memory, s.leavesAt, s.heavyUntil) <= now }
	maps.DeleteFunc(qs.connections, isForgotten)
	maps.DeleteFunc(qs.hosts, isForgotten)
	qs.sweepAt = max(leastSweep, 2*(len(qs.ofFlow)+len(qs.connections)))
}

func (q *queue) decide(a *arrival, takesMarks bool) (fate, time.Duration) {
	if a.wait < target {
		q.isLong = false
	}
	// Its own packets are a turn apart, so a lone connection gains nothing by going ahead.
	own := max(time.Duration(a.connection.leavesAt)+a.turn-a.now, 0)
	switch {
	case own < a.wait && own <= a.longestWait && q.letsAhead(a):
		return waits, own
	case a.wait > a.longestWait:
		return refused, 0
	case a.standing != heavy || a.wait < target:
		return waits, a.wait
	}
	connections := min(memory/a.connection.taken, mostConnections)
	// TCP needs two packets in the queue for each connection, and gets a third while the queue is short.
	packets := max(2*connections, min(3*connections, shortQueue))
	enough := max(target, a.turn+a.turn/2, time.Duration(packets*float64(a.turn)/float64(a.wire.segments)))
	tolerated, leastGap := a.longestWait/4, min(leastTurnsPerDrop*a.turn, interval)
	if takesMarks {
		tolerated, leastGap = a.longestWait/2, 0
	}
	tolerated = max(tolerated, enough, min(5*enough, a.longestWait/4*3))
	isSignal := q.signalsAt(a.now, leastGap, a.wait >= enough)
	switch {
	case isSignal && !takesMarks, q.signals >= unheededSignals && a.wait > tolerated:
		return refused, 0
	case isSignal:
		return signalled, a.wait
	}
	return waits, a.wait
}

// letsAhead takes the packet's price out of the allowance, if that has room.
func (q *queue) letsAhead(a *arrival) bool {
	used, cost, isShort := q.allowance.used(a.now), lightPrice*a.turn, a.wire.bytes <= shortPacket
	if a.standing < light {
		if !isShort || a.connection.leavesAt > uint64(a.now) || a.connection.taken >= memory/sparsePrice {
			return false
		}
		cost = sparsePrice * a.turn
	}
	// Short packets may run past it, so that long ones cannot shut them out.
	if used > aheadAllowance || !isShort && (used+cost > aheadAllowance || a.standing == light && used+cost > lightAllowance) {
		return false
	}
	q.allowance.spend(a.now, cost)
	return true
}

// signalsAt is CoDel's law. The wait is known as the packet arrives, so it runs then.
func (q *queue) signalsAt(now, leastGap time.Duration, isLong bool) bool {
	switch {
	case !isLong:
		q.isLong = false
	case !q.isLong:
		if q.signals /= 2; now-q.signalAt >= recently {
			q.signals = 0
		}
		q.isLong, q.signalAt = true, now+interval
	case now >= q.signalAt:
		q.signals = min(q.signals+1, mostSignals)
		q.signalAt = now + max(time.Duration(float64(interval)/math.Sqrt(q.signals)), leastGap)
		return true
	}
	return false
}
