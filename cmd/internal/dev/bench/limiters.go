package main

import (
	"fmt"
	"regexp"
	"strconv"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/cmd/internal/dev/testbed"
)

// limit is the same for every limiter: packets to UDP port 9000, for each source.
type limit struct {
	// rate is packets in each period, which is "second" or "hour".
	rate   int
	period string
	burst  int
	room   int
	// dropsAll also drops the packets that conform, so that none goes on into the stack.
	dropsAll bool
}

// perSecond has the policer's default burst.
func perSecond(rate int) limit {
	return limit{rate: rate, period: "second", burst: rate / 4, room: 1 << 17}
}

// idleSeconds is when netfilter may forget a source: after any round, and after its bucket has refilled.
func (l limit) idleSeconds() int {
	if l.period == "hour" {
		return 3600 * l.burst
	}
	return 60
}

func (l limit) ifConforming(pass, drop string) string {
	if l.dropsAll {
		return drop
	}
	return pass
}

// limiter is a way to enforce a limit on a bed's device.
type limiter struct {
	name    string
	enforce func(*testbed.Bed, limit) error
	// dropAll drops every packet at the same hook, and does nothing else.
	dropAll func(*testbed.Bed) error
	// refused counts the packets that were over the limit, if there is one.
	refused func(*testbed.Bed) (uint64, error)
}

const nftables, hashlimit = "nftables", "hashlimit"

var limiters = []limiter{
	{thePolicer, enforceByPolicer, dropByXDP, func(bed *testbed.Bed) (uint64, error) {
		r, err := read(bed.Inside, testbed.Device)
		if err != nil {
			return 0, err
		}
		return r.last().Exceed.Packets, nil
	}},
	{
		nftables, enforceByNftables,
		func(bed *testbed.Bed) error { return nftIngress(bed, "", "drop", "") },
		func(bed *testbed.Bed) (uint64, error) { return nftCounter(bed, "netdev", "limiter") },
	},
	{
		hashlimit, enforceByHashlimit,
		func(bed *testbed.Bed) error { return iptablesRaw(bed, "DROP", "") },
		func(bed *testbed.Bed) (uint64, error) {
			return printedCount(bed, `\[(\d+):\d+\] -A PREROUTING`, "iptables-save", "--counters", "--table", "raw")
		},
	},
}

func enforceByPolicer(bed *testbed.Bed, l limit) error { return applyText(bed, l.policy()) }

func (l limit) policy() string {
	return oneRule(fmt.Sprintf("per: src, rate: %d/%s, burst: %d, max-flows: %d, conform: %s",
		l.rate, l.period, l.burst, l.room, l.ifConforming("pass", "drop")))
}

// clockReader limits nothing, but shows the least time that an exact limiter in XDP can add.
var clockReader = limiter{name: string(clockOnly), dropAll: dropByXDP, enforce: func(bed *testbed.Bed, _ limit) error {
	return attachXDP(bed, func(h *harness) *ebpf.Program { return h.ClockAndDrop })
}}

func dropByXDP(bed *testbed.Bed) error {
	return attachXDP(bed, func(h *harness) *ebpf.Program { return h.DropAll })
}

func attachXDP(bed *testbed.Bed, choose func(*harness) *ebpf.Program) error {
	h, err := newHarness(0)
	if err != nil {
		return err
	}
	defer h.Close()
	return bed.Inside.Do(func() error {
		return bed.Inside.Edit(testbed.Device, func(link netlink.Link) error {
			return netlink.LinkSetXdpFdWithFlags(link, choose(h).FD(), unix.XDP_FLAGS_DRV_MODE)
		})
	})
}

func enforceByNftables(bed *testbed.Bed, l limit) error {
	return nftIngress(bed,
		fmt.Sprintf("set sources { type ipv4_addr; size %d; flags dynamic,timeout; timeout %ds; }", l.room, l.idleSeconds()),
		l.ifConforming("accept", "drop"),
		fmt.Sprintf("udp dport 9000 update @sources { ip saddr limit rate over %d/%s burst %d packets } counter drop", l.rate, l.period, l.burst))
}

func nftIngress(bed *testbed.Bed, set, otherwise, rule string) error {
	return nft(bed, fmt.Sprintf(`table netdev limiter {
		%s
		chain only {
			type filter hook ingress device %s priority 0; policy %s
			%s
		}
	}`, set, testbed.Device, otherwise, rule))
}

func nft(bed *testbed.Bed, ruleset string) error {
	_, err := output(bed.Inside, ruleset+"\n", "nft", "--file", "-")
	return err
}

func nftCounter(bed *testbed.Bed, family, table string) (uint64, error) {
	return printedCount(bed, `counter packets (\d+)`, "nft", "--terse", "list", "chain", family, table, "only")
}

// enforceByHashlimit gives the table a bucket for each entry, which is hashlimit at its fastest.
func enforceByHashlimit(bed *testbed.Bed, l limit) error {
	return iptablesRaw(bed, l.ifConforming("ACCEPT", "DROP"), fmt.Sprintf(
		"-A PREROUTING -p udp --dport 9000 -m hashlimit --hashlimit-name limiter --hashlimit-mode srcip --hashlimit-above %d/%s --hashlimit-burst %d "+
			"--hashlimit-htable-size %d --hashlimit-htable-max %[4]d --hashlimit-htable-expire %d -j DROP\n",
		l.rate, l.period, l.burst, l.room, 1000*l.idleSeconds()))
}

// iptablesRaw uses the earliest hook that iptables has.
func iptablesRaw(bed *testbed.Bed, otherwise, rule string) error {
	_, err := output(bed.Inside, fmt.Sprintf("*raw\n:PREROUTING %s [0:0]\n%sCOMMIT\n", otherwise, rule), "iptables-restore")
	return err
}

func printedCount(bed *testbed.Bed, pattern, program string, arguments ...string) (uint64, error) {
	text, err := output(bed.Inside, "", program, arguments...)
	if err != nil {
		return 0, err
	}
	found := regexp.MustCompile(pattern).FindStringSubmatch(text)
	if found == nil {
		return 0, fmt.Errorf("%s printed no counter: %q", program, text)
	}
	return strconv.ParseUint(found[1], 10, 64)
}
