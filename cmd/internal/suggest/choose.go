package suggest

import (
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/capture"
	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/policy"
)

// Survey measures round rates over the whole range of a unit, since a pipe can
// be read only once, and keeps those around the rate that it proposes.
func Survey(packets *capture.Reader, rule *policy.Rule, unit policy.Unit) (*Curve, error) {
	c, err := Measure(packets, rule, ladder(unit))
	if err == nil {
		c.narrow()
	}
	return c, err
}

// ladder runs from 1kbit or 1pps to the highest rate there is.
func ladder(unit policy.Unit) (rates []Rate) {
	suffix := map[policy.Unit]string{policy.Bytes: "kbit", policy.Packets: "pps"}[unit]
	for decade := 1; ; decade *= 10 {
		for _, tenths := range []int{10, 15, 20, 30, 50, 70} {
			if tenths*decade%10 != 0 {
				continue
			}
			rate, err := policy.ParseRate(strconv.Itoa(tenths*decade/10) + suffix)
			if err != nil {
				return rates
			}
			rates = append(rates, Rate{rate, rate.String()})
		}
	}
}

// keepsUp tells a rate that carries the traffic from one at which the burst only
// stores what the rate cannot, and would grow with a longer capture.
func (c *Curve) keepsUp(p point) bool {
	if c.span() == 0 {
		return p.refill() <= 1
	}
	return p.refill() <= min(1, c.span().Seconds()/10)
}

// narrow proposes the rate after the first that keeps up. It keeps a few rates
// below, and those above for as long as they make the burst much smaller.
func (c *Curve) narrow() {
	const below, leastAbove, mostAbove = 5, 2, 10
	top := len(c.points) - 1
	chosen := top
	if i := slices.IndexFunc(c.points, c.keepsUp); i >= 0 {
		chosen = min(i+1, top)
	}
	last, furthest := min(chosen+leastAbove, top), min(chosen+mostAbove, top)
	for 4*c.points[last].burst() > 5*c.points[furthest].burst() {
		last++
	}
	first := max(chosen-below, 0)
	c.points, c.chosen = c.points[first:last+1], []int{chosen - first}
}

// proposal is a rule with the rate of a point, and headroom above its burst.
func proposal(r policy.Rule, p *point) policy.Rule {
	r.Rate, r.Burst = p.Rate.Rate, policy.Burst{}
	return withHeadroom(r, p.burst())
}

// withHeadroom gives a rule twice the burst that it needs, in round figures. That
// is never below the default burst, which TCP needs whatever the capture shows.
func withHeadroom(r policy.Rule, need uint64) policy.Rule {
	tokens := 2 * need
	if r.Fair != (policy.Fairness{}) {
		tokens *= 4 // only the first quarter of a fair bucket refuses nobody
	}
	step := uint64(math.Pow10(max(len(strconv.FormatUint(tokens, 10))-2, 0)))
	r.Burst = policy.Burst{Tokens: max((tokens+step-1)/step*step, r.CommittedBurst().At(r.Rate)), InBytes: r.Rate.Unit == policy.Bytes}
	return r
}

// madeFair is a shared bucket that looks after its regular sources. Source ports
// single out a reflection, which only UDP has.
func madeFair(r policy.Rule) (policy.Rule, error) {
	keys := "src"
	if report.Setting(&r, "proto") == "udp" && len(r.Match.SrcPort) == 0 {
		keys = "src,sport"
	}
	r.Remember = time.Hour
	err := r.Set("fair", keys)
	return r, err
}

// command is the line that sets a rule, or a comment on why none can.
func command(r policy.Rule) string {
	if err := (&policy.Policy{Rules: []policy.Rule{r}}).Validate(); err != nil {
		return "# " + err.Error()
	}
	return report.SetCommand("DEV", &r)
}
