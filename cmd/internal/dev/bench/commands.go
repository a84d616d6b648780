package main

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/policy"
)

// The commands of a round, in their order.
const (
	firstApply = "apply"
	rateEdit   = "set a rate"
	ruleChange = "set a new rule"
	laterApply = "apply over another policy"
)

var commands = []string{firstApply, rateEdit, ruleChange, laterApply}

func commandExperiments(binary string, rounds int) []experiment {
	const section = "Commands"
	return []experiment{
		{section, "10 rules", func() ([]result, error) {
			times, err := timeCommands(binary, 10, rounds)
			if err != nil {
				return nil, err
			}
			return commandResults(10, times, map[string]float64{rateEdit: 50, ruleChange: 300, laterApply: 300}), nil
		}},
		{section, "10,000 and 100,000 rules", func() ([]result, error) { return timeLargePolicies(binary, min(rounds, slowRounds)) }},
		{section, "listing 1,000,000 flows", func() ([]result, error) { return timeListing(binary, min(rounds, slowRounds)) }},
	}
}

func timeListing(binary string, rounds int) ([]result, error) {
	const flows = 1_000_000
	p, err := newPoliced(oneRule("per: src, rate: 1/hour, max-flows: 1048576"))
	if err != nil {
		return nil, err
	}
	defer p.close()
	if err := sweepDevice(p.bed, traffic{sources: flows}); err != nil {
		return nil, err
	}
	var times samples
	for range rounds {
		start := time.Now()
		listing, err := output(p.bed.Inside, "", binary, "flows", testbed.Device)
		if err != nil {
			return nil, err
		}
		times = append(times, 1000*time.Since(start).Seconds())
		if lines := strings.Count(listing, "\n"); lines < flows*999/1000 {
			return nil, fmt.Errorf("%d flows were listed in %d lines", flows, lines)
		}
	}
	return []result{alone("1,000,000 flows: list them all", "ms", times, 2000)}, nil
}

func commandResults(rules uint32, times map[string]samples, atMost map[string]float64) (results []result) {
	for _, command := range commands {
		results = append(results, alone(fmt.Sprintf("%s rules: %s", humanize.Comma(int64(rules)), command), "ms", times[command], atMost[command]))
	}
	return results
}

func timeLargePolicies(binary string, rounds int) ([]result, error) {
	const tiny, small, large = 10, 10_000, 100_000
	times := map[uint32]map[string]samples{}
	for _, rules := range []uint32{tiny, small, large} {
		var err error
		if times[rules], err = timeCommands(binary, rules, rounds); err != nil {
			return nil, err
		}
	}
	// The fixed cost of loading the program would hide a cost that grows faster than the rules.
	perRule := func(rules uint32) samples {
		return combine(times[rules][firstApply], times[tiny][firstApply], func(all, fixed float64) float64 { return 1000 * (all - fixed) / float64(rules) })
	}
	return slices.Concat(
		commandResults(small, times[small], nil),
		commandResults(large, times[large], map[string]float64{firstApply: 5000, rateEdit: 500, laterApply: 5000}),
		[]result{linearity("100,000 rules: apply, for each rule", "µs", perRule(large), perRule(small))},
	), nil
}

// timeCommands returns each command's milliseconds, from the start of its process to the end.
func timeCommands(binary string, rules uint32, rounds int) (map[string]samples, error) {
	folder, err := os.MkdirTemp("", "policer-bench")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(folder)
	file := filepath.Join(folder, "policy.yaml")
	if err := os.WriteFile(file, []byte(hostRules(rules, customerRate)), 0o600); err != nil {
		return nil, err
	}
	bed, err := testbed.New()
	if err != nil {
		return nil, err
	}
	defer bed.Close()

	arguments := map[string][]string{
		firstApply: {"apply", testbed.Device, file},
		rateEdit:   {"set", testbed.Device, "h0", "--rate", "200mbit"},
		ruleChange: append([]string{"set", testbed.Device}, strings.Fields("dns --proto udp --dport 53 --per src --rate 100pps")...),
		laterApply: {"apply", testbed.Device, file},
	}
	times := map[string]samples{}
	for round := range rounds {
		for _, command := range commands {
			start := time.Now()
			if _, err := output(bed.Inside, "", binary, arguments[command]...); err != nil {
				return nil, err
			}
			times[command] = append(times[command], 1000*time.Since(start).Seconds())
			if round == 0 && command == ruleChange {
				if err := checkEdited(bed, rules); err != nil {
					return nil, err
				}
			}
		}
		if err := detach(bed); err != nil {
			return nil, err
		}
	}
	return times, nil
}

func checkEdited(bed *testbed.Bed, rules uint32) error {
	r, err := read(bed.Inside, testbed.Device)
	if err != nil {
		return err
	}
	isEdited := func(rule policy.Rule) bool { return rule.Name == "h0" && rule.Rate.String() == "200mbit" }
	if len(r.policy.Rules) != int(rules)+1 || !slices.ContainsFunc(r.policy.Rules, isEdited) {
		return fmt.Errorf("the commands succeeded, but left %d rules or the old rate", len(r.policy.Rules))
	}
	return nil
}

// output runs a program in a namespace, and returns what it prints.
func output(n *testbed.Namespace, input, program string, arguments ...string) (string, error) {
	var printed, complaints strings.Builder
	cmd := exec.Command(program, arguments...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr = strings.NewReader(input), &printed, &complaints
	if err := n.Run(cmd); err != nil {
		return "", fmt.Errorf("%v: %w: %s", cmd, err, strings.TrimSpace(complaints.String()))
	}
	return printed.String(), nil
}
