// Package traits finds what the packets of a flood have in common, and the rule that
// tells them from the other traffic. A trait is a key of a match with a value.
package traits

import (
	"encoding/binary"
	"math/rand/v2"
	"slices"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
	"github.com/xdp-policer/policer/policy/model"
)

const (
	ethernetHeader = 14
	// keptBytes reach past all that a match reads, behind any usual headers.
	keptBytes = 512
	poolSize  = 1 << 14
)

// Packet is a sample, as a policy reads it.
type Packet struct {
	model.Headers
	// Frame has an Ethernet header, whatever the device.
	Frame  []byte
	length int
	// Weight is how many packets it stands for.
	Weight   uint64
	isMerged bool
	second   int64
}

// Read shares the sample's frame.
func Read(s *loader.Sample) *Packet {
	p := &Packet{Frame: s.Frame, length: s.Length, Weight: weightOf(s), isMerged: s.Segments > 1, second: s.Time.Unix()}
	if !s.Ethernet {
		header := binary.BigEndian.AppendUint16(make([]byte, ethernetHeader-2), s.EtherType)
		p.Frame, p.length = slices.Concat(header, s.Frame), s.Length+ethernetHeader
	}
	p.Headers, _ = model.ReadHeaders(model.Frame{Data: p.Frame, Length: p.length})
	return p
}

func weightOf(s *loader.Sample) uint64 { return uint64(s.OneIn) * uint64(s.Segments) }

// packets is a set of samples.
type packets []*Packet

func (ps packets) weight() (sum float64) {
	for _, p := range ps {
		sum += float64(p.Weight)
	}
	return sum
}

func (ps packets) where(holds func(*Packet) bool) (chosen packets) {
	for _, p := range ps {
		if holds(p) {
			chosen = append(chosen, p)
		}
	}
	return chosen
}

// meeting asks the model, so a rule takes exactly what is counted for it here.
func (ps packets) meeting(r *policy.Rule) packets {
	return ps.where(func(p *Packet) bool { return p.meets(r) })
}

func (p *Packet) meets(r *policy.Rule) bool {
	_, meets := model.Classify(&r.Match, policy.FlowKey{}, p.Frame, p.length)
	return meets
}

// Pool keeps a random few thousand of the samples that it is given. The zero value is empty.
type Pool struct {
	kept  packets
	given uint64
	// dice start alike every time, so a capture always gives the same answer.
	dice rand.PCG
}

// Add copies what it keeps of a sample.
func (pool *Pool) Add(s *loader.Sample) {
	place := pool.given
	if pool.given++; place < poolSize {
		pool.kept = append(pool.kept, nil)
	} else if place = pool.dice.Uint64() % pool.given; place >= poolSize {
		return
	}
	own := *s
	own.Frame = slices.Clone(s.Frame[:min(len(s.Frame), keptBytes)])
	pool.kept[place] = Read(&own)
}
