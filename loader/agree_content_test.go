package loader_test

import (
	"bytes"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
	"github.com/xdp-policer/policer/policy/model"
)

func (d *dice) icmpName() string {
	return anyOf(d, "echo-request", "destination-unreachable", "time-exceeded", "redirect", "source-quench", "neighbour-solicitation")
}

func (d *dice) payload() policy.Payload {
	value := make([]byte, anyOf(d, 1, 2, 8, 9, 1+d.IntN(policy.LongestPayload)))
	mask, hasGaps := bytes.Repeat([]byte{0xff}, len(value)), d.oneIn(2)
	for i := range value {
		if hasGaps {
			mask[i] = anyOf[byte](d, 0xff, 0xff, 0xf0, 0x0f, 0)
		}
		value[i] = anyOf(d, 0, 0xff, 'A', byte(d.Uint32())) & mask[i]
	}
	last := policy.PayloadReach - len(value)
	return policy.Payload{Offset: uint8(anyOf(d, 0, 0, 3, d.IntN(last), last)), Bytes: string(value), Mask: string(mask)}
}

// longestZone takes all 255 bytes of a name.
var longestZone = strings.Repeat("a.", 95) + strings.Repeat("z", 63)

func (d *dice) zone() string {
	labels := someOf(d, 4, func() string { return anyOf(d, "a", "l", "z", "example", "anexample", "x-1_", strings.Repeat("9", 57)) })
	return anyOf(d, strings.Join(labels, "."), strings.Join(labels, "."), labels[0], anyOf(d, ".", longestZone, longestZone[4:]))
}

// query is a DNS message that ends with its question.
func query(name string, dnsType uint16) []byte {
	message := words(0x1234, 0x0100, 1, 0, 0, 0)
	for label := range strings.FieldsFuncSeq(name, func(c rune) bool { return c == '.' }) {
		message = append(append(message, byte(len(label))), label...)
	}
	return append(append(message, 0), words(dnsType, 1)...)
}

// nearQuery asks for a name in one of the zones, or for one that only looks like that.
func (d *dice) nearQuery(m *policy.Match) []byte {
	zone := d.zone()
	if len(m.DNSZone) > 0 {
		zone = anyOf(d, m.DNSZone...)
	}
	first, _, _ := strings.Cut(zone, ".")
	name := []byte(anyOf(d, "", "", "", "www.", "a.b.", "an", "xL", "x"+string(rune(len(first)))) + zone[anyOf(d, 0, 0, 0, 0, 1):])
	for i, c := range name {
		if 'a' <= c && c <= 'z' && d.oneIn(4) {
			name[i] -= 'a' - 'A'
		}
	}
	if len(name) > 0 && d.oneIn(8) {
		name[d.IntN(len(name))] ^= anyOf[byte](d, 0x20, 0x40, 0x80)
	}
	return query(string(name), uint16(d.near(m.DNSType, 1, 255)))
}

func (d *dice) aimPayload(w *wire, m *policy.Match) {
	if w.proto = anyOf[uint8](d, 6, 17, 17, w.proto); packets.ReadsDNS(m) {
		w.proto, w.payload = anyOf(d, 17, 17, w.proto), d.nearQuery(m)
	}
	if len(m.Payload) > 0 {
		p := anyOf(d, m.Payload...)
		w.payload = append(w.payload, make([]byte, max(int(p.Offset)+len(p.Bytes)-len(w.payload), 0))...)
		for i := range len(p.Bytes) {
			w.payload[int(p.Offset)+i] = p.Bytes[i] | byte(d.Uint32())&^p.Mask[i]
		}
		if d.oneIn(6) {
			w.payload[int(p.Offset)+d.IntN(len(p.Bytes))] ^= 1 << d.IntN(8)
		}
	}
	if len(m.Length)+len(m.IPLength) == 0 && d.oneIn(2) {
		w.payload, w.length = w.payload[:len(w.payload)-anyOf(d, 0, 0, 1)], 1
	}
}

func (d *dice) firewallMark() policy.Mark {
	mask := anyOf(d, math.MaxUint32, math.MaxUint32, 0xf0, 1, 1<<31, d.Uint32()|1)
	return policy.Mark{Value: anyOf(d, 0, 0x10, 0x11, math.MaxUint32, d.Uint32()) & mask, Mask: mask}
}

// contentKeys are those that only a policy that names one has read.
var contentKeys = matchKeys[len(matchKeys)-8:]

// Each rule has keys that the others lack, so that what one packet leaves in the scratch meets the next.
//
//kernels:chosen
func TestAgreeOnContent(t *testing.T) {
	reached := duels(t, 14, 2, func(d *dice, p *policy.Policy, seed int) {
		for keys := range 24 {
			d.addRule(p, func(r *policy.Rule) {
				for range 2 - keys/12 {
					anyOf(d, contentKeys...)(d, &r.Match)
				}
				d.setMeter(r, policy.TwoColor)
				d.setPer(r)
				if r.Per.TTL, r.Per.IPLength = d.oneIn(2), d.oneIn(2); runsOnTC(seed) {
					r.Per.Mark, r.Match.Mark = d.oneIn(3), anyOf(d, nil, nil, someOf(d, 3, d.firewallMark))
				}
			})
		}
	}, func(d *duel) {
		for range 3000 {
			m := &d.policy.Rules[d.IntN(len(d.policy.Rules))].Match
			mark := anyOf(d.dice, append([]policy.Mark{d.firewallMark()}, m.Mark...)...)
			d.mark, d.segmentSize = mark.Value|d.Uint32()&^mark.Mask, anyOf(d.dice, 0, 0, 0, 1+d.IntN(300))
			// Padding must not pass for payload.
			frame := append(d.aim(m).bytes(), make([]byte, anyOf(d.dice, 0, 0, 6))...)
			length := len(frame)
			if d.oneIn(8) {
				frame, length = d.damage(frame)
			} else if d.oneIn(8) {
				frame = frame[:max(len(frame)-1-d.IntN(8), 0)]
			}
			d.noteKeysOf(d.send(frame, length))
			d.send(frame, length)
		}
	})
	for key := range strings.FieldsSeq("ttl ip-length tcp-window icmp-type icmp-code payload dns-type dns-zone mark") {
		reached.expect(t, 300, event{what: key})
	}
	reached.expect(t, 300, event{what: "outcome", meter: policy.TwoColor, outcome: policy.Exceed})
}

func (d *duel) noteKeysOf(v policy.Verdict) {
	if v.Rule >= 0 {
		for key := range (&policy.Rule{Match: d.policy.Rules[v.Rule].Match}).Settings() {
			d.reached[event{what: key}]++
		}
	}
}

const byContent = `
rules:
  - {name: any, match: {dns-zone: example.com, dns-type: any}}
  - {name: source, match: {payload: "0:ffffffff54"}}
  - {name: get, match: {payload: "4:'GET '"}}
  - {name: ping, match: {icmp-type: echo-request, icmp-code: 0}}
  - {name: far, match: {ttl: 3, ip-length: 100}}
  - {name: closed, match: {tcp-window: 513}}`

const (
	asksAny = iota
	sourceQuery
	getRequest
	ping
	farAway
	smallWindow
	noRule = -1
)

func TestBothEnginesFindContentBehindEveryHeader(t *testing.T) {
	question, source := query("WWW.Example.com", 255), []byte("\xff\xff\xff\xffT")
	onBothEngines(t, byContent, func(_ *testing.T, e engine) {
		for _, w := range []wire{{}, {tags: []uint16{1, 2, 3}, options: 10}, {labels: 2}, {ppp: 2}, {src: someIPv6}, dnsBehind(0, 51, 60), {fragment: firstFragment}} {
			expect := func(rule int, change func(*wire)) {
				changed := w
				change(&changed)
				e.expectRule(fmt.Sprintf("%+v", changed), changed.bytes(), rule)
			}
			icmp, echo := uint8(1), uint16(8<<8)
			if w.src.Is6() {
				icmp, echo = 58, 128<<8
			}
			expect(asksAny, func(w *wire) { w.payload = question })
			expect(noRule, func(w *wire) { w.payload, w.length = question[:len(question)-1], 1 })
			expect(noRule, func(w *wire) { w.payload = query("anexample.com", 255) })
			expect(noRule, func(w *wire) { w.payload = query("x\x07example.com", 255) })
			expect(noRule, func(w *wire) { w.payload, w.proto = question, 6 })
			expect(noRule, func(w *wire) { w.payload, w.fragment = question, laterFragment })
			expect(sourceQuery, func(w *wire) { w.payload, w.length = source, 1 })
			expect(noRule, func(w *wire) { w.payload, w.length = source[:4], 1 })
			expect(getRequest, func(w *wire) { w.payload, w.proto, w.tcpOptions = []byte("....GET /"), 6, 3 })
			expect(ping, func(w *wire) { w.proto, w.sport = icmp, echo })
			expect(noRule, func(w *wire) { w.proto, w.sport = icmp, echo|1 })
			expect(noRule, func(w *wire) { w.proto, w.sport = icmp, echo^(8^128)<<8 })
			expect(farAway, func(w *wire) { w.hops, w.fragment, w.length = 3, laterFragment, len(w.link())+100 })
			expect(smallWindow, func(w *wire) { w.proto, w.window = 6, 513 })
		}
	})
}

// The kernel gives a test frame's first buffer about 3,500 bytes.
//
//kernels:chosen
func TestBothEnginesFindContentBeyondTheFirstBuffer(t *testing.T) {
	onBothEngines(t, byContent, func(_ *testing.T, e engine) {
		for words := 200; words < 254; words++ {
			w := dnsBehind(0, 60)
			w.longExtension, w.payload, w.length = words, query("www.example.com", 255), 6000
			e.expectRule(fmt.Sprint("a question behind ", words), w.bytes(), asksAny)
			w.proto, w.payload, w.window = 6, nil, 513
			e.expectRule(fmt.Sprint("a window behind ", words), w.bytes(), smallWindow)
			w.payload = []byte("....GET /")
			e.expectRule(fmt.Sprint("a request behind ", words), w.bytes(), getRequest)
		}
	})
}

func TestMergedFrameMatchesAsItsFirstSegment(t *testing.T) {
	needKernel(t)
	p := policyOf(t, byContent)
	kernel, err := loader.NewTCSimulator(p, 0, true)
	must(t, err)
	defer kernel.Close()
	frame := wire{hops: 3, payload: []byte("....GET /"), length: 1000}.bytes()
	for size, want := range map[int]int{8: getRequest, 7: noRule} {
		f := model.Frame{Data: frame, SegmentSize: size}
		got, err := kernel.RunFrame(0, f)
		must(t, err)
		expectEqual(t, fmt.Sprint("the rules with segments of ", size), [2]int{got.Rule, newModel(t, p).RunFrame(0, f).Rule}, [2]int{want, want})
	}
	got, err := kernel.RunFrame(0, model.Frame{Data: wire{hops: 3, length: 1000}.bytes(), SegmentSize: 72})
	must(t, err)
	expectEqual(t, "the rule for segments of 100 bytes", got.Rule, farAway)
}

func TestFlowsGiveTheirTTLLengthAndMark(t *testing.T) {
	needKernel(t)
	s := newSimulator(t, policyOf(t, oneRule("per: [ttl, ip-length, mark], rate: 1pps")), 0)
	_, err := s.RunFrame(1, model.Frame{Data: wire{hops: 57, length: 314}.bytes(), Mark: 0xfedcba98})
	must(t, err)
	flows, err := s.View(t, 1).Flows("r")
	must(t, err)
	if got := slices.Collect(flows); len(got) != 1 || got[0].TTL != 57 || got[0].IPLength != 300 || got[0].Mark != 0xfedcba98 {
		t.Errorf("got %+v", got)
	}
}

func TestBothEnginesShareByTTLAndByLength(t *testing.T) {
	for key, loud := range map[string]wire{"ttl": {hops: 250}, "ip-length": {length: 65}} {
		onBothEngines(t, oneRule("rate: 1000pps, fair: "+key), func(t *testing.T, e engine) {
			const sent = 100
			passed := 0
			for i := range 10 * sent {
				at := time.Duration(i) * time.Millisecond
				if e.passes(at, loud.bytes(), 5); i%10 == 0 {
					passed += e.passes(at, wire{}.bytes(), 1)
				}
			}
			if passed < sent*95/100 {
				t.Errorf("fair: %s passed %d of %d packets beside a flood", key, passed, sent)
			}
		})
	}
}

// FuzzDNSQuestion needs root. The rules tell apart most of what a parser could make of a message.
func FuzzDNSQuestion(f *testing.F) {
	needKernel(f)
	p := &policy.Policy{}
	for _, zone := range []string{longestZone, longestZone[2:], "a.example.com", "example.com", "com", "a.a.a", "a.a", "l.a", "a", "l", "z", "0", "."} {
		for _, types := range []policy.Range{{First: 1, Last: 1}, {Last: 255}, {Last: 65535}} {
			match := policy.Match{DNSZone: []string{zone}, DNSType: []policy.Range{types}}
			p.Rules = append(p.Rules, policy.Rule{Name: fmt.Sprint("r", len(p.Rules)), Match: match})
		}
		f.Add(query(zone, 1))
		f.Add(query("Z"+strings.ToUpper(zone), 256))
	}
	header := query(".", 1)[:12]
	for _, rest := range []string{"", "\x00", "\x00\x00\x01\x00", "\xc0\x0c\x00\x01\x00\x01", "\x01a\xc0\x00\x00\x01\x00\x01", "\x3f", "\x03L\x01a\x00\x00\x01\x00\x01"} {
		f.Add(slices.Concat(header, []byte(rest)))
	}
	f.Add(query(strings.Repeat("a", 64), 1))
	f.Add(query(strings.Repeat("a.", 127), 1))
	f.Add(query(strings.Repeat("a.", 128), 1))
	f.Add(slices.Concat(make([]byte, 12), query("a", 1)[12:]))
	kernel, err := loader.NewSimulator(p, 0)
	must(f, err)
	defer kernel.Close()
	oracle, err := model.New(p)
	must(f, err)
	f.Fuzz(func(t *testing.T, message []byte) {
		frame := wire{payload: message[:min(len(message), 1400)], length: 1}.bytes()
		got, err := kernel.Run(0, frame, len(frame))
		if want := oracle.Run(0, frame, len(frame)); err != nil || got != want || got.Dropped || got.Malformed {
			t.Fatalf("%q: the kernel gives %+v (error %v), and the model %+v; want one verdict, which passes", message, got, err, want)
		}
	})
}
