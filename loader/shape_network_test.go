package loader_test

import (
	"container/heap"
	"math/rand/v2"
	"net/netip"
	"slices"
	"time"

	"github.com/xdp-policer/policer/policy"
)

// network runs senders through a shaper on a supplied clock. Its TCP is the plainest
// that reacts: slow start, then one more packet each round trip, and 0.7 of them after a loss.
type network struct {
	run       func(now uint64, frame []byte) policy.Verdict
	roundTrip time.Duration
	// Nothing is counted before warmUp.
	warmUp, now time.Duration
	events      agenda
	jitter      *rand.Rand
}

type happening struct {
	at time.Duration
	do func()
}

type agenda []happening

func (a agenda) Len() int           { return len(a) }
func (a agenda) Less(i, j int) bool { return a[i].at < a[j].at }
func (a agenda) Swap(i, j int)      { a[i], a[j] = a[j], a[i] }
func (a *agenda) Push(x any)        { *a = append(*a, x.(happening)) }

func (a *agenda) Pop() any {
	last := (*a)[len(*a)-1]
	*a = (*a)[:len(*a)-1]
	return last
}

// after is late by up to 100 µs, or the senders would fall into step.
func (n *network) after(d time.Duration, do func()) {
	heap.Push(&n.events, happening{n.now + d + time.Duration(n.jitter.IntN(100_000)), do})
}

func (n *network) runFor(d time.Duration) {
	for len(n.events) > 0 && n.events[0].at < n.warmUp+d {
		next := heap.Pop(&n.events).(happening)
		n.now = next.at
		next.do()
	}
}

// subscriber adds up what became of the packets for one address.
type subscriber struct {
	address                   netip.Addr
	sent, lost, marked, bytes int
	waited, longest           time.Duration
	reordered                 bool
	departures                []departure
}

type departure struct {
	at    time.Duration
	bytes int
}

func newSubscriber(number int) *subscriber {
	return &subscriber{address: netip.AddrFrom4([4]byte{10, 0, byte(number >> 8), byte(number)})}
}

func (s *subscriber) megabits(over time.Duration) float64 {
	return float64(s.bytes) * 8 / 1e6 / over.Seconds()
}

func (s *subscriber) meanWait() time.Duration {
	return s.waited / time.Duration(max(s.sent-s.lost, 1))
}

type connection struct {
	*subscriber
	frame    []byte
	leavesAt time.Duration
}

func (s *subscriber) connect(w wire) *connection {
	w.dst = s.address
	return &connection{subscriber: s, frame: w.bytes()}
}

// send also reports whether the packet was lost or marked.
func (n *network) send(c *connection) (wait time.Duration, signalled bool) {
	frame := slices.Clone(c.frame)
	v := n.run(uint64(time.Hour+n.now), frame)
	marked := !slices.Equal(frame, c.frame)
	if !v.Dropped {
		c.reordered = c.reordered || n.now+v.Delay < c.leavesAt
		c.leavesAt = n.now + v.Delay
		c.departures = append(c.departures, departure{c.leavesAt, len(frame)})
	}
	switch {
	case n.now < n.warmUp:
		return v.Delay, v.Dropped || marked
	case v.Dropped:
		c.lost++
	case marked:
		c.marked++
		fallthrough
	default:
		c.bytes, c.waited, c.longest = c.bytes+len(frame), c.waited+v.Delay, max(c.longest, v.Delay)
	}
	c.sent++
	return v.Delay, v.Dropped || marked
}

// stream sends at a steady pace, whatever is lost.
func (n *network) stream(gap time.Duration, next func() *connection) {
	var again func()
	again = func() {
		n.send(next())
		n.after(gap-50*time.Microsecond, again)
	}
	n.after(0, again)
}

func (n *network) udp(s *subscriber, megabits int) {
	c := s.connect(wire{sport: 1, dport: 2, length: 1514})
	n.stream(1514*8*time.Microsecond/time.Duration(megabits), func() *connection { return c })
}

// ping returns the counts of a slow stream of short packets to the subscriber.
func (n *network) ping(s *subscriber) *subscriber {
	c := (&subscriber{address: s.address}).connect(wire{proto: 1, sport: 8 << 8, length: 98})
	n.stream(20*time.Millisecond, func() *connection { return c })
	return c.subscriber
}

func (n *network) tcp(s *subscriber, connections int, tos uint8) {
	for port := range connections {
		c := s.connect(wire{proto: 6, sport: 443, dport: uint16(40000 + port), tos: tos, length: 1514})
		window, inFlight, growth := 4.0, 0.0, 1.0
		var slowedAt time.Duration
		var fill func()
		fill = func() {
			for ; inFlight+1 <= window; inFlight++ {
				sentAt := n.now
				wait, signalled := n.send(c)
				n.after(max(wait, c.leavesAt-n.now)+n.roundTrip, func() {
					if inFlight--; !signalled {
						window += max(growth, 0.53/window)
					} else if sentAt >= slowedAt {
						window, growth, slowedAt = max(0.7*window, 2), 0, n.now+1
					}
					fill()
				})
			}
		}
		n.after(time.Duration(port)*time.Millisecond, fill)
	}
}
