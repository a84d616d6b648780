package dump

import (
	"context"
	"fmt"
	"slices"

	"github.com/xdp-policer/policer/cmd/internal/report"
	"github.com/xdp-policer/policer/cmd/internal/traits"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

// Offer gives the command that blocks the flood on a device which has a policy, or why there is none.
func (t *Top) Offer(device string, p *policy.Policy) string {
	if t.packets == 0 {
		return ""
	}
	offer := t.survey.Offer()
	if offer.Rule == nil {
		return fmt.Sprintf("\nNo rule to offer: %s.\n", whyNone(offer.Evidence))
	}
	offer.Rule.Name, offer.Rule.Conform = unusedName(p), policy.Action{Do: policy.Drop}
	dropped := "dropped"
	if t.hook.Observing {
		dropped = "would drop"
	}
	return fmt.Sprintf("\nThis rule takes %s of what the limits %s%s:\n  %s --first\n", percent(offer.Refused), dropped, harm(offer), report.SetCommand(device, offer.Rule))
}

func whyNone(e traits.Evidence) string {
	switch e {
	case traits.NoFlood:
		return "too few packets were over a limit"
	case traits.NoOthers:
		return "no other traffic could be told from the flood, which would take some seconds without it"
	default:
		return "whatever takes most of the flood takes much of the other traffic too"
	}
}

func harm(o traits.Offer) string {
	which := "from before or after the flood"
	switch o.Evidence {
	case traits.NoOthers:
		return ". No other traffic could be told from the flood, so look for your clients in the match before you run this"
	case traits.BySource:
		which = "from sources that are no part of the flood"
	default:
	}
	return fmt.Sprintf(", and %s of the other traffic (%s packets %s)", percent(o.Others), report.Count(uint64(o.Samples)), which)
}

func percent(part float64) string {
	const whole = 1e9
	return report.Percent(uint64(part*whole), whole)
}

// unusedName keeps set from changing a rule that is there, such as the last one offered.
func unusedName(p *policy.Policy) string {
	name := "flood"
	isNamed := func(r policy.Rule) bool { return r.Name == name }
	for n := 2; slices.ContainsFunc(p.Rules, isNamed) || slices.ContainsFunc(p.Groups, isNamed); n++ {
		name = fmt.Sprint("flood-", n)
	}
	return name
}

// Comparing gives the dropped packets of a source, and hands the others to [Top.Compare].
func (t *Top) Comparing(source Source) Source { return comparing{source, t} }

type comparing struct {
	Source
	top *Top
}

func (c comparing) Next(ctx context.Context) ([]loader.Sample, error) {
	samples, err := c.Source.Next(ctx)
	return slices.DeleteFunc(samples, func(s loader.Sample) bool {
		if !s.Dropped {
			c.top.Compare(&s)
		}
		return !s.Dropped
	}), err
}
