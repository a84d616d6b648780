package capture

import (
	"bytes"
	"compress/gzip"
	"encoding/binary"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/xdp-policer/policer/policy"
)

const (
	source = "\x02\x00\x00\x00\x00\x07"
	nobody = "\x00\x00\x00\x00\x00\x00"
	ipv4   = "\x45 and the rest"
	ipv6   = "\x60 and the rest"
	frame  = nobody + source + "\x08\x00" + ipv4
)

// recorded is a packet as a file has it. snapped bytes of it were not captured.
type recorded struct {
	at      time.Duration
	data    string
	snapped int
}

func (r recorded) info() gopacket.CaptureInfo {
	return gopacket.CaptureInfo{Timestamp: time.Unix(0, int64(r.at)), CaptureLength: len(r.data), Length: len(r.data) + r.snapped}
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func pcap(t testing.TB, link layers.LinkType, records ...recorded) []byte {
	var file bytes.Buffer
	w := pcapgo.NewWriterNanos(&file)
	must(t, w.WriteFileHeader(snapLength, link))
	for _, r := range records {
		must(t, w.WritePacket(r.info(), []byte(r.data)))
	}
	return file.Bytes()
}

func pcapng(t testing.TB, link layers.LinkType, records ...recorded) []byte {
	var file bytes.Buffer
	w, err := pcapgo.NewNgWriter(&file, link)
	must(t, err)
	for _, r := range records {
		must(t, w.WritePacket(r.info(), []byte(r.data)))
	}
	must(t, w.Flush())
	return file.Bytes()
}

func zipped(t testing.TB, plain []byte) []byte {
	var file bytes.Buffer
	w := gzip.NewWriter(&file)
	_, err := w.Write(plain)
	must(t, err)
	must(t, w.Close())
	return file.Bytes()
}

func everyFormat(t testing.TB, link layers.LinkType, records ...recorded) map[string][]byte {
	old, ng := pcap(t, link, records...), pcapng(t, link, records...)
	return map[string][]byte{"pcap": old, "pcapng": ng, "pcap.gz": zipped(t, old), "pcapng.gz": zipped(t, ng)}
}

func readAll(file []byte) ([]recorded, string, error) { return readWith(Options{}, file) }

func readWith(o Options, file []byte, rules ...policy.Rule) (packets []recorded, remarks string, err error) {
	r, err := NewReader("file", bytes.NewReader(file))
	if err != nil {
		return nil, "", err
	}
	r.Options = o
	for p, err := range r.Packets() {
		if err != nil {
			return packets, "", err
		}
		packets = append(packets, recorded{time.Duration(p.Now), string(p.Frame), p.Length - len(p.Frame)})
	}
	return packets, strings.Join(r.Remarks(rules...), "\n"), nil
}

func TestEveryLinkTypeBecomesEthernet(t *testing.T) {
	for _, c := range []struct {
		link       layers.LinkType
		data, want string
	}{
		{layers.LinkTypeEthernet, frame, frame},
		{layers.LinkTypeRaw, ipv4, nobody + nobody + "\x08\x00" + ipv4},
		{layers.LinkTypeRaw, ipv6, nobody + nobody + "\x86\xdd" + ipv6},
		{layers.LinkTypeIPv4, ipv4, nobody + nobody + "\x08\x00" + ipv4},
		{layers.LinkTypeIPv6, ipv6, nobody + nobody + "\x86\xdd" + ipv6},
		{layers.LinkTypeLinuxSLL, "\x00\x00\x00\x01\x00\x06" + source + "\x00\x00\x08\x00" + ipv4, frame},
		{layers.LinkTypeLinuxSLL2, "\x08\x00\x00\x00\x00\x00\x00\x02\x00\x01\x00\x06" + source + "\x00\x00" + ipv4, frame},
	} {
		const at = 1_800_000_000*time.Second + 1
		for format, file := range everyFormat(t, c.link, recorded{at, c.data, 100}) {
			got, remarks, err := readAll(file)
			if err != nil || remarks != "" || !slices.Equal(got, []recorded{{at, c.want, 100}}) {
				t.Errorf("link type %d in %s: got %#v, %q, %v", c.link, format, got, remarks, err)
			}
		}
	}
}

func TestACutIsNamedUnlessItLeavesAWholeFile(t *testing.T) {
	records := []recorded{{1, frame, 0}, {2, frame + "odd", 0}}
	for format, file := range everyFormat(t, layers.LinkTypeEthernet, records...) {
		whole := 0
		for length := range file {
			if _, _, err := readAll(file[:length]); err == nil {
				whole++
			} else if !strings.Contains(err.Error(), "cut off") {
				t.Errorf("%s at %d of %d bytes: %v", format, length, len(file), err)
			}
		}
		// A plain file may end after any block but the last, which is not a cut.
		if want := map[string]int{"pcap": 2, "pcapng": 3}[format]; whole != want {
			t.Errorf("%s: %d cuts went unnoticed, want %d", format, whole, want)
		}
	}
}

func TestErrorsNameTheCause(t *testing.T) {
	endless := pcapng(t, layers.LinkTypeEthernet)
	endless = append(endless, "\x99\x00\x00\x00\x00\x00\x00\xf0"...)
	for want, file := range map[string][]byte{
		`not a pcap or pcapng capture, plain or gzipped: it begins with "rule"`: []byte("rules: []"),
		"packet 1: its link type is 105 (802.11)":                               pcap(t, layers.LinkTypeIEEE802_11, recorded{1, frame, 0}),
		"corrupt at packet 2: it claims a length of 2000028 bytes":              pcap(t, layers.LinkTypeEthernet, recorded{1, frame, 0}, recorded{1, frame, 2e6}),
		"no packet ends within 16 MiB":                                          zipped(t, append(endless, make([]byte, 17<<20)...)),
	} {
		if _, _, err := readAll(file); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestRemarks(t *testing.T) {
	const received, sent = "\x00\x00\x00\x01\x00\x06" + source + "\x00\x00\x08\x00", "\x00\x04\x00\x01\x00\x06" + source + "\x00\x00\x08\x00"
	got, remarks, err := readAll(pcap(t, layers.LinkTypeLinuxSLL, recorded{9, received, 1500}, recorded{5, sent, 2986}, recorded{7, received, 0}))
	must(t, err)
	if got[1].at != 9 || got[2].at != 9 {
		t.Errorf("the clock stepped back: %#v", got)
	}
	for _, want := range []string{"1 frame larger than an ordinary wire's, up to 3000 bytes", "1 outgoing packet", "steps back for 2 packets"} {
		if !strings.Contains(remarks, want) {
			t.Errorf("no %q in %s", want, remarks)
		}
	}
}

func TestRemarksOnPayloadsAndMarks(t *testing.T) {
	file := pcap(t, layers.LinkTypeEthernet, recorded{1, frame, 0}, recorded{2, frame, 100})
	_, remarks, err := readWith(Options{}, file, policy.Rule{Name: "zone", Match: policy.Match{DNSZone: []string{"a"}}}, policy.Rule{Name: "user", Per: policy.FlowKey{Mark: true}})
	must(t, err)
	for _, want := range []string{"start of 1 packet, which may lack the payload that zone reads", "the mark 0 for user"} {
		if !strings.Contains(remarks, want) {
			t.Errorf("no %q in %s", want, remarks)
		}
	}
}

func TestAClockInPowersOfTwo(t *testing.T) {
	block := func(kind uint32, body ...uint32) []byte {
		size := uint32(12 + 4*len(body))
		b, err := binary.Append(nil, binary.LittleEndian, slices.Concat([]uint32{kind, size}, body, []uint32{size}))
		must(t, err)
		return b
	}
	const resolutionOption, twoToTheMinus20 = 1<<16 | 9, 0x80 | 20
	got, _, err := readAll(slices.Concat(
		block(0x0a0d0d0a, 0x1a2b3c4d, 1, 0, 0), block(1, 1, 0, resolutionOption, twoToTheMinus20, 0), block(6, 0, 0, 7<<18, 0, 60)))
	if err != nil || len(got) != 1 || got[0].at != 1750*time.Millisecond {
		t.Errorf("got %#v, %v; want a packet at 1.75 s", got, err)
	}
}

func TestWriterKeepsTimesAndLengths(t *testing.T) {
	original := pcap(t, layers.LinkTypeEthernet, recorded{9, frame, 0}, recorded{5, frame, 1000})
	r, err := NewReader("file", bytes.NewReader(original))
	must(t, err)
	var copied bytes.Buffer
	w, err := NewWriter(&copied, r, false)
	must(t, err)
	for p, err := range r.Packets() {
		must(t, err)
		must(t, w.Write(p))
	}
	if !bytes.Equal(copied.Bytes(), original) {
		t.Errorf("got\n%x, want\n%x", copied.Bytes(), original)
	}
}

func TestProgressIsShownAndWiped(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	must(t, os.WriteFile(path, pcap(t, layers.LinkTypeEthernet), 0o600))
	var terminal strings.Builder
	f, err := Open(path, &terminal)
	must(t, err)
	f.input.due = time.Time{}
	_, err = io.ReadAll(f.input)
	must(t, err)
	f.Close()
	if want := "\r\x1b[Kread 24 B of 24 B (100%)\r\x1b[K"; terminal.String() != want {
		t.Errorf("got %q, want %q", terminal.String(), want)
	}
}

func FuzzReader(f *testing.F) {
	for _, link := range []layers.LinkType{layers.LinkTypeEthernet, layers.LinkTypeRaw, layers.LinkTypeLinuxSLL, layers.LinkTypeLinuxSLL2} {
		for _, file := range everyFormat(f, link, recorded{1, frame, 0}, recorded{2, "\x08", 9}) {
			f.Add(file)
		}
	}
	f.Add(pcap(f, layers.LinkTypeEthernet,
		recorded{1, tcpFrame(f, false, layers.TCP{SYN: true}, 60, nil), 0}, recorded{1, tcpFrame(f, false, layers.TCP{}, 0, make([]byte, 99)), 0}))
	f.Fuzz(func(t *testing.T, file []byte) {
		packets, _, _ := readAll(file)
		for i, p := range packets {
			if p.snapped < 0 || p.at < packets[max(i-1, 0)].at {
				t.Errorf("packet %d is longer than its length, or earlier than the one before: %#v", i+1, p)
			}
		}
	})
}
