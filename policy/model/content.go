package model

import (
	"encoding/binary"
	"slices"
	"strings"

	"github.com/xdp-policer/policer/policy"
)

// payload returns the bytes at hand behind a TCP or UDP header: those of the first segment,
// if the frame is merged. Padding after the IP packet is no part of them.
func (p *packet) payload() []byte {
	end := min(p.ipEnd, len(p.frame))
	if !p.hasPorts || p.proto != protoTCP && p.proto != protoUDP || end < p.headers {
		return nil
	}
	return p.frame[p.headers:end]
}

func (p *packet) hasPayload(wanted []policy.Payload) bool {
	return len(wanted) == 0 || slices.ContainsFunc(wanted, func(w policy.Payload) bool {
		payload := p.payload()
		if len(payload) < int(w.Offset)+len(w.Bytes) {
			return false
		}
		for i, b := range payload[w.Offset:][:len(w.Bytes)] {
			if b&w.Mask[i] != w.Bytes[i] {
				return false
			}
		}
		return true
	})
}

// question reads the first question of a DNS message over UDP (RFC 1035, 4.1). Nothing comes
// before it that its name could point to, so a compressed name counts as unreadable.
func (p *packet) question() (labels []string, dnsType uint16, ok bool) {
	const header, questionsAt, longestLabel, longestName, typeAndClass = 12, 4, 63, 255, 4
	message := p.payload()
	if p.proto != protoUDP || len(message) <= header || binary.BigEndian.Uint16(message[questionsAt:]) == 0 {
		return nil, 0, false
	}
	at := header
	for message[at] != 0 {
		next := at + 1 + int(message[at])
		if message[at] > longestLabel || next >= len(message) || next-header >= longestName {
			return nil, 0, false
		}
		labels, at = append(labels, lowerASCII(message[at+1:next])), next
	}
	if rest := message[at+1:]; len(rest) >= typeAndClass {
		return labels, binary.BigEndian.Uint16(rest), true
	}
	return nil, 0, false
}

// lowerASCII leaves other bytes as they are (RFC 4343).
func lowerASCII(label []byte) string {
	lower := slices.Clone(label)
	for i, c := range lower {
		if 'A' <= c && c <= 'Z' {
			lower[i] += 'a' - 'A'
		}
	}
	return string(lower)
}

// asked keeps a packet's question from one rule to the next.
type asked struct {
	labels     []string
	dnsType    uint16
	ok, isRead bool
}

func (p *packet) asks(types []policy.Range, zones []string) bool {
	if len(types)+len(zones) == 0 {
		return true
	}
	q := &p.asked
	if !q.isRead {
		q.labels, q.dnsType, q.ok = p.question()
		q.isRead = true
	}
	return q.ok && inRanges(types, true, uint32(q.dnsType)) &&
		(len(zones) == 0 || slices.ContainsFunc(zones, func(zone string) bool { return liesIn(q.labels, zone) }))
}

func liesIn(labels []string, zone string) bool {
	for _, label := range slices.Backward(labels) {
		dot := strings.LastIndexByte(zone, '.')
		if label != zone[dot+1:] {
			break
		}
		if dot < 0 {
			return true
		}
		zone = zone[:dot]
	}
	return zone == "."
}
