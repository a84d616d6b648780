package main

import (
	"fmt"
	"time"
)

func goodputExperiments(rounds int) []experiment {
	return []experiment{{"TCP", "the default burst, in native mode", func() (results []result, err error) {
		for _, megabits := range []float64{10, 100, 1000} {
			var shares samples
			for range min(rounds, slowRounds) {
				share, err := goodputShare(megabits)
				if err != nil {
					return nil, err
				}
				shares = append(shares, share)
			}
			results = append(results, compare(fmt.Sprintf("one connection at %vmbit in native mode", megabits), "% of burst + rate × time",
				map[string]samples{thePolicer: shares}, "", target{AtLeast: 90, AtMost: 100}))
		}
		return results, nil
	}}}
}

func goodputShare(megabits float64) (float64, error) {
	const defaultBurst = 250 * time.Millisecond
	p, err := newPoliced(fmt.Sprintf("rules: [{name: r, match: {proto: tcp}, rate: %vmbit}]", megabits))
	if err != nil {
		return 0, err
	}
	defer p.close()
	if err := p.bed.Address(); err != nil {
		return 0, err
	}
	// A transfer that ends in a retransmission timeout leaves a burst unused.
	arrived, within, err := p.bed.Transfer(6 * time.Second)
	return 100 * float64(8*arrived) / (megabits * 1e6 * (defaultBurst + within).Seconds()), err
}
