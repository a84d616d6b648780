// Package capture reads pcap and pcapng files as a stream of Ethernet frames on
// a clock that never steps back, and writes such frames as pcap.
package capture

import (
	"bufio"
	"cmp"
	"compress/gzip"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"iter"
	"math"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/xdp-policer/policer/policy"
)

const (
	// longestPacket is twice the largest frame that Linux merges (BIG TCP).
	longestPacket = 1 << 20
	// longestGap bounds what is read for one packet, so that a corrupt length
	// cannot pull the rest of a large file into memory. It is libpcap's largest block.
	longestGap = 16 << 20
)

// Packet is one captured packet.
type Packet struct {
	// Number counts from 1, as Wireshark does.
	Number uint64
	// Time is as recorded. Now is the same in nanoseconds since 1970, except
	// that it never steps back.
	Time time.Time
	Now  uint64
	// Frame is an Ethernet frame, or as much of it as was captured.
	Frame []byte
	// Length is that of the whole frame.
	Length int
}

// FiveTuple is the key by which reports name the flows in a bucket that has no key.
var FiveTuple = policy.FlowKey{Src: wholeAddress, Dst: wholeAddress, SrcPort: true, DstPort: true, Proto: true}

var wholeAddress = policy.AddressKey{Used: true, Bits4: 32, Bits6: 128}

// Options say what a capture cannot.
type Options struct {
	// Interface, unless empty, is the name or number of the only one whose packets count.
	Interface string
	// MTU, unless 0, is that of the link.
	MTU int
}

// Reader reads one capture.
type Reader struct {
	Options
	name   string
	budget *budgetReader
	// read returns the next record, whose data is valid until the call after.
	read         func() (record, error)
	microseconds bool
	mixesLinks   bool
	splitter     *splitter
	packet       Packet
	notes        notes
}

type record struct {
	gopacket.CaptureInfo
	data     []byte
	link     layers.LinkType
	outgoing bool
	from     origin
}

// NewReader reads the header of a capture, which may be gzipped. Errors begin with name.
func NewReader(name string, input io.Reader) (*Reader, error) {
	r := &Reader{name: name, splitter: newSplitter()}
	if err := r.readHeader(input); err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	return r, nil
}

func (r *Reader) readHeader(input io.Reader) error {
	stream, magic, err := peekMagic(input)
	if err == nil && magic[:2] == "\x1f\x8b" {
		// The readers would unzip it themselves, but the format shows only inside.
		var unzipped io.Reader
		if unzipped, err = gzip.NewReader(stream); err != nil {
			return r.explain(err)
		}
		stream, magic, err = peekMagic(unzipped)
	}
	if err != nil {
		return err
	}
	r.budget = &budgetReader{stream: stream, left: longestGap}
	switch magic {
	case sectionMagic:
		return r.explain(r.budget.cause(r.startPcapng()))
	case "\xa1\xb2\xc3\xd4", "\xd4\xc3\xb2\xa1", "\xa1\xb2\x3c\x4d", "\x4d\x3c\xb2\xa1":
		return r.explain(r.startPcap())
	}
	return fmt.Errorf("not a pcap or pcapng capture, plain or gzipped: it begins with %+q; save one with `tcpdump -w FILE`, "+
		"or unpack this one, or convert it with `editcap`", magic)
}

func peekMagic(input io.Reader) (*bufio.Reader, string, error) {
	stream := bufio.NewReaderSize(input, 64<<10)
	magic, err := stream.Peek(4)
	if errors.Is(err, io.EOF) || errors.Is(err, io.ErrUnexpectedEOF) {
		err = fmt.Errorf("empty or cut off: it holds %d bytes, too few for a capture's header", len(magic))
	}
	return stream, string(magic), err
}

func (r *Reader) startPcap() error {
	pcap, err := pcapgo.NewReader(r.budget)
	if err != nil {
		return err
	}
	r.microseconds = pcap.Resolution() == gopacket.TimestampResolutionMicrosecond
	r.read = func() (record, error) {
		data, info, err := pcap.ZeroCopyReadPacketData()
		if errors.Is(err, io.EOF) && info.CaptureLength > 0 { // a header with nothing after it
			err = io.ErrUnexpectedEOF
		}
		return record{CaptureInfo: info, data: data, link: pcap.LinkType()}, err
	}
	return nil
}

// Packets yields each packet, valid until the next, and stops after an error. The
// segments of a merged frame share its number.
func (r *Reader) Packets() iter.Seq2[*Packet, error] {
	return func(yield func(*Packet, error) bool) {
		for {
			switch use, err := r.next(); {
			case errors.Is(err, io.EOF):
				if err := r.checkAnyUsed(); err != nil {
					yield(nil, fmt.Errorf("%s: %w", r.name, err))
				}
				return
			case err != nil:
				yield(nil, fmt.Errorf("%s: %w", r.name, r.explain(err)))
				return
			case use && !r.yieldSegments(yield):
				return
			}
		}
	}
}

func (r *Reader) yieldSegments(yield func(*Packet, error) bool) bool {
	p, notes := &r.packet, &r.notes
	cut := r.splitter.measure(p, r.MTU)
	segments := cut.segments(p)
	if segments == 1 {
		if cut.size == 0 && p.Length > cmp.Or(r.MTU, ordinaryMTU)+roomForTags {
			notes.long, notes.longest = notes.long+1, max(notes.longest, p.Length)
		}
		return yield(p, nil)
	}
	notes.merged, notes.segments = notes.merged+1, notes.segments+segments
	for n := range segments {
		if !yield(r.splitter.nth(p, cut, n), nil) {
			return false
		}
	}
	return true
}

func (r *Reader) checkAnyUsed() error {
	switch n := &r.notes; {
	case n.used > 0:
	case n.skipped > 0:
		return unsupportedLink(n.skippedLink)
	case len(n.origins.seen) > 0:
		return fmt.Errorf("no packet is from the interface %q: it has %s", r.Interface, &n.origins)
	}
	return nil
}

// next reads a packet, and reports whether it is one to use.
func (r *Reader) next() (use bool, err error) {
	p := &r.packet
	p.Number++
	r.budget.left = longestGap
	rec, err := r.read()
	if err != nil {
		return false, r.budget.cause(err)
	}
	if err := rec.check(); err != nil {
		return false, err
	}
	supported := p.setFrame(&rec)
	if supported {
		r.notes.origins.add(rec.from)
	}
	switch {
	case !supported && !r.mixesLinks:
		return false, unsupportedLink(rec.link)
	case r.Interface != "" && !rec.from.is(r.Interface):
		return false, nil
	case !supported:
		if r.notes.skipped++; r.notes.skipped == 1 {
			r.notes.skippedLink = rec.link
		}
		return false, nil
	}
	p.Time = rec.Timestamp
	p.Now = max(p.Now, uint64(p.Time.UnixNano()))
	r.notes.add(p, &rec)
	return true, nil
}

func (rec *record) check() error {
	switch {
	case rec.Length < len(rec.data) || rec.Length > longestPacket:
		return fmt.Errorf("it claims a length of %d bytes, with %d captured", rec.Length, len(rec.data))
	case rec.Timestamp.IsZero():
		return unsupportedError("it has no timestamp (a pcapng simple packet block), and a policer needs one")
	case rec.Timestamp.Unix() < 0 || rec.Timestamp.Unix() > math.MaxUint32:
		return errors.New("its time is not between 1970 and 2106")
	}
	return nil
}

// unsupportedError is about a packet that is sound, but of no use here.
type unsupportedError string

func (e unsupportedError) Error() string { return string(e) }

func (r *Reader) explain(err error) error {
	if err == nil {
		return nil
	}
	place, remedy := "its header", "copy or capture it again"
	if n := r.packet.Number; n > 0 {
		place = fmt.Sprintf("packet %d", n)
		if n > 1 {
			remedy = fmt.Sprintf("`tcpdump -r FILE -c %d -w WHOLE.pcap` keeps the packets before it", n-1)
		}
	}
	if errors.As(err, new(unsupportedError)) || errors.As(err, new(*fs.PathError)) {
		return fmt.Errorf("%s: %w", place, err)
	}
	if errors.Is(err, io.ErrUnexpectedEOF) || errors.Is(err, io.EOF) {
		return fmt.Errorf("the file is cut off in %s; %s", place, remedy)
	}
	return fmt.Errorf("the file is corrupt at %s: %w; %s", place, err, remedy)
}

// budgetReader is an io.LimitedReader whose end cannot be taken for the file's.
type budgetReader struct {
	stream io.Reader
	left   int
	// failure is kept because pcapgo turns some errors into text, and takes a gzip
	// stream that is cut between two blocks for a whole file.
	failure error
}

func (b *budgetReader) Read(p []byte) (n int, err error) {
	if b.left > 0 {
		n, err = b.stream.Read(p)
	} else {
		err = fmt.Errorf("no packet ends within %d MiB", longestGap>>20)
	}
	if b.left -= n; err != nil && !errors.Is(err, io.EOF) {
		b.failure = err
	}
	return n, err
}

// cause returns what lies behind an error of pcapgo's.
func (b *budgetReader) cause(err error) error {
	if err == nil {
		return nil
	}
	return cmp.Or(b.failure, err)
}
