package hook

import (
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/cilium/ebpf"
	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// clsact holds one filter among other tools', known by its handle. The qdisc stays
// after a detach, since another tool may count on it by then.
type clsact struct{ hook *Hook }

func (clsact) Mode() Mode { return TC }

func (s clsact) parent() uint32 {
	if s.hook.Egress {
		return netlink.HANDLE_MIN_EGRESS
	}
	return netlink.HANDLE_MIN_INGRESS
}

// handle differs by direction, because the older "ingress" qdisc lists its filters under both parents.
func (s clsact) handle() uint32 {
	const pol = 0x706f6c00
	return pol | s.parent()&0xf
}

func (s clsact) link() netlink.Link {
	return &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: s.hook.Index}}
}

// filters lists those of the first chain, where every packet starts, in their order.
func (s clsact) filters() ([]netlink.Filter, error) {
	all, err := netlink.FilterList(s.link(), s.parent())
	if errors.Is(err, nl.ErrDumpInterrupted) {
		err = os.ErrNotExist
	}
	if err != nil {
		return nil, fmt.Errorf("list the tc filters of %s: %w", s.hook, err)
	}
	return slices.DeleteFunc(all, func(f netlink.Filter) bool { return f.Attrs().Chain != nil && *f.Attrs().Chain != 0 }), nil
}

func (s clsact) isOwn(f netlink.Filter) bool {
	return f.Type() == "bpf" && f.Attrs().Handle == s.handle()
}

func (s clsact) Programs() ([]ebpf.ProgramID, error) {
	filters, err := s.filters()
	ids := make([]ebpf.ProgramID, len(filters))
	for i, f := range filters {
		if program, ok := f.(*netlink.BpfFilter); ok && s.isOwn(f) {
			ids[i] = ebpf.ProgramID(program.Id)
		}
	}
	return ids, err
}

func (s clsact) Replace(old, next *ebpf.Program) error {
	filters, err := s.filters()
	own := slices.IndexFunc(filters, s.isOwn)
	switch {
	case err != nil:
		return err
	case old == nil:
		if err := s.addQdisc(); err != nil {
			return err
		}
		return s.change(unix.RTM_NEWTFILTER, unix.NLM_F_CREATE|unix.NLM_F_EXCL, earliestPriority(filters), next)
	case own < 0:
		return refused(s.hook, TC, unix.ENOENT)
	case next == nil:
		return s.change(unix.RTM_DELTFILTER, 0, filters[own].Attrs().Priority, nil)
	}
	return s.change(unix.RTM_NEWTFILTER, unix.NLM_F_REPLACE, filters[own].Attrs().Priority, next)
}

// earliestPriority runs ahead of the others where it can, since any filter can end
// the chain. A priority holds filters of one kind and protocol, and of BPF filters
// the newest runs first. Priority 1, which many tools insist on, is left free unless
// only it is early enough.
func earliestPriority(others []netlink.Filter) uint16 {
	priority := uint16(2)
	if slices.ContainsFunc(others, func(f netlink.Filter) bool { return f.Attrs().Priority <= priority }) {
		priority = 1
	}
	for slices.ContainsFunc(others, func(f netlink.Filter) bool {
		return f.Attrs().Priority == priority && (f.Type() != "bpf" || f.Attrs().Protocol != unix.ETH_P_ALL)
	}) {
		priority++
	}
	return priority
}

func (s clsact) addQdisc() error {
	_, err := request(unix.RTM_NEWQDISC, unix.NLM_F_ACK|unix.NLM_F_CREATE|unix.NLM_F_EXCL,
		&nl.TcMsg{Ifindex: int32(s.hook.Index), Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT},
		nl.NewRtAttr(nl.TCA_KIND, nl.ZeroTerminated("clsact")))
	if !errors.Is(err, unix.EEXIST) {
		return refused(s.hook, TC, err)
	}
	if !s.hook.Egress {
		return nil
	}
	// The older qdisc would take the filter, and run it on what the device receives.
	qdiscs, err := netlink.QdiscList(s.link())
	if slices.ContainsFunc(qdiscs, func(q netlink.Qdisc) bool { return q.Type() == "ingress" }) {
		return fmt.Errorf("%s has an ingress qdisc, which before Linux 6.6 leaves no room for an egress hook: "+
			"set its filters up on a clsact qdisc instead", s.hook.Name)
	}
	return err
}

func (s clsact) change(kind, flags int, priority uint16, program *ebpf.Program) error {
	options := nl.NewRtAttr(nl.TCA_OPTIONS, nil)
	if program != nil {
		const skipHardware = 1 // TCA_CLS_FLAGS_SKIP_HW
		options.AddRtAttr(nl.TCA_BPF_FD, nl.Uint32Attr(uint32(program.FD())))
		options.AddRtAttr(nl.TCA_BPF_NAME, nl.ZeroTerminated("policer"))
		options.AddRtAttr(nl.TCA_BPF_FLAGS, nl.Uint32Attr(nl.TCA_BPF_FLAG_ACT_DIRECT))
		options.AddRtAttr(nl.TCA_BPF_FLAGS_GEN, nl.Uint32Attr(skipHardware))
	}
	filter := &nl.TcMsg{
		Ifindex: int32(s.hook.Index), Handle: s.handle(), Parent: s.parent(),
		Info: netlink.MakeHandle(priority, nl.Swap16(unix.ETH_P_ALL)),
	}
	_, err := request(kind, flags|unix.NLM_F_ACK, filter, nl.NewRtAttr(nl.TCA_KIND, nl.ZeroTerminated("bpf")), options)
	return refused(s.hook, TC, err)
}
