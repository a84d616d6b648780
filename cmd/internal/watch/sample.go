package watch

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/xdp-policer/policer/loader"
)

const (
	// A dump that the operator starts waits for as long as a spell of sampling can take.
	longestSpell = 300 * time.Millisecond
	// Each spell adds at most so many samples, so that no one moment outweighs the others.
	samplesInSpell = 256
	// Spells grow rarer as an incident goes on, up to this.
	longestPause = 30 * time.Second
)

// isDue holds while the incident's level drops heavily, and has not been sampled lately.
func (in *incident) isDue(readAt time.Time) bool {
	return in.total.level != level{} && in.until.Equal(readAt) && !in.sampleAt.After(readAt)
}

// sample takes a few of the packets that the incident's level drops.
func (in *incident) sample(ctx context.Context, hook string) error {
	in.sampleAt = in.until // a failure is tried again at the next reading
	name := cmp.Or(in.total.rule, in.total.group)
	options := loader.DumpOptions{Rule: name, Yield: true}
	if name == malformed {
		options.Rule = ""
	}
	dump, err := loader.StartDump(hook, options)
	if err != nil {
		return fmt.Errorf("taking no samples: %w", err)
	}
	defer dump.Close()
	in.sampleAt = in.until.Add(min(in.until.Sub(in.since)/2, longestPause))
	ctx, cancel := context.WithTimeout(ctx, longestSpell)
	defer cancel()
	for taken := 0; err == nil && taken < samplesInSpell; {
		var samples []loader.Sample
		samples, err = dump.Next(ctx)
		for i := range samples {
			if s := &samples[i]; taken < samplesInSpell && cmp.Or(s.RefusedBy, s.Rule, malformed) == name {
				s.OneIn = 1
				in.samples.Add(s)
				taken++
			}
		}
	}
	if errors.Is(err, io.EOF) {
		return nil
	}
	return err
}
