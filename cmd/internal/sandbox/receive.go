package sandbox

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"runtime"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/policy"
)

// Receiver counts the IP packets that get past XDP on a device, by source. It
// counts in a socket filter, so there is no buffer to overflow at any rate.
type Receiver struct {
	link    *Link
	counts  *ebpf.Map
	sockets []int
}

// Counts are a receiver's totals by source address. Bytes leave out any VLAN tag.
type Counts map[netip.Addr]policy.Counter

// From returns the number of packets from an address, which must be valid.
func (c Counts) From(source string) int { return int(c[netip.MustParseAddr(source)].Packets) }

// Total returns the number of packets from all sources.
func (c Counts) Total() (packets int) {
	for _, counter := range c {
		packets += int(counter.Packets)
	}
	return packets
}

const (
	// MaxSources is how many sources a receiver tells apart. It misses any further ones.
	MaxSources = 1 << 17
	// markerType is the IEEE's ethertype for local experiments.
	markerType = 0x88b5
)

// markerKey counts markers. It is a multicast address, and so nobody's source.
var markerKey = netip.MustParseAddr("ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff").As16()

// Receive starts counting on Device.
func (l *Link) Receive() (*Receiver, error) { return l.ReceiveOn(l.Inside, Device) }

// ReceiveOn starts counting on a device that the link's traffic reaches: Device
// after it was moved or renamed, or one stacked on it.
func (l *Link) ReceiveOn(n *Namespace, device string) (*Receiver, error) {
	return l.receive(n, device, unix.ETH_P_ALL)
}

// ReceiveBehindTC counts on Device what also gets past its tc hook, which runs after
// the sockets that take every ethertype. A bridge's port hands such a receiver nothing.
func (l *Link) ReceiveBehindTC() (*Receiver, error) {
	return l.receive(l.Inside, Device, unix.ETH_P_IP, unix.ETH_P_IPV6, markerType)
}

func (l *Link) receive(n *Namespace, device string, ethertypes ...uint16) (*Receiver, error) {
	counts, err := ebpf.NewMap(&ebpf.MapSpec{
		Name: "arrivals", Type: ebpf.Hash, KeySize: 16, ValueSize: 16,
		MaxEntries: MaxSources,
	})
	if err != nil {
		return nil, fmt.Errorf("make the receiver's map: %w", err)
	}
	count := func(socket int) error {
		filter, err := ebpf.NewProgram(&ebpf.ProgramSpec{
			Name: "count_arrivals", Type: ebpf.SocketFilter, License: "Dual MIT/GPL", Instructions: countBySource(counts),
		})
		if err != nil {
			return err
		}
		defer filter.Close()
		return errors.Join(
			unix.SetsockoptInt(socket, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1),
			unix.SetsockoptInt(socket, unix.SOL_SOCKET, unix.SO_ATTACH_BPF, filter.FD()))
	}
	r := &Receiver{link: l, counts: counts}
	for _, ethertype := range ethertypes {
		socket, err := packetSocket(n, device, ethertype, count)
		if err != nil {
			r.Close()
			return nil, err
		}
		r.sockets = append(r.sockets, socket)
	}
	return r, nil
}

// Counts returns the totals so far, without waiting for frames still on their way.
func (r *Receiver) Counts() (Counts, error) {
	var (
		counts  = Counts{}
		key     [16]byte
		counter policy.Counter
	)
	entries := r.counts.Iterate()
	for entries.Next(&key, &counter) {
		if key != markerKey {
			counts[netip.AddrFrom16(key).Unmap()] = counter
		}
	}
	return counts, entries.Err()
}

// Settled returns the totals once everything sent so far has arrived or been dropped.
// To know that, it sends a marker down each CPU's queue and waits for them all.
// Markers are not IP, so a policer counts them as unmatched.
func (r *Receiver) Settled() (Counts, error) {
	before, err := r.markers()
	if err != nil {
		return nil, err
	}
	marker := [][]byte{Ethernet(markerType, make([]byte, 50))}
	for cpu := range runtime.NumCPU() {
		if _, err := r.link.Stream(context.Background(), Stream{Frames: marker, Count: 1, CPU: cpu}); err != nil {
			return nil, err
		}
	}
	err = await("the last frames to arrive", func() (bool, error) {
		now, err := r.markers()
		return now >= before+uint64(runtime.NumCPU()), err
	})
	if err != nil {
		return nil, err
	}
	return r.Counts()
}

func (r *Receiver) markers() (uint64, error) {
	var counter policy.Counter
	if err := r.counts.Lookup(markerKey, &counter); err != nil && !errors.Is(err, ebpf.ErrKeyNotExist) {
		return 0, err
	}
	return counter.Packets, nil
}

// Close stops counting.
func (r *Receiver) Close() {
	for _, socket := range r.sockets {
		_ = unix.Close(socket)
	}
	_ = r.counts.Close()
}

// countBySource is a socket filter that adds each packet to its source's counter
// and queues nothing. An IPv4 source is keyed as an IPv4-mapped IPv6 address.
func countBySource(counts *ebpf.Map) asm.Instructions {
	const (
		key, zero              = -16, -32 // on the stack
		skbLength, skbProtocol = 0, 16    // in struct __sk_buff
		skb                    = asm.R6
	)
	point := func(register asm.Register, offset int32) asm.Instructions {
		return asm.Instructions{asm.Mov.Reg(register, asm.RFP), asm.Add.Imm(register, offset)}
	}
	var program asm.Instructions
	emit := func(label string, parts ...asm.Instructions) {
		first := len(program)
		for _, part := range parts {
			program = append(program, part...)
		}
		program[first] = program[first].WithSymbol(label)
	}
	fill := func(offset int16, value int32) asm.Instructions {
		return asm.Instructions{
			asm.Mov.Imm(asm.R1, value),
			asm.StoreMem(asm.RFP, offset, asm.R1, asm.DWord),
			asm.StoreMem(asm.RFP, offset+8, asm.R1, asm.DWord),
		}
	}
	copySource := func(from, length int32) asm.Instructions {
		return append(point(asm.R3, key+16-length),
			asm.Mov.Reg(asm.R1, skb), asm.Mov.Imm(asm.R2, from), asm.Mov.Imm(asm.R4, length),
			asm.FnSkbLoadBytes.Call(), asm.JEq.Imm(asm.R0, 0, "find"), asm.Ja.Label("done"))
	}
	call := func(helper asm.BuiltinFunc) asm.Instructions {
		return append(point(asm.R2, key), asm.LoadMapPtr(asm.R1, counts.FD()), helper.Call())
	}

	emit("start", asm.Instructions{asm.Mov.Reg(skb, asm.R1)}, fill(key, -1), fill(zero, 0), asm.Instructions{
		asm.LoadMem(asm.R0, skb, skbProtocol, asm.Word),
		asm.JEq.Imm(asm.R0, int32(networkOrder(markerType)), "find"),
		asm.JEq.Imm(asm.R0, int32(networkOrder(unix.ETH_P_IPV6)), "ipv6"),
		asm.JNE.Imm(asm.R0, int32(networkOrder(unix.ETH_P_IP)), "done"),
	})
	emit("ipv4", fill(key, 0), asm.Instructions{asm.StoreImm(asm.RFP, key+10, -1, asm.Half)}, copySource(14+12, 4))
	emit("ipv6", copySource(14+8, 16))
	emit("find", call(asm.FnMapLookupElem), asm.Instructions{asm.JNE.Imm(asm.R0, 0, "add")},
		point(asm.R3, zero), asm.Instructions{asm.Mov.Imm(asm.R4, unix.BPF_NOEXIST)}, call(asm.FnMapUpdateElem),
		call(asm.FnMapLookupElem), asm.Instructions{asm.JEq.Imm(asm.R0, 0, "done")})
	emit("add", asm.Instructions{
		asm.Mov.Imm(asm.R1, 1), asm.StoreXAdd(asm.R0, asm.R1, asm.DWord),
		asm.Add.Imm(asm.R0, 8),
		asm.LoadMem(asm.R1, skb, skbLength, asm.Word), asm.StoreXAdd(asm.R0, asm.R1, asm.DWord),
	})
	emit("done", asm.Instructions{asm.Mov.Imm(asm.R0, 0), asm.Return()})
	return program
}
