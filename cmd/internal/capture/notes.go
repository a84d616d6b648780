package capture

import (
	"bytes"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/dustin/go-humanize/english"
	"github.com/gopacket/gopacket/layers"

	"github.com/xdp-policer/policer/internal/packets"
	"github.com/xdp-policer/policer/policy"
)

const (
	// roomForTags is what a frame may add to the MTU: its header, and every tag and label.
	roomForTags = 100
	ordinaryMTU = 1500
	// roomForPayload holds the usual headers, and as much of a payload as any key reads.
	roomForPayload = 400
	// passingUp is longer than a packet takes from a port to its bridge.
	passingUp = 100 * time.Microsecond
)

// notes count the ways in which a capture differs from what a policer would see.
type notes struct {
	long, longest, merged, segments, outgoing, steppedBack, repeated, snapped int

	origins origins
	used    int
	// skipped packets have other link types, of which skippedLink is the first.
	skipped     int
	skippedLink layers.LinkType
	// lacking are the policy keys that some packet's link header cannot answer.
	lacking  []string
	previous Packet
}

func (n *notes) add(p *Packet, rec *record) {
	n.used++
	if rec.outgoing {
		n.outgoing++
	}
	if uint64(p.Time.UnixNano()) < p.Now {
		n.steppedBack++
	}
	if len(p.Frame) < min(p.Length, roomForPayload) {
		n.snapped++
	}
	if lacking := lackingKeys(rec.link); len(lacking) > len(n.lacking) {
		n.lacking = lacking
	}
	if rec.link == layers.LinkTypeLinuxSLL { // which does not tell interfaces apart
		if p.Now-n.previous.Now < uint64(passingUp) && bytes.Equal(p.Frame, n.previous.Frame) {
			n.repeated++
		}
		n.previous.Now, n.previous.Frame = p.Now, append(n.previous.Frame[:0], p.Frame...)
	}
}

// Remarks say how the packets read so far differ from what a policer would have
// seen, if it had these rules.
func (r *Reader) Remarks(rules ...policy.Rule) []string {
	var remarks []string
	remark := func(count int, noun, format string, more ...any) {
		if count > 0 {
			remarks = append(remarks, fmt.Sprintf(format, append([]any{english.Plural(count, noun, "")}, more...)...))
		}
	}
	n := &r.notes
	if len(n.origins.seen) > 1 && r.Interface == "" {
		remark(n.used, "packet", "the capture's %s come from several interfaces, and one that crossed two of them, "+
			"such as a port and its bridge, counts twice; choose one with --interface: %s", &n.origins)
	}
	remark(n.repeated, "packet", "the capture holds %s equal to the one before, as when one is seen on both a port and its bridge; "+
		"capture on one device, or with `tcpdump -i any -y LINUX_SLL2`, which records the interface")
	remark(n.skipped, "packet", "skipped %s of a link type that a policer does not see, such as %s", linkName(n.skippedLink))
	remark(n.merged, "frame", "offload had merged %s, counted here as the %d segments that were on the wire, "+
		"going by TCP's handshake or --mtu", n.segments)
	remark(n.long, "frame", "the capture holds %s larger than an ordinary wire's, up to %d bytes: "+
		"unless the link has jumbo frames, offload merged them, which makes packets fewer and bursts larger; "+
		"give --mtu to count TCP's segments, or capture after `ethtool -K DEV gro off lro off`", n.longest)
	remark(n.outgoing, "outgoing packet", "the capture holds %s, counted here like the rest, "+
		"but a policy sees one direction; capture with `tcpdump -Q in`, or `-Q out` for an egress hook")
	remark(n.steppedBack, "packet", "time steps back for %s, counted at the latest time before; `reordercap` sorts a capture")
	if i := slices.IndexFunc(rules, func(r policy.Rule) bool { return packets.ReadsPayload(&r.Match) }); i >= 0 {
		remark(n.snapped, "packet", "the capture holds only the start of %s, which may lack the payload that %s reads; capture with `tcpdump -s 0`", rules[i].Name)
	}
	if i := slices.IndexFunc(rules, func(r policy.Rule) bool { return packets.NeedsMark(&r) }); i >= 0 {
		remark(n.used, "packet", "a capture has no firewall marks, so its %s count as having the mark 0 for %s", rules[i].Name)
	}
	if i := slices.IndexFunc(rules, func(r policy.Rule) bool { return len(r.Match.Device) > 0 }); i >= 0 {
		remark(n.used, "packet", "a replay is on no device, so its %s pass over every rule with `device`, such as %s", rules[i].Name)
	}
	for _, key := range n.lacking {
		if first, count := needing(rules, key); count > 0 {
			remark(count, "rule", "the capture's link header has lost the %[2]s, which is needed by %[1]s, first by %[3]s; "+
				"capture on the Ethernet device itself, not on `any`", key, first)
		}
	}
	return remarks
}

// needing finds the rules that match on a key, or tell flows apart by it.
func needing(rules []policy.Rule, wanted string) (first string, count int) {
	for i := range rules {
		for key, value := range rules[i].Settings() {
			if key == wanted || slices.Contains([]string{"per", "fair"}, key) && strings.Contains(value, wanted) {
				if count++; count == 1 {
					first = rules[i].Name
				}
				break
			}
		}
	}
	return first, count
}
