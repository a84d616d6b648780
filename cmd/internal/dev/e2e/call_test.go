//go:build guest

package e2e

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"sync"
	"time"
)

// caller sends a steady stream of UDP, which notes how long each datagram is on its way.
type caller struct {
	sync.Mutex
	// sent and waits are of the datagrams that leave between from and until.
	from, until time.Time
	sent        int
	waits       []time.Duration
}

// call takes the rate of the frames.
func (l *load) call(number, payload int, megabits float64) {
	const headers = 42
	c, out, sink, start := &caller{}, l.dial(l.server, "udp4", number, ""), l.listenUDP(number), time.Now()
	l.others, l.calls = append(l.others, out, sink), append(l.calls, c)
	l.running.Go(func() {
		for data := make([]byte, payload); ; {
			if _, err := sink.Read(data); err != nil {
				return
			}
			if at, err := strconv.ParseInt(strings.TrimSpace(string(data)), 10, 64); err == nil {
				c.Lock()
				c.waits = append(c.waits, time.Since(start)-time.Duration(at))
				c.Unlock()
			}
		}
	})
	l.running.Go(func() {
		for range time.Tick(time.Duration(float64(payload+headers) * 8000 / megabits)) {
			text := ""
			c.Lock()
			if now := time.Now(); now.After(c.from) && now.Before(c.until) {
				text, c.sent = fmt.Sprint(int64(now.Sub(start))), c.sent+1
			}
			c.Unlock()
			if _, err := fmt.Fprintf(out, "%-*s", payload, text); errors.Is(err, net.ErrClosed) {
				return
			}
		}
	})
}

// countFor leaves the last datagrams the time to arrive.
func (c *caller) countFor(span time.Duration) {
	c.Lock()
	defer c.Unlock()
	c.from, c.until = time.Now(), time.Now().Add(span-500*time.Millisecond)
}

// quality is a call's loss in percent, and its waits in milliseconds.
type quality struct{ lost, median, p95, longest float64 }

func (c *caller) quality() quality {
	c.Lock()
	defer c.Unlock()
	if len(c.waits) == 0 {
		return quality{lost: 100}
	}
	slices.Sort(c.waits)
	at := func(percentile int) float64 { return c.waits[(len(c.waits)-1)*percentile/100].Seconds() * 1000 }
	return quality{100 * float64(c.sent-len(c.waits)) / float64(c.sent), at(50), at(95), at(100)}
}

func (q quality) String() string {
	return fmt.Sprintf("%.1f%% lost, %.1f / %.1f / %.1f ms", q.lost, q.median, q.p95, q.longest)
}
