package main

import (
	"context"
	"fmt"
	"os/exec"
	"strings"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
	"github.com/xdp-policer/policer/loader"
	"github.com/xdp-policer/policer/policy"
)

type limiter struct {
	name    string
	install func(context.Context, *testbed.Bed) error
}

const guardedName, guarded = "with `fair` and `remember`", ", fair: [src, sport], remember: 1h"

func policerWith(match, keys string) func(context.Context, *testbed.Bed) error {
	return func(_ context.Context, bed *testbed.Bed) error {
		text := fmt.Sprintf("rules: [{name: service, match: %s, rate: %dpps%s}]", match, limit, keys)
		p, err := policy.Parse("policy", strings.NewReader(text))
		if err != nil {
			return err
		}
		return bed.Inside.Do(func() error {
			_, err := loader.Apply(testbed.Device, p, loader.Options{})
			return err
		})
	}
}

// installNftables allows each source twice what a regular sends, and the total the policer's burst.
func installNftables(ctx context.Context, bed *testbed.Bed) error {
	nft := exec.CommandContext(ctx, "nft", "-f", "-")
	nft.Stdin = strings.NewReader(fmt.Sprintf(`
table ip dns {
	set sources { type ipv4_addr; flags dynamic, timeout; timeout 2s; size 262144; }
	chain limits {
		type filter hook prerouting priority raw;
		udp dport 53 update @sources { ip saddr limit rate over %d/second burst %d packets } drop
		udp dport 53 limit rate over %d/second burst %d packets drop
	}
}`, 2*regularRate, regularRate/2, limit, limit/4))
	_, err := output(bed.Inside, nft)
	return err
}

func output(n *testbed.Namespace, cmd *exec.Cmd) (string, error) {
	var text strings.Builder
	cmd.Stdout, cmd.Stderr = &text, &text
	if err := n.Run(cmd); err != nil {
		return "", fmt.Errorf("%s: %w\n%s", cmd, err, &text)
	}
	return text.String(), nil
}
