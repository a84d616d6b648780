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
	// port is the last that a connection took.
	port uint16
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
	waits                     []time.Duration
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

func (s *subscriber) waitAt(percentile int) time.Duration {
	slices.Sort(s.waits)
	return s.waits[len(s.waits)*percentile/100]
}

type connection struct {
	*subscriber
	frame    []byte
	leavesAt time.Duration
}

func (s *subscriber) connect(w wire) *connection {
	if w.dst = s.address; w.dst.Is6() {
		w.src = netip.MustParseAddr("2001:db8:ffff::1")
	}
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
		c.waits = append(c.waits, v.Delay)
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
	n.port++
	c := s.connect(wire{sport: 1, dport: n.port, length: 1514})
	n.stream(1514*8*time.Microsecond/time.Duration(megabits), func() *connection { return c })
}

// call returns the counts of a steady stream to the subscriber.
func (n *network) call(s *subscriber, length int, megabits float64) *subscriber {
	n.port++
	c := (&subscriber{address: s.address}).connect(wire{sport: 3478, dport: n.port, length: length})
	n.stream(time.Duration(float64(length)*8000/megabits), func() *connection { return c })
	return c.subscriber
}

// ping returns the counts of a slow stream of short packets to the subscriber.
func (n *network) ping(s *subscriber) *subscriber {
	c := (&subscriber{address: s.address}).connect(wire{proto: 1, sport: 8 << 8, length: 98})
	n.stream(20*time.Millisecond, func() *connection { return c })
	return c.subscriber
}

func (n *network) tcp(s *subscriber, connections int, tos uint8) {
	for i := range connections {
		n.port++
		c := s.connect(wire{proto: 6, sport: 443, dport: n.port, tos: tos, length: 1514})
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
		n.after(time.Duration(i)*time.Millisecond, fill)
	}
}
