package model

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/xdp-policer/policer/policy"
)

// mergedTCP has 66 bytes of headers, TCP's options among them, and segments of 1000 more.
func mergedTCP(payload int) Frame {
	data := make([]byte, 66)
	copy(data[12:], "\x08\x00\x45\x00\x00\x00\x00\x00\x00\x00\x40\x06")
	data[34+12] = 8 << 4
	return Frame{Data: data, Length: 66 + payload, SegmentSize: 1000}
}

func TestAMergedFrameCountsAsItsSegments(t *testing.T) {
	for payload, want := range map[int]policy.Counter{
		1000: {Packets: 1, Bytes: 1066}, 1001: {Packets: 2, Bytes: 1001 + 2*66}, 10_000: {Packets: 10, Bytes: 10_660},
	} {
		m := newPolicer(t, "match: {length: 1066}")
		m.RunFrame(0, mergedTCP(payload))
		if got := m.Counters().Rules[0].Conform; got != want {
			t.Errorf("%d bytes of payload: got %+v, want %+v", payload, got, want)
		}
	}
}

func TestEachSegmentPaysTheOverhead(t *testing.T) {
	for burst, dropped := range map[string]bool{"21800": false, "21799": true} {
		m := newPolicer(t, "rate: 1mbit, overhead: 24, burst: "+burst)
		m.RunFrame(0, mergedTCP(10_000))
		if v := m.RunFrame(0, mergedTCP(10_000)); v.Dropped != dropped {
			t.Errorf("burst %s: the second frame got %+v", burst, v)
		}
	}
}

func TestAFrameBeyondTheBurstLeavesADebt(t *testing.T) {
	for keys, want := range map[string]int{
		"burst: 10": 20, "burst: 10, algorithm: leaky-bucket": 20, "burst: 10, peak-rate: 200pps, peak-burst: 10": 20,
		"window: 100ms, algorithm: fixed-window": 20,
		// The last full window must slide out as well.
		"window: 100ms, algorithm: sliding-window": 17,
	} {
		m := newPolicer(t, "rate: 100pps, "+keys)
		for now := time.Duration(0); now < 10*time.Second; now += time.Millisecond {
			m.RunFrame(uint64(now), mergedTCP(50_000))
		}
		if got := int(m.Counters().Rules[0].Conform.Packets); got != 50*want {
			t.Errorf("%s: %d segments conformed in 10 s, want %d", keys, got, 50*want)
		}
	}
}

func TestAFrameWithoutEthernetCostsItsIPLength(t *testing.T) {
	m := newPolicer(t, "match: {dport: 53, length: 50}")
	frame := udpFrom(1)
	v := m.RunFrame(0, Frame{Data: frame[14:], EtherType: binary.BigEndian.Uint16(frame[12:])})
	if got := m.Counters().Rules[0].Conform; v.Rule != 0 || got.Bytes != 50 {
		t.Errorf("got %+v and %+v", v, got)
	}
}
