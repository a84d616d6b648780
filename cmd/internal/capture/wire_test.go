package capture

import (
	"bytes"
	"encoding/binary"
	"net"
	"slices"
	"strings"
	"testing"

	"github.com/gopacket/gopacket"
	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"

	"github.com/xdp-policer/policer/policy"
)

func cookedV2(index string) string {
	return "\x08\x00\x00\x00\x00\x00\x00" + index + "\x00\x01\x00\x06" + source + "\x00\x00" + ipv4
}

func wantRemark(t *testing.T, remarks, want string) {
	t.Helper()
	if !strings.Contains(remarks, want) || want == "" && remarks != "" {
		t.Errorf("got the remarks %q, want %q", remarks, want)
	}
}

func TestOneInterfaceCanBeChosen(t *testing.T) {
	file := pcap(t, layers.LinkTypeLinuxSLL2, recorded{1, cookedV2("\x02"), 0}, recorded{2, cookedV2("\x07"), 0}, recorded{3, cookedV2("\x02"), 0})
	_, remarks, err := readAll(file)
	must(t, err)
	wantRemark(t, remarks, "--interface: 2 (2 packets), 7 (1 packet)")

	got, remarks, err := readWith(Options{Interface: "7"}, file)
	if err != nil || remarks != "" || !slices.Equal(got, []recorded{{2, frame, 0}}) {
		t.Errorf("got %#v, %q, %v", got, remarks, err)
	}
	if _, _, err = readWith(Options{Interface: "eth0"}, file); err == nil || !strings.Contains(err.Error(), "it has 2 (2 packets), 7") {
		t.Errorf("an interface that is not there: %v", err)
	}
}

func TestCookedV1RepeatsAreNoticed(t *testing.T) {
	const packet = "\x00\x00\x00\x01\x00\x06" + source + "\x00\x00\x08\x00" + ipv4
	_, remarks, err := readAll(pcap(t, layers.LinkTypeLinuxSLL, recorded{1e9, packet, 0}, recorded{1e9 + 5, packet, 0}, recorded{2e9, packet, 0}))
	must(t, err)
	wantRemark(t, remarks, "1 packet equal to the one before")
}

func TestOtherLinkTypesInAPcapngAreSkipped(t *testing.T) {
	var file bytes.Buffer
	w, err := pcapgo.NewNgWriterInterface(&file, pcapgo.NgInterface{Name: "en0", LinkType: layers.LinkTypeEthernet}, pcapgo.NgWriterOptions{})
	must(t, err)
	loopback, err := w.AddInterface(pcapgo.NgInterface{Name: "lo0", LinkType: layers.LinkTypeNull})
	must(t, err)
	for _, from := range []int{loopback, 0, loopback} {
		info := recorded{1, frame, 0}.info()
		info.InterfaceIndex = from
		must(t, w.WritePacket(info, []byte(frame)))
	}
	must(t, w.Flush())
	for chosen, want := range map[string]string{"": "skipped 2 packets", "en0": ""} {
		got, remarks, err := readWith(Options{Interface: chosen}, file.Bytes())
		if err != nil || len(got) != 1 || strings.Contains(remarks, "several") {
			t.Errorf("got %#v, %q, %v", got, remarks, err)
		}
		wantRemark(t, remarks, want)
	}
	if _, _, err = readWith(Options{Interface: "lo0"}, file.Bytes()); err == nil || !strings.Contains(err.Error(), "its link type is 0") {
		t.Errorf("with nothing left to replay: %v", err)
	}
}

func TestPcapngVersion12IsReadInEverySection(t *testing.T) {
	section := pcapng(t, layers.LinkTypeEthernet, recorded{1, frame, 0})
	binary.LittleEndian.PutUint16(section[14:], 2)
	if got, _, err := readAll(slices.Concat(section, section)); err != nil || len(got) != 2 {
		t.Errorf("got %#v, %v", got, err)
	}
	binary.LittleEndian.PutUint16(section[12:], 2)
	if _, _, err := readAll(section); err == nil {
		t.Error("version 2.2 was read")
	}
}

func TestARuleThatNeedsWhatIsLostIsNamed(t *testing.T) {
	p, err := policy.Parse("test", strings.NewReader("rules: [{name: any}, {name: tagged, match: {vlan: 7}}, {name: each, per: vlan, rate: 1pps}]"))
	must(t, err)
	for want, file := range map[string][]byte{
		"lost the vlan, which is needed by 2 rules, first by tagged": pcap(t, layers.LinkTypeLinuxSLL2, recorded{1, cookedV2("\x02"), 0}),
		"": pcap(t, layers.LinkTypeEthernet, recorded{1, frame, 0}),
	} {
		_, remarks, err := readWith(Options{}, file, p.Rules...)
		must(t, err)
		wantRemark(t, remarks, want)
	}
}

// tcpFrame has 12 bytes of options, of which mss, unless 0, is one.
func tcpFrame(t testing.TB, isIPv6 bool, tcp layers.TCP, mss uint16, payload []byte) string {
	ethernet := &layers.Ethernet{SrcMAC: []byte(source), DstMAC: []byte(nobody), EthernetType: layers.EthernetTypeIPv4}
	var ip interface {
		gopacket.NetworkLayer
		gopacket.SerializableLayer
	} = &layers.IPv4{Version: 4, Id: uint16(tcp.Seq / 1000), Protocol: layers.IPProtocolTCP, SrcIP: net.IP{192, 0, 2, 1}, DstIP: net.IP{192, 0, 2, 2}}
	if isIPv6 {
		ethernet.EthernetType = layers.EthernetTypeIPv6
		ip = &layers.IPv6{Version: 6, NextHeader: layers.IPProtocolTCP, SrcIP: net.ParseIP("2001:db8::1"), DstIP: net.ParseIP("2001:db8::2")}
	}
	tcp.SrcPort, tcp.DstPort = 1000, 2000
	tcp.Options = []layers.TCPOption{{OptionType: layers.TCPOptionKindTimestamps, OptionData: make([]byte, 8)}}
	if mss > 0 {
		tcp.Options = []layers.TCPOption{{OptionType: layers.TCPOptionKindMSS, OptionData: binary.BigEndian.AppendUint16(nil, mss)}}
	}
	must(t, tcp.SetNetworkLayerForChecksum(ip))
	out := gopacket.NewSerializeBuffer()
	must(t, gopacket.SerializeLayers(out, gopacket.SerializeOptions{FixLengths: true, ComputeChecksums: true}, ethernet, ip, &tcp, gopacket.Payload(payload)))
	return string(out.Bytes())
}

func TestMergedFramesAreCutIntoTheirSegments(t *testing.T) {
	payload := bytes.Repeat([]byte("seven.."), 343) // 2,401 bytes
	for isIPv6, mtu := range map[bool]int{false: 1052, true: 1072} {
		syn := recorded{1, tcpFrame(t, isIPv6, layers.TCP{SYN: true}, 1012, nil), 0}
		merged := recorded{1, tcpFrame(t, isIPv6, layers.TCP{CWR: true, PSH: true}, 0, payload), 0}
		want := []recorded{
			{1, tcpFrame(t, isIPv6, layers.TCP{CWR: true}, 0, payload[:1000]), 0},
			{1, tcpFrame(t, isIPv6, layers.TCP{Seq: 1000}, 0, payload[1000:2000]), 0},
			{1, tcpFrame(t, isIPv6, layers.TCP{Seq: 2000, PSH: true}, 0, payload[2000:]), 0},
		}
		got, remarks, err := readAll(pcap(t, layers.LinkTypeEthernet, syn, merged))
		if err != nil || !slices.Equal(got[1:], want) {
			t.Errorf("after a handshake: got %#v, %v; want %#v", got[1:], err, want)
		}
		wantRemark(t, remarks, "merged 1 frame, counted here as the 3 segments")

		got, _, err = readWith(Options{MTU: mtu}, pcap(t, layers.LinkTypeEthernet, recorded{1, merged.data[:128], len(merged.data) - 128}))
		if err != nil || !slices.EqualFunc(got, want, func(a, b recorded) bool { return len(a.data)+a.snapped == len(b.data) }) {
			t.Errorf("snapped, with an MTU: got %#v, %v", got, err)
		}

		for mtu, remark := range map[int]string{0: "give --mtu", 9000: ""} {
			got, remarks, err = readWith(Options{MTU: mtu}, pcap(t, layers.LinkTypeEthernet, merged))
			if err != nil || !slices.Equal(got, []recorded{merged}) {
				t.Errorf("MTU %d: got %#v, %v", mtu, got, err)
			}
			wantRemark(t, remarks, remark)
		}
	}
}
