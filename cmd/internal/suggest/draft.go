package suggest

import (
	"errors"
	"fmt"
	"io"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"

	"github.com/xdp-policer/policer/cmd/internal/capture"
	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/internal/cidr"
	"github.com/xdp-policer/policer/policy"
)

// A bucket whose rate covers the busiest second refuses nothing if it holds two such
// seconds, since a burst may straddle them. Both headrooms leave more than that.
const (
	sourceHeadroom, totalHeadroom = 4, 10
	// A quiet capture says little, so a limit is never less than these. With SYN cookies a host
	// answers far more SYNs than requests, and a lower total would only turn new clients away.
	leastUDPSource, leastUDPTotal = 100, 10_000
	leastSYNSource, leastSYNTotal = 50, 100_000
	leastFragments                = 1000
	// mostServices bounds the kernel memory, which is some MiB for each.
	mostServices = 16
)

var bySource = policy.FlowKey{Src: policy.AddressKey{Used: true, Bits4: 32, Bits6: 64}}

// Draft is a policy for the services in a capture, with the reasons for its numbers.
type Draft struct {
	policy policy.Policy
	// comments are by the name of their rule or group, and those of the whole file under "".
	comments map[string][]string
	guessed  []string
	leftOut  int
}

// NewDraft reads a capture once. Capacities, in bytes or packets, are by the name of their service.
func NewDraft(packets *capture.Reader, capacities map[string]policy.Rate) (*Draft, error) {
	c, err := takeCensus(packets, capacities)
	if err != nil {
		return nil, err
	}
	found := c.served()
	if len(found) == 0 {
		return nil, errors.New("the capture shows no TCP or UDP service in use: capture what the server receives, at a busy time")
	}
	d := &Draft{comments: map[string][]string{}}
	span, unlimited := time.Duration(c.last-c.first), c.packets
	var names []string
	for i, s := range found {
		if i >= mostServices && s.capacity == (policy.Rate{}) {
			d.leftOut++
			continue
		}
		if err := d.add(s, span); err != nil {
			return nil, err
		}
		names, unlimited = append(names, s.name), unlimited-s.packets
	}
	if slices.ContainsFunc(found, func(s *service) bool { return !s.isTCP() }) {
		d.addFragments(c.fragments.peak)
	}
	for _, name := range slices.Sorted(maps.Keys(capacities)) {
		if !slices.Contains(names, name) {
			return nil, fmt.Errorf("--capacity: the capture shows no service %q, only %s", name, english.WordSeries(names, "and"))
		}
	}
	d.comment("", "Sized from %s packets in %s, of which this policy drops none.", report.Count(c.packets), brief(span.Seconds()))
	d.comment("", "%s of them went to no service below. Whatever no rule matches has no limit.", report.Percent(unlimited, c.packets))
	if d.policy.PassMalformed = c.malformed > 0; d.policy.PassMalformed {
		d.comment("", "Malformed packets pass, because the capture has %s. Remove that line to drop them.", report.Count(c.malformed))
	}
	return d, d.policy.Validate()
}

func (d *Draft) comment(name, format string, args ...any) {
	d.comments[name] = append(d.comments[name], fmt.Sprintf(format, args...))
}

// add gives a service a rule that limits each source, under a group for the total.
func (d *Draft) add(s *service, span time.Duration) error {
	all := policy.Match{Proto: only(s.ports[0].proto)}
	for _, p := range s.ports {
		all.DstPort = append(all.DstPort, only(p.number)...)
	}
	total := policy.Rule{Name: s.name + "-total", Fair: policy.Fairness{Fields: bySource}, Remember: time.Hour}
	// Source ports single out a reflection, but the clients of a game or of NTP often all use one.
	total.Fair.Fields.SrcPort = s.name == "dns"
	rule := policy.Rule{Name: s.name, Match: all, Per: bySource, Parent: total.Name}
	noun, leastSource, leastTotal := "packet", uint64(leastUDPSource), uint64(leastUDPTotal)
	if s.isTCP() {
		noun, leastSource, leastTotal = "SYN", leastSYNSource, leastSYNTotal
		rule.Match.TCPFlags = policy.TCPFlags{Set: syn, Clear: ack}
		d.comment(rule.Name, "This limits new connections, and leaves open ones alone.")
	}

	d.comment(total.Name, "Measured: %s had at most %s in a second.", s.name, english.Plural(int(s.metered.peak), noun, ""))
	need := &point{Rate: Rate{Rate: s.capacity}, deepest: s.deepest}
	switch {
	case s.capacity == policy.Rate{}:
		total.Rate = roundUp(max(totalHeadroom*s.metered.peak, leastTotal))
		total = withHeadroom(total, s.metered.peak)
		d.comment(total.Name, "The rate is a guess, far above that. Give what the server can carry with --capacity %s=RATE.", s.name)
		d.guessed = append(d.guessed, s.name)
	case need.isTooSlowFor(span):
		return fmt.Errorf("--capacity: the capture has more %s traffic than %s carries: give a higher rate, or capture good traffic only", s.name, s.capacity)
	default:
		total = proposal(total, need)
		d.comment(total.Name, "The rate is the capacity that you gave.")
	}

	rule.Rate, rule.Burst = roundUp(max(sourceHeadroom*s.sourcePeak, leastSource)), policy.Burst{Time: time.Second}
	if s.sourcePeak > 0 {
		d.comment(rule.Name, "Measured: the busiest source, %s, sent %s in a second.", cidr.Append(nil, s.busiest), english.Plural(int(s.sourcePeak), noun, ""))
	}
	switch {
	case total.Rate.Unit == policy.Packets && report.PerSecond(total.Rate) < report.PerSecond(rule.Rate):
		rule = proposal(rule, need)
		d.comment(rule.Name, "The capacity leaves no room for a lower limit on each source.")
	case sourceHeadroom*s.sourcePeak < leastSource:
		d.comment(rule.Name, "The rate is a guess, which leaves room for busier clients than the capture has.")
	default:
		d.comment(rule.Name, "The rate is %d times that, rounded up.", sourceHeadroom)
	}
	d.policy.Groups, d.policy.Rules = append(d.policy.Groups, total), append(d.policy.Rules, rule)

	if s.isTCP() && total.Rate.Unit == policy.Bytes {
		open := policy.Rule{Name: s.name + "-open", Match: all, Parent: total.Name}
		d.comment(open.Name, "The capacity is a bit rate, so open connections count towards it too.")
		d.policy.Rules = append(d.policy.Rules, open)
	}
	return nil
}

func (d *Draft) addFragments(peak uint64) {
	r := policy.Rule{
		Name: "udp-fragments", Match: policy.Match{Proto: only[uint8](udp), Fragment: policy.OnlyFragments},
		Rate: roundUp(max(totalHeadroom*peak, leastFragments)), Burst: policy.Burst{Time: time.Second},
	}
	d.comment(r.Name, "Later fragments have no port, so the rules above miss most of a flood of large datagrams.")
	d.comment(r.Name, "Measured: at most %s in a second. The rate is a guess, far above that.", english.Plural(int(peak), "fragment", ""))
	d.policy.Rules = append(d.policy.Rules, r)
}

func only[T uint8 | uint16](n T) []policy.Range {
	return []policy.Range{{First: uint32(n), Last: uint32(n)}}
}

// roundUp returns the first round packet rate that is no less, or the highest there is.
func roundUp(perSecond uint64) (rate policy.Rate) {
	for _, step := range ladder(policy.Packets) {
		if rate = step.Rate; report.PerSecond(rate) >= float64(perSecond) {
			break
		}
	}
	return rate
}

// Write writes the policy file, with each comment above its rule or group.
func (d *Draft) Write(w io.Writer) error {
	var plain, text strings.Builder
	if _, err := d.policy.WriteTo(&plain); err != nil {
		return err
	}
	explain := func(indent, name string) {
		for _, comment := range d.comments[name] {
			fmt.Fprintf(&text, "%s# %s\n", indent, comment)
		}
	}
	explain("", "")
	for line := range strings.Lines(plain.String()) {
		if name, isEntry := strings.CutPrefix(line, "  - name: "); isEntry {
			explain("  ", strings.TrimSpace(name))
		}
		text.WriteString(line)
	}
	_, err := io.WriteString(w, text.String())
	return err
}

// Remarks say what the operator has yet to decide.
func (d *Draft) Remarks() (remarks []string) {
	if len(d.guessed) > 0 {
		remarks = append(remarks, fmt.Sprintf("the total rate is a guess for %s; give what the server can carry, as in --capacity %s=50kpps",
			english.WordSeries(d.guessed, "and"), d.guessed[0]))
	}
	if d.leftOut > 0 {
		remarks = append(remarks, fmt.Sprintf("only the %d busiest services have limits, which leaves out %d; "+
			"size a range of ports as one rule, with --dport in place of --policy", mostServices, d.leftOut))
	}
	return remarks
}
