package fq

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// ownHandle is "706c:" to tc, and the queues under it count on from there. The kernel
// gives its default qdiscs the handle 0, and numbers those that come without one from 8001:.
const ownHandle = 0x706c << 16

// tree is the qdiscs through which a device sends.
type tree struct {
	// root is nil on a device that has never been up.
	root netlink.Qdisc
	// queues has the qdisc of each transmit queue under mq, and else the root.
	queues []netlink.Qdisc
}

func (d Device) read() (*tree, error) {
	const tries = 10
	link := &netlink.Device{LinkAttrs: netlink.LinkAttrs{Index: d.Index}}
	all, err := netlink.QdiscList(link)
	for try := 1; try < tries && errors.Is(err, netlink.ErrDumpInterrupted); try++ {
		all, err = netlink.QdiscList(link)
	}
	if err != nil {
		return nil, fmt.Errorf("list the qdiscs of %s: %w", d.Name, err)
	}
	return treeOf(all), nil
}

func treeOf(all []netlink.Qdisc) *tree {
	at := slices.IndexFunc(all, func(q netlink.Qdisc) bool { return q.Attrs().Parent == netlink.HANDLE_ROOT })
	if at < 0 {
		return &tree{}
	}
	root := all[at]
	if root.Type() != "mq" {
		return &tree{root, []netlink.Qdisc{root}}
	}
	return &tree{root, slices.DeleteFunc(all, func(q netlink.Qdisc) bool { return q.Attrs().Parent>>16 != root.Attrs().Handle>>16 })}
}

// withIdleQueues adds to the queues under mq those up to a count that are not in use, whose
// default qdiscs the kernel does not list.
func (t *tree) withIdleQueues(count int) []netlink.Qdisc {
	queues := slices.Clone(t.queues)
	for number := 1; number <= count && t.root.Type() == "mq"; number++ {
		parent := t.root.Attrs().Handle + uint32(number)
		if !slices.ContainsFunc(t.queues, func(q netlink.Qdisc) bool { return q.Attrs().Parent == parent }) {
			queues = append(queues, &netlink.GenericQdisc{QdiscAttrs: netlink.QdiscAttrs{Parent: parent}})
		}
	}
	return queues
}

func isSetUp(q netlink.Qdisc) bool { return q.Attrs().Handle != 0 }

func isNotFQ(q netlink.Qdisc) bool { return q.Type() != "fq" }

func (t *tree) isDefault() bool {
	return t.root == nil || !isSetUp(t.root) && !slices.ContainsFunc(t.queues, isSetUp)
}

func (t *tree) isOwn() bool {
	return t.root != nil && t.root.Attrs().Handle == ownHandle && (t.root.Type() == "mq" || t.root.Type() == "fq")
}

func (t *tree) hasForeignQueue() bool { return t.foreignQueue() != nil }

func (t *tree) foreignQueue() netlink.Qdisc {
	for _, q := range t.queues {
		if isSetUp(q) && isNotFQ(q) {
			return q
		}
	}
	return nil
}

// foreign returns a qdisc that someone set up where fq would have to go, or nil.
func (t *tree) foreign() netlink.Qdisc {
	if t.isDefault() || t.isOwn() || !slices.ContainsFunc(t.queues, isNotFQ) {
		return t.foreignQueue()
	}
	return cmp.Or(t.foreignQueue(), t.root)
}

func (t *tree) waiting() (packets uint32) {
	for _, q := range t.queues {
		if s := q.Attrs().Statistics; s != nil && s.Queue != nil {
			packets += s.Queue.Qlen
		}
	}
	return packets
}

func nameOf(q netlink.Qdisc) string {
	if !isSetUp(q) {
		return q.Type()
	}
	return fmt.Sprintf("%s %x:", q.Type(), q.Attrs().Handle>>16)
}

// options are fq's, by attribute. The library's own request has no orphan_mask.
type options map[int]uint32

// put makes a qdisc or, without flags, changes one. Without NLM_F_REPLACE, a qdisc with a
// handle takes the place of a default one only, whatever has happened since the listing.
func (d Device) put(parent, handle uint32, kind string, flags int, o options) error {
	attributes := []*nl.RtAttr{nl.NewRtAttr(nl.TCA_KIND, nl.ZeroTerminated(kind))}
	if o != nil {
		nest := nl.NewRtAttr(nl.TCA_OPTIONS, nil)
		for attribute, value := range o {
			nest.AddRtAttr(attribute, nl.Uint32Attr(value))
		}
		attributes = append(attributes, nest)
	}
	if flags != 0 {
		flags |= unix.NLM_F_CREATE
	}
	return d.request(unix.RTM_NEWQDISC, flags, parent, handle, attributes...)
}

func (d Device) request(kind, flags int, parent, handle uint32, attributes ...*nl.RtAttr) error {
	r := nl.NewNetlinkRequest(kind, flags|unix.NLM_F_ACK)
	r.AddData(&nl.TcMsg{Family: nl.FAMILY_ALL, Ifindex: int32(d.Index), Parent: parent, Handle: handle})
	for _, attribute := range attributes {
		r.AddData(attribute)
	}
	_, err := r.Execute(unix.NETLINK_ROUTE, 0)
	return err
}
