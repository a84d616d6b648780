// Package fq gives a device the fq qdisc, which holds each packet until its departure
// time, and takes it away again. It acts in the network namespace of the calling thread.
//
// The handle of the root qdisc is the only record that it was this package's doing. So
// whatever a killed process leaves behind, the next call finishes or removes.
package fq

import (
	"errors"
	"fmt"
	"time"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"
)

// Device names a network device.
type Device struct {
	Name  string
	Index int
}

// ErrUnavailable is matched by the error for a device that cannot be given fq.
var ErrUnavailable = errors.New("cannot shape")

// Check returns the refusal that Install would give, and changes nothing.
func (d Device) Check() error {
	t, err := d.read()
	if err != nil {
		return err
	}
	return d.check(t)
}

func (d Device) check(t *tree) error {
	if other := t.foreign(); other != nil {
		return fmt.Errorf(`%s %w: it has the qdisc %s, which someone set up, and is left alone; remove it with "tc qdisc del dev %[1]s root", or use exceed: drop`,
			d.Name, ErrUnavailable, nameOf(other))
	}
	if !t.isDefault() {
		return nil
	}
	// The kernel looks for the module before it reads the options, and these it refuses.
	err := d.put(netlink.HANDLE_ROOT, ownHandle, "fq", unix.NLM_F_EXCL, options{nl.TCA_FQ_BUCKETS_LOG: 99})
	if errors.Is(err, unix.ENOENT) {
		return fmt.Errorf("%s %w: this kernel has no fq qdisc to hold the packets; install the module sch_fq (CONFIG_NET_SCH_FQ), or use exceed: drop",
			d.Name, ErrUnavailable)
	}
	return nil
}

// Install sees to it that each transmit queue has fq, and reports whether one lacked
// it. An fq that someone else set up stays as it is. A single fq goes at the root.
// Several go under mq, one for each of so many queues, whether it is in use yet or not.
func (d Device) Install(need Need, count int) (installed bool, err error) {
	t, err := d.read()
	if err != nil {
		return false, err
	}
	if err := d.check(t); err != nil {
		return false, err
	}
	if t.isDefault() {
		if t, err = d.takeRoot(need, count); err != nil {
			return false, err
		}
		installed = true
	}
	if !t.isOwn() {
		return false, nil
	}
	for _, queue := range t.withIdleQueues(count) {
		a := queue.Attrs()
		switch fq, isFQ := queue.(*netlink.Fq); {
		case !isFQ || !isSetUp(queue):
			installed, err = true, d.put(a.Parent, ownHandle+a.Parent<<16, "fq", unix.NLM_F_EXCL, need.options())
		case !need.isMetBy(fq):
			// Limits only grow: a lower one would drop packets that wait.
			err = d.put(a.Parent, a.Handle, "fq", 0, need.atLeast(fq).options())
		}
		if err != nil {
			return installed, fmt.Errorf("install fq on %s: %w", d.Name, err)
		}
	}
	return installed, nil
}

func (d Device) takeRoot(need Need, count int) (*tree, error) {
	var err error
	if count > 1 {
		err = d.put(netlink.HANDLE_ROOT, ownHandle, "mq", unix.NLM_F_EXCL, nil)
	} else {
		err = d.put(netlink.HANDLE_ROOT, ownHandle, "fq", unix.NLM_F_EXCL, need.options())
	}
	if err != nil {
		return nil, fmt.Errorf("install fq on %s: %w", d.Name, err)
	}
	return d.read()
}

// Remove puts the default qdisc back in place of what Install made, and reports whether
// it did. Since a qdisc takes its packets with it, it first lets them leave, for at most
// the longest wait that any was given.
func (d Device) Remove(longestWait time.Duration) (bool, error) {
	const poll = 10 * time.Millisecond
	for deadline := time.Now().Add(longestWait + poll); ; time.Sleep(poll) {
		overdue := time.Now().After(deadline)
		t, err := d.read()
		if err != nil || !t.isOwn() || t.hasForeignQueue() {
			return false, err
		}
		if t.waiting() == 0 || overdue {
			break
		}
	}
	if err := d.request(unix.RTM_DELQDISC, 0, netlink.HANDLE_ROOT, ownHandle); err != nil {
		return false, fmt.Errorf("put back the default qdisc of %s: %w", d.Name, err)
	}
	return true, nil
}

// Health is how well a device holds packets until their departure times.
type Health struct {
	// Lacks says why it does not, and is empty if it does.
	Lacks string
	// Tight says which limit of its fq can drop packets that should wait, if one can.
	Tight string
}

// Inspect finds out whether each transmit queue has an fq that meets the need.
func (d Device) Inspect(need Need) (Health, error) {
	t, err := d.read()
	if err != nil {
		return Health{}, err
	}
	if len(t.queues) == 0 {
		return Health{Lacks: d.Name + " has no qdisc"}, nil
	}
	var h Health
	for _, queue := range t.queues {
		fq, isFQ := queue.(*netlink.Fq)
		if !isFQ {
			return Health{Lacks: fmt.Sprintf("%s has the qdisc %s in place of fq", d.Name, nameOf(queue))}, nil
		}
		if !need.isMetBy(fq) {
			h.Tight = need.advice(d.Name, fq)
		}
	}
	return h, nil
}
