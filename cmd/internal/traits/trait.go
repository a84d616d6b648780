package traits

import (
	"fmt"
	"slices"
	"strings"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/policy"
)

// trait is one key of a match with a value. For the payload that is one byte.
type trait struct {
	key, value string
	alone      policy.Rule
}

// traitsOf returns what a part of the packets share, with up to a number of values for each key.
func (ps packets) traitsOf(part float64, mostValues int) (found []*trait) {
	for _, k := range keyed {
		if k.key == "tcp-flags" { // where a list means all of its items
			found = appendTraits(found, k.key, ps.commonest(k.field, part, 1))
		} else {
			found = appendTraits(found, k.key, ps.commonest(k.field, part, mostValues))
		}
	}
	return append(found, ps.payloadTraits(part)...)
}

func (ps packets) payloadTraits(part float64) (found []*trait) {
	weights := new([policy.PayloadReach][256]float64)
	for _, p := range ps {
		for offset, b := range p.Payload[:min(len(p.Payload), len(weights))] {
			weights[offset][b] += float64(p.Weight)
		}
	}
	least := part * ps.weight()
	for offset := range weights {
		if b := slices.IndexFunc(weights[offset][:], func(w float64) bool { return w >= least }); b >= 0 {
			found = appendTraits(found, "payload", []string{fmt.Sprintf("%d:%02x", offset, b)})
		}
	}
	return found
}

// appendTraits leaves out the values that no policy takes.
func appendTraits(found []*trait, key string, values []string) []*trait {
	for _, value := range values {
		if t := (&trait{key: key, value: value}); t.alone.Set(key, value) == nil {
			found = append(found, t)
		}
	}
	return found
}

// with returns the rule with one more trait, unless it has no room for that.
func with(r policy.Rule, t *trait) (policy.Rule, bool) {
	if t.key != "payload" || len(r.Match.Payload) == 0 {
		fits := report.Setting(&r, t.key) == "" && r.Set(t.key, t.value) == nil
		return r, fits
	}
	a, b := r.Match.Payload[0], t.alone.Match.Payload[0]
	first := min(a.Offset, b.Offset)
	size := max(int(a.Offset-first)+len(a.Bytes), int(b.Offset-first)+len(b.Bytes))
	bytes, mask := make([]byte, size), make([]byte, size)
	for _, p := range []policy.Payload{a, b} {
		copy(bytes[p.Offset-first:], p.Bytes)
		copy(mask[p.Offset-first:], p.Mask)
	}
	r.Match.Payload = []policy.Payload{{Offset: first, Bytes: string(bytes), Mask: string(mask)}}
	return r, size <= policy.LongestPayload
}

// narrow adds each trait in turn that leaves the rule a part of the packets, which must all meet it.
func (ps packets) narrow(r policy.Rule, traits []*trait, part float64) (_ policy.Rule, taken packets) {
	least := part * ps.weight()
	for _, t := range traits {
		if narrower, fits := with(r, t); fits {
			if left := ps.meeting(&t.alone); left.weight() >= least {
				r, ps = narrower, left
			}
		}
	}
	return r, ps
}

func isList(t *trait) bool { return t.key != "tcp-flags" && strings.Contains(t.value, ",") }

// Common returns a rule whose match has all that four in five of the packets share. It is
// empty while they are too few to tell.
func (pool *Pool) Common() policy.Rule {
	const part, mostValues = 0.8, 3
	if len(pool.kept) < fewestSamples {
		return policy.Rule{}
	}
	r, _ := pool.kept.narrow(policy.Rule{}, pool.kept.traitsOf(part, mostValues), part)
	return r
}

// CommonPayload returns the bytes that most packets share, if any, and the part that has them.
func (pool *Pool) CommonPayload() (value string, part float64) {
	r, taken := pool.kept.narrow(policy.Rule{}, pool.kept.payloadTraits(majority), majority)
	return report.Setting(&r, "payload"), taken.weight() / pool.kept.weight()
}

func withKeys(traits []*trait, keys ...string) []*trait {
	return slices.DeleteFunc(slices.Clone(traits), func(t *trait) bool { return !slices.Contains(keys, t.key) })
}
