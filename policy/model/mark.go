package model

import (
	"encoding/binary"

	"github.com/xdp-policer/policer/policy"
)

const ecnBits = 0b11

// act carries out an action. A packet that it drops is left as it was.
func (p *packet) act(a policy.Action) (dropped, marked bool) {
	setsDSCP := a.Do&policy.MarkDSCP != 0 && p.ip != nil
	setsECN := a.Do&policy.MarkECN != 0 && p.ip != nil
	setsPCP := a.Do&policy.MarkPCP != 0 && p.tag != nil
	setsTC := a.Do&policy.MarkMPLSTC != 0 && p.label != nil

	class := p.trafficClass()
	if a.Do&policy.Drop != 0 || setsECN && class&ecnBits == 0 {
		return true, false
	}
	if setsDSCP {
		class = a.DSCP<<2 | class&ecnBits
	}
	if setsECN {
		class |= ecnBits
	}
	if class != p.trafficClass() {
		p.setTrafficClass(class)
	}
	if setsPCP {
		p.tag[0] = p.tag[0]&0b0001_1111 | a.PCP<<5
	}
	if setsTC {
		p.label[2] = p.label[2]&0b1111_0001 | a.MPLSTC<<1
	}
	return false, setsDSCP || setsECN || setsPCP || setsTC
}

func (p *packet) setTrafficClass(class uint8) {
	if p.family == policy.IPv6 {
		p.ip[0] = p.ip[0]&0xf0 | class>>4
		p.ip[1] = p.ip[1]&0x0f | class<<4
		return
	}
	before := binary.BigEndian.Uint16(p.ip)
	p.ip[1] = class
	after := binary.BigEndian.Uint16(p.ip)

	// RFC 1624, equation 3. Summing the header afresh would hide damage in transit.
	checksum := p.ip[10:12]
	sum := uint32(^binary.BigEndian.Uint16(checksum)) + uint32(^before) + uint32(after)
	for sum > 0xffff {
		sum = sum&0xffff + sum>>16
	}
	binary.BigEndian.PutUint16(checksum, ^uint16(sum))
}
