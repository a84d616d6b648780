// Package dump shows the packets that a policer has dropped: as lines, as a pcapng
// file, or summed up.
package dump

import (
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/dustin/go-humanize"
	"github.com/dustin/go-humanize/english"

	"github.com/xdp-policer/policer/loader"
)

// Source gives samples as a [loader.Dump] does.
type Source interface {
	Next(context.Context) ([]loader.Sample, error)
	Lost() uint64
}

// Output is a form in which samples are shown.
type Output interface {
	Add(*loader.Sample) error
	// Flush is called often enough for a reader to follow the traffic.
	Flush() error
}

// Run gives the outputs count samples or, with 0, all until ctx is done. It tells
// remark whenever the rate of sampling changes, and the totals at the end.
func Run(ctx context.Context, source Source, count int, outputs []Output, remark func(string)) error {
	t := tally{oneIn: 1}
	defer func() { remark(t.summary(source.Lost())) }()
	for count == 0 || t.shown < count {
		samples, err := source.Next(ctx)
		if count > 0 {
			samples = samples[:min(len(samples), count-t.shown)]
		}
		if news := t.add(samples); news != "" {
			remark(news)
		}
		for _, out := range outputs {
			if err := show(out, samples); err != nil {
				return err
			}
		}
		if errors.Is(err, io.EOF) {
			break
		} else if err != nil {
			return err
		}
	}
	return nil
}

func show(out Output, samples []loader.Sample) error {
	for i := range samples {
		if err := out.Add(&samples[i]); err != nil {
			return err
		}
	}
	return out.Flush()
}

type tally struct {
	shown int
	// stoodFor estimates the frames that those shown were taken from.
	stoodFor, oneIn int64
}

func (t *tally) add(samples []loader.Sample) (news string) {
	before := t.oneIn
	for i := range samples {
		t.oneIn = int64(samples[i].OneIn)
		t.shown, t.stoodFor = t.shown+1, t.stoodFor+t.oneIn
	}
	switch t.oneIn {
	case before:
		return ""
	case 1:
		return "no longer sampling"
	}
	return fmt.Sprintf("sampling 1 in %s packets", humanize.Comma(t.oneIn))
}

func (t *tally) summary(lost uint64) string {
	text := humanize.Comma(int64(t.shown)) + " " + english.PluralWord(t.shown, "packet", "")
	if t.stoodFor > int64(t.shown) {
		text += ", sampled from about " + humanize.Comma(t.stoodFor)
	}
	if lost > 0 {
		text += fmt.Sprintf("; %s more found the buffer full", humanize.Comma(int64(lost)))
	}
	return text
}
