package flood_test

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/cmd/internal/dev/testbed/bedtest"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
	"github.com/xdp-policer/policer/policy/model"
)

// engine is the real program or the model, on a supplied clock.
type engine interface {
	Run(now uint64, frame []byte, length int) (policy.Verdict, error)
	Apply(now uint64, p *policy.Policy) error
	Counters() (policy.Counters, error)
}

type modelEngine struct{ *model.Policer }

func (m modelEngine) Run(now uint64, frame []byte, length int) (policy.Verdict, error) {
	return m.Policer.Run(now, frame, length), nil
}

func (m modelEngine) Counters() (policy.Counters, error) { return m.Policer.Counters(), nil }

type starter func(t *testing.T, text string) engine

func startModel(t *testing.T, text string) engine {
	m, err := model.New(parse(t, text))
	must(t, err)
	return modelEngine{m}
}

func startKernel(t *testing.T, text string) engine {
	s, err := loader.NewSimulator(parse(t, text), 0)
	return closedLater(t, s, err)
}

func startTC(t *testing.T, text string) engine {
	s, err := loader.NewTCSimulator(parse(t, text), 0, true)
	return closedLater(t, s, err)
}

func closedLater(t *testing.T, s *loader.Simulator, err error) engine {
	if errors.Is(err, os.ErrPermission) {
		bedtest.Skip(t, "needs root: %v", err)
	}
	must(t, err)
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func inBothEngines(t *testing.T, test func(t *testing.T, start starter)) {
	t.Run("model", func(t *testing.T) { test(t, startModel) })
	t.Run("kernel", func(t *testing.T) { test(t, startKernel) })
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func parse(t *testing.T, text string) *policy.Policy {
	t.Helper()
	p, err := policy.Parse("policy", strings.NewReader(text))
	must(t, err)
	return p
}

type packet struct {
	at       time.Duration
	from     netip.AddrPort
	dst      netip.Addr
	port     uint16
	mac      byte
	length   int
	streamID int
	// frame, unless nil, takes the place of the addresses, the ports and the length.
	frame []byte
}

var blank4, blank6 = testbed.From("192.0.2.1"), testbed.From("2001:db8::1")

func (p packet) passes(e engine) (bool, error) {
	frame := p.frame
	if frame == nil {
		frame = p.blankFrame()
	}
	verdict, err := e.Run(uint64(p.at), frame, max(p.length, len(frame)))
	return !verdict.Dropped, err
}

// blankFrame leaves the checksums wrong, which no engine reads.
func (p packet) blankFrame() []byte {
	const ipv4Source, ipv6Source = 14 + 12, 14 + 8
	blank, at, size := blank4, ipv4Source, 4
	if p.from.Addr().Is6() {
		blank, at, size = blank6, ipv6Source, 16
	}
	frame := slices.Clone(blank)
	frame[11] = p.mac
	copy(frame[at:], p.from.Addr().AsSlice())
	copy(frame[at+size:], p.dst.AsSlice())
	binary.BigEndian.PutUint16(frame[at+2*size:], p.from.Port())
	binary.BigEndian.PutUint16(frame[at+2*size+2:], p.port)
	return frame
}
