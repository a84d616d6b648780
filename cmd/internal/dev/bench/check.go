package main

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/xdp-policer/policer/cmd/internal/dev/release"
)

// A round takes about ten seconds.
const checkedRules, checkRounds = 200_000, 3

// checkExperiments time check, with all its warnings, against the last release's.
func checkExperiments(binary string, rounds int) (all []experiment) {
	for _, shape := range []struct {
		name string
		text func() string
	}{
		{"subscribers in groups", subscriberRules},
		{"rules, half of them bans", banRules},
	} {
		name := "check 200,000 " + shape.name
		all = append(all, experiment{"Commands", name, func() ([]result, error) { return timeCheck(name, binary, shape.text(), min(rounds, checkRounds)) }})
	}
	return all
}

func timeCheck(work, binary, text string, rounds int) ([]result, error) {
	const theRelease, atMost = "the release", 1.5
	released, err := release.Last.Binary()
	if err != nil {
		return nil, err
	}
	folder, err := os.MkdirTemp("", "policer-bench")
	if err != nil {
		return nil, err
	}
	defer os.RemoveAll(folder)
	file := filepath.Join(folder, "policy.yaml")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		return nil, err
	}
	times := map[string]samples{}
	for range rounds {
		for name, program := range map[string]string{thePolicer: binary, theRelease: released} {
			start := time.Now()
			if out, err := exec.Command(program, "check", file).CombinedOutput(); err != nil {
				return nil, fmt.Errorf("%s check: %w: %s", program, err, out)
			}
			times[name] = append(times[name], 1000*time.Since(start).Seconds())
		}
	}
	return []result{compare(work, "ms", times, theRelease, target{AtMost: atMost})}, nil
}

// subscriberRules are dual-stack and guaranteed, under three levels of groups, behind a few services.
func subscriberRules() string {
	const services, cabinets, sites = 20, 1000, 10
	var text strings.Builder
	text.WriteString("groups:\n- {name: link, rate: 400gbit}\n")
	for i := range sites {
		fmt.Fprintf(&text, "- {name: site%d, rate: 100gbit, parent: link}\n", i)
	}
	for i := range cabinets {
		fmt.Fprintf(&text, "- {name: c%d, rate: 2gbit, parent: site%d}\n", i, i%sites)
	}
	text.WriteString("rules:\n")
	for i := range services {
		fmt.Fprintf(&text, "- {name: s%d, match: {proto: tcp, dport: %d}, rate: 1gbit}\n", i, 1+i)
	}
	for i := range uint32(checkedRules - services) {
		fmt.Fprintf(&text, "- {name: h%d, match: {dst: [%v, '2001:db8:%x:%x::/64']}, rate: 100mbit, guarantee: 1mbit, parent: c%d}\n",
			i, source(i), i>>16, i&0xffff, i%cabinets)
	}
	return text.String()
}

// banRules alternate limits on subnets with bans that none of them meets, so that each search runs its full length.
func banRules() string {
	random := rand.New(rand.NewPCG(1, 2))
	var text strings.Builder
	text.WriteString("rules:\n")
	for i := range uint32(checkedRules / 2) {
		fmt.Fprintf(&text, "- {name: n%d, match: {src: '2001:db8:%x:%x::/64'}, rate: 100mbit}\n", i, i>>16, i&0xffff)
		fmt.Fprintf(&text, "- {name: b%d, match: {src: %v}, conform: drop}\n", i, source(random.Uint32()))
	}
	return text.String()
}
