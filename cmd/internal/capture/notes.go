package capture

import (
	"fmt"

	"github.com/dustin/go-humanize/english"
)

// longestOrdinaryFrame leaves room for every tag and label over an MTU of 1500.
const longestOrdinaryFrame = 1600

// notes count the ways in which a capture differs from what a policer would see.
type notes struct {
	long, longest, outgoing, steppedBack int
}

func (n *notes) add(p *Packet, rec *record) {
	if p.Length > longestOrdinaryFrame {
		n.long++
		n.longest = max(n.longest, p.Length)
	}
	if rec.outgoing {
		n.outgoing++
	}
	if uint64(p.Time.UnixNano()) < p.Now {
		n.steppedBack++
	}
}

// Remarks say how the packets read so far differ from what a policer would have seen.
func (r *Reader) Remarks() []string {
	var remarks []string
	if n := r.notes.long; n > 0 {
		remarks = append(remarks, fmt.Sprintf("the capture holds %s larger than an ordinary wire's, up to %d bytes: "+
			"unless the link has jumbo frames, offload merged them, which makes packets fewer and bursts larger; "+
			"capture after `ethtool -K DEV gro off lro off`", english.Plural(n, "frame", ""), r.notes.longest))
	}
	if n := r.notes.outgoing; n > 0 {
		remarks = append(remarks, fmt.Sprintf("the capture holds %s, counted here like the rest, "+
			"but a policer sees only what a device receives; capture with `tcpdump -Q in`", english.Plural(n, "outgoing packet", "")))
	}
	if n := r.notes.steppedBack; n > 0 {
		remarks = append(remarks, fmt.Sprintf("time steps back for %s, counted at the latest time before; "+
			"`reordercap` sorts a capture", english.Plural(n, "packet", "")))
	}
	return remarks
}
