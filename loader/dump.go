package loader

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"github.com/cilium/ebpf"

	"github.com/xdp-policer/policer/loader/internal/abi"
	"github.com/xdp-policer/policer/loader/internal/directory"
	"github.com/xdp-policer/policer/loader/internal/record"
	"github.com/xdp-policer/policer/loader/internal/sampler"
	"github.com/xdp-policer/policer/policy"
)

// DumpOptions choose what a [Dump] shows. The zero value is the headers of every dropped packet.
type DumpOptions struct {
	// Rule, unless empty, is the only rule, or the group of the only rules.
	Rule string
	// All adds the packets that pass.
	All bool
	// Payloads takes up to 16 KiB of each packet.
	Payloads bool
	// Compare adds the packets that pass at a rate of their own, so that they thin out no drops.
	Compare bool
	// Yield fails at once if the hook has a dump. Without it, a brief one is waited for.
	Yield bool
}

// Sample is a packet, and what the policer did with it.
type Sample struct {
	Time time.Time
	// Rule is empty for a packet that met none. RefusedBy is the rule or group that
	// gave the packet the worst outcome, if any did.
	Rule, RefusedBy             string
	Outcome                     policy.Outcome
	Malformed, Dropped, Delayed bool
	// Frame is the first of Length bytes, with any stripped VLAN tag put back. Without
	// an Ethernet header, EtherType says what it starts with.
	Frame     []byte
	Length    int
	Ethernet  bool
	EtherType uint16
	// Segments and WireBytes are 1 and Length, unless the frame is merged.
	Segments, WireBytes int
	// OneIn is how many frames it was picked from.
	OneIn uint32
}

// Dump follows the packets on a hook, through changes of policy. It changes no
// verdict, and ends with its process. It is not safe for concurrent use.
type Dump struct {
	// Device.Observing is as of the samples that Next returned last. While it is
	// set, their Dropped and Delayed tell only what would have happened.
	Device Device

	options DumpOptions
	lock    *os.File
	lost    uint64
	dumped
}

// dumped is what a Dump holds of one policy.
type dumped struct {
	site      *site
	policyID  ebpf.MapID
	directory *directory.Reader
	// entries are the rules to show, or nil for all.
	entries []int
	sampler *sampler.Sampler
}

// StartDump begins a dump. A policer has one at a time.
func StartDump(device string, o DumpOptions) (_ *Dump, err error) {
	s, err := openPoliced(byName(device))
	if err != nil {
		return nil, err
	}
	d := &Dump{options: o, Device: s.describe(&record.Record{})}
	s.current.Close()
	patience := 2 * time.Second
	if o.Yield {
		patience = lockRetry
	}
	if d.lock, err = lockHooks(s.hooks(), "dump-lock", patience); errors.Is(err, errLockBusy) {
		err = fmt.Errorf("another dump is running on %s, and a policer has room for one", s)
	}
	if err == nil {
		err = d.open()
	}
	if err != nil {
		d.Close()
		return nil, err
	}
	d.Device.Observing = d.site.current.Observes()
	return d, nil
}

func (d *Dump) hook() hookFinder { return byIndex(d.Device.Index, d.Device.Direction == Egress) }

func (d *Dump) open() (err error) {
	if d.site, err = openPoliced(d.hook()); err != nil {
		return err
	}
	in, name := d.site.current, d.site.hook.String()
	if in.Stamp.Layout != abi.Layout || in.Maps[abi.SamplesMap] == nil {
		return fmt.Errorf("the policer on %[1]s is from another release, which gives this one no packets: 'policer attach %[1]s' takes it over", name)
	}
	// Should the policy change after this, the next batch finds out.
	if d.policyID, err = in.PolicyID(); err != nil {
		return explain(err)
	}
	if d.directory, err = in.Directory(name); err != nil {
		return explain(err)
	}
	if d.options.Rule != "" {
		if d.entries, err = d.site.entriesUnder(d.directory, d.options.Rule); err != nil {
			return err
		}
	}
	// The bytes reach past the longest DNS name and the last payload that a match reads.
	request := sampler.Request{Entries: d.entries, Passes: d.options.All, PassesApart: d.options.Compare && !d.options.All, MostBytes: 384}
	if d.options.Payloads {
		request.MostBytes = 16 << 10
	}
	d.sampler, err = sampler.Start(in, request)
	return err
}

// Next returns the samples of about a tenth of a second, in order of time. Once
// ctx is done, it returns the last of them with [io.EOF].
func (d *Dump) Next(ctx context.Context) ([]Sample, error) {
	d.Device.Observing = d.site.current.Observes()
	if ctx.Err() != nil {
		taken, err := d.sampler.Stop()
		return d.describe(taken), cmp.Or(err, d.directory.Err, io.EOF)
	}
	taken, err := d.sampler.Read(100 * time.Millisecond)
	if err != nil || isInForce(d.hook(), d.policyID) {
		return d.describe(taken), cmp.Or(err, d.directory.Err)
	}
	rest, err := d.sampler.Stop()
	samples := d.describe(append(taken, rest...))
	d.release()
	return samples, cmp.Or(err, d.open())
}

func isInForce(find hookFinder, policyID ebpf.MapID) bool {
	s, err := openPoliced(find)
	if err != nil {
		return false
	}
	defer s.current.Close()
	id, err := s.current.PolicyID()
	return err == nil && id == policyID
}

func (d *Dump) describe(taken []sampler.Sample) []Sample {
	slices.SortStableFunc(taken, func(a, b sampler.Sample) int { return cmp.Compare(a.Time, b.Time) })
	wall, now := time.Now(), kernelNow()
	samples := make([]Sample, 0, len(taken))
	for i := range taken {
		t := &taken[i]
		if _, chosen := slices.BinarySearch(d.entries, int(t.Rule)); !chosen && d.entries != nil {
			continue
		}
		s := Sample{
			Time: wall.Add(-time.Duration(now - t.Time)), Rule: d.directory.Name(int(t.Rule)), RefusedBy: d.directory.Name(int(t.Refuser)),
			Malformed: t.Rule == uint32(abi.CConstantRESULT_MALFORMED),
			Dropped:   t.Flags&uint16(abi.CConstantSAMPLE_DROPS) != 0, Delayed: t.Flags&uint16(abi.CConstantSAMPLE_DELAYS) != 0,
			Ethernet: d.Device.Ethernet && t.Flags&uint16(abi.CConstantSAMPLE_IS_BARE) == 0, EtherType: t.Protocol,
			Segments: int(max(t.Segments, 1)), WireBytes: int(t.WireBytes), OneIn: t.OneIn(),
		}
		if s.Rule != "" {
			s.Outcome = policy.Conform + policy.Outcome(t.Outcome)
		}
		s.Frame, s.Length = frameOf(t, s.Ethernet)
		samples = append(samples, s)
	}
	return samples
}

func frameOf(t *sampler.Sample, ethernet bool) (frame []byte, length int) {
	const addresses = 12
	frame, length = t.Data[min(int(t.Start), len(t.Data)):], int(t.Length)-int(t.Start)
	if t.TagProtocol == 0 || !ethernet || len(frame) < addresses {
		return frame, length
	}
	tag := binary.BigEndian.AppendUint16(binary.BigEndian.AppendUint16(nil, t.TagProtocol), t.Tag)
	return slices.Insert(frame, addresses, tag...), length + len(tag)
}

// Lost counts the samples for which the kernel's buffers had no room.
func (d *Dump) Lost() uint64 {
	if d.sampler == nil {
		return d.lost
	}
	return d.lost + d.sampler.Lost
}

func (d *Dump) release() {
	d.lost = d.Lost()
	d.sampler.Close()
	if d.site != nil {
		d.site.current.Close()
	}
	d.dumped = dumped{}
}

// Close ends the dump.
func (d *Dump) Close() {
	d.release()
	d.lock.Close()
}
