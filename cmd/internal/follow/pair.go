package follow

import (
	"fmt"
	"net"
	"path"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// Pair gives a file to a hook. In the place of the device's name, Hook may have
// several names, "default" or a shell's pattern.
type Pair struct{ Hook, Path string }

// kind is how a pair names its devices. Where several pairs match one, the lowest kind has it.
type kind int

const (
	byRoute kind = iota
	byName
	byPattern
)

type pair struct {
	name      string
	direction loader.Direction
	kind      kind
	source    *source
	// lastGood is the policy that one of the pair's devices has last taken.
	lastGood atomic.Pointer[policy.Policy]
}

func newPair(hook string, s *source) (*pair, error) {
	p := &pair{kind: byName, source: s}
	switch p.name, p.direction = loader.SplitHook(hook); {
	case p.name == defaultDevice:
		p.kind = byRoute
	case strings.ContainsAny(p.name, "*?["):
		p.kind = byPattern
		if _, err := path.Match(p.name, ""); err != nil || strings.ContainsAny(p.name, ":/") {
			return nil, fmt.Errorf("%q is no pattern of devices: write one as 'vnet*', 'eth[0-3]' or 'ppp?:egress'", hook)
		}
		if strings.Contains(p.name, ",") && !strings.Contains(p.name, "[") {
			return nil, fmt.Errorf("%q mixes a pattern, whose devices each get a policer, with a comma, which gives devices one policer: give each pattern its own FILE", hook)
		}
	}
	return p, nil
}

func (p *pair) overlaps(q *pair) bool {
	if p.direction != q.direction || p.kind != byName || q.kind != byName {
		return p.direction == q.direction && p.name == q.name
	}
	theirs := namesIn(q.name)
	return slices.ContainsFunc(namesIn(p.name), func(name string) bool { return slices.Contains(theirs, name) })
}

func (p *pair) hookOn(device string) string {
	return loader.Device{Name: device, Direction: p.direction}.Hook()
}

// devices are those of all that a pattern matches, or else exactly one, which may be missing.
func (p *pair) devices(all []net.Interface) (found []device) {
	if p.kind != byPattern {
		return []device{findDevice(p.name)}
	}
	pattern := strings.ReplaceAll(p.name, "[!", "[^")
	for _, d := range all {
		if matches, _ := path.Match(pattern, d.Name); matches || d.Name == p.name {
			found = append(found, device{name: d.Name, index: d.Index})
		}
	}
	return found
}
