package model

import (
	"encoding/binary"
	"hash/crc32"
	"math"
	"time"

	"github.com/xdp-policer/policer/policy"
)

const (
	traitCount = 13
	// traitCells is how many values of one trait are told apart.
	traitCells = 256
	// A packet is sampled this long after the last, while the bucket is calm and while it is short.
	calmPace, shortPace = uint64(2 * time.Millisecond), uint64(60 * time.Microsecond)
	// roundSamples is how many samples are counted before they take effect.
	roundSamples = 256
	// oddnessToDouble is the oddness, in bits, at which a packet finds a shortage twice as deep.
	oddnessToDouble = 16
	// The average packet's oddness beyond this is left out, since what all have tells nothing.
	// Before anything is learned, all seem odd.
	commonOddness, unlearnedOddness = 24, 6
	leastOddness, mostOddness       = -32, 64
	// leastOddnessOfOne keeps one trait from outweighing the others.
	leastOddnessOfOne = -4
	// chance is the oddness that a value may have by luck, and that does not count.
	chance = 0.625
)

// traits are a packet's cell for each of the values that a flood's packets tend to share.
type traits [traitCount]uint8

// histogram counts packets by each of their traits.
type histogram struct {
	counts [traitCount][traitCells]float64
	total  float64
}

// looks compares the traffic of the moment with that of calm times. A nil one finds nothing odd.
type looks struct {
	usual, lately, round histogram
	// oddness is how much commoner each value is lately than usually, in bits.
	oddness [traitCount][traitCells]float64
	average float64
	// halfLife is that of what is usual.
	halfLife           float64
	sampledAt, fadedAt uint64
	wasShort           bool
}

func newLooks(r *policy.Rule) *looks {
	if r.Remember == 0 {
		return nil
	}
	return &looks{halfLife: float64(r.Remember) / 4}
}

func (p *packet) traits() (t traits) {
	if p.ip == nil {
		return t
	}
	length, headerBytes := int(binary.BigEndian.Uint16(p.ip[2:])), int(p.ip[0]&0xf)*4
	flags := []byte{p.trafficClass(), p.ip[6] & 0xe0, min(p.ip[4]|p.ip[5], 1)}
	if p.family == policy.IPv6 {
		length, headerBytes = ipv6Header+int(binary.BigEndian.Uint16(p.ip[4:])), ipv6Header
		flags = []byte{p.trafficClass(), min(p.ip[1]&0xf|p.ip[2]|p.ip[3], 1)}
	}
	// read returns nothing unless the packet has the bytes up to needed, and the frame holds them.
	read := func(from, to, needed int) []byte {
		if needed > min(length, len(p.ip)) {
			return nil
		}
		return p.ip[from:to]
	}
	first, next := headerBytes+8, headerBytes+12
	if p.proto == protoTCP { // the flags and window, and then the options
		first, next = headerBytes+12, headerBytes+20
	}
	ending := func(before int) (folded []byte) {
		for _, b := range read(length-before-8, length-before, max(length, first+4)) {
			folded = append(folded, b|0x20) // one letter case
		}
		return folded
	}
	// Long packets share cells with their neighbours, so that random lengths seldom fall among usual ones.
	const exact, coarse = 160, 16
	size := max(length-headerBytes, 0)
	t[0], t[1], t[2] = p.hopsLeft(), uint8(p.srcPort>>8), uint8(min(size, exact+max(size-exact, 0)/coarse, traitCells-1))
	for i, value := range [...][]byte{
		flags, {p.proto, p.icmpType, byte(p.dstPort >> 8), byte(p.dstPort)},
		read(first, first+2, first+4), read(first+2, first+4, first+4),
		read(next, next+4, next+10), read(next+4, next+8, next+10), read(next+8, next+10, next+10),
		ending(0), ending(8), ending(16),
	} {
		t[3+i] = uint8(crc32.ChecksumIEEE(value) >> 8)
	}
	return t
}

func (p *packet) hopsLeft() uint8 {
	switch p.family {
	case policy.IPv4:
		return p.ip[8]
	case policy.IPv6:
		return p.ip[7]
	}
	return 0
}

// feltDrain is the drain by which a packet in a shortage is judged: the odder it is, the deeper.
func (l *looks) feltDrain(c *claim) float64 {
	if l == nil {
		return c.drain
	}
	l.sample(c)
	common := float64(commonOddness)
	if l.usual.total < roundSamples/2 {
		common = unlearnedOddness
	}
	oddness := l.oddnessOf(c.packet.traits()) - max(l.average-common, 0)
	return calm + (c.drain-calm)*math.Exp2(min(max(oddness, leastOddness), mostOddness)/oddnessToDouble)
}

func (l *looks) oddnessOf(t traits) (bits float64) {
	for trait, cell := range t {
		bits += l.oddness[trait][cell]
	}
	return bits
}

func (l *looks) sample(c *claim) {
	isShort, pace := c.drain > calm, calmPace
	if isShort {
		pace = shortPace
	}
	if l == nil || c.now-l.sampledAt < pace {
		return
	}
	t := c.packet.traits()
	for trait, cell := range t {
		l.round.counts[trait][cell]++
	}
	l.average += (l.oddnessOf(t) - l.average) / 32
	l.sampledAt, l.wasShort = c.now, l.wasShort || isShort
	if l.round.total++; l.round.total == roundSamples {
		l.endRound(c)
	}
}

// endRound learns from a round only if the bucket was never short in it, and is nearly full now.
func (l *looks) endRound(c *claim) {
	l.lately.scale(3.0 / 4)
	l.lately.add(&l.round)
	l.usual.scale(math.Exp2(-float64(c.now-l.fadedAt) / l.halfLife))
	if !l.wasShort && c.drain <= restful {
		l.usual.add(&l.round)
	}
	l.round, l.fadedAt, l.wasShort = histogram{}, c.now, false
	for trait := range traitCount {
		for cell := range traitCells {
			bits := math.Log2(l.lately.share(trait, cell) / l.usual.share(trait, cell))
			l.oddness[trait][cell] = max(bits-min(max(bits, -chance), chance), leastOddnessOfOne)
		}
	}
}

// share spreads some packets evenly, since a value that has not been seen may yet come.
func (h *histogram) share(trait, cell int) float64 {
	spread := h.total/4 + 16
	return (h.counts[trait][cell] + spread/traitCells) / (h.total + spread)
}

func (h *histogram) scale(by float64) {
	h.total *= by
	for trait := range traitCount {
		for cell := range traitCells {
			h.counts[trait][cell] *= by
		}
	}
}

func (h *histogram) add(other *histogram) {
	h.total += other.total
	for trait := range traitCount {
		for cell := range traitCells {
			h.counts[trait][cell] += other.counts[trait][cell]
		}
	}
}

func (l *looks) inherit(old *looks) {
	halfLife := l.halfLife
	*l = *old
	l.halfLife = halfLife
}
