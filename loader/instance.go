package loader

import (
	"bytes"
	"fmt"

	"github.com/cilium/ebpf"
	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader/internal/hook"
)

// instance is a loaded program with its maps.
type instance struct {
	program *ebpf.Program
	maps    map[string]*ebpf.Map
	stamp   stamp

	// published is the rules map in force: the rules, then the record's text.
	// Being one frozen map, what is shown and what is enforced cannot differ.
	published []byte
	// capacity is its size, which the program fixes.
	capacity int
	record   *record
	// rules lies in published. It is nil for an earlier layout.
	rules []bpfRule
}

func (in *instance) close() {
	if in == nil {
		return
	}
	unmap(in.published)
	for _, m := range in.maps {
		m.Close()
	}
	in.program.Close()
	in.published, in.rules = nil, nil
}

func (in *instance) closeOnError(err *error) {
	if *err != nil {
		in.close()
	}
}

// read fetches the record and the rules.
func (in *instance) read(device string) error {
	if in.record != nil {
		return nil
	}
	if in.stamp.Layout > layoutVersion {
		return fmt.Errorf("the policer on %s has state layout %d, from a later release, and this one knows layout %d: use that release, or detach",
			device, in.stamp.Layout, layoutVersion)
	}
	err := untilStable(func() (err error) {
		in.published, err = mapInner(in.maps[bpfMapPolicerRules], 0, unix.PROT_READ)
		return err
	})
	if err != nil {
		return explain(err)
	}
	r, err := parseRecord(string(in.text()))
	if err != nil {
		// Not wrapped: the fault is not in the caller's policy.
		return fmt.Errorf("the policy on %s is from a later release (%s): use that release, or detach", device, err.Error())
	}
	in.record, in.capacity = r, len(in.published)
	if in.stamp.Layout == layoutVersion {
		in.rules = overlay[bpfRule](in.published, len(r.policy.Rules)+len(r.policy.Groups))
	}
	return nil
}

func (in *instance) text() []byte {
	return storedText(in.published[in.stamp.TextOffset:])
}

// prepare puts a record in force in current, and returns that, if a map update
// can do it. Otherwise it returns a new instance to swap in. current may be nil.
func prepare(current *instance, r *record, target hook.Target, features bpfFeature, now func() uint64) (*instance, error) {
	p, err := newPlan(r)
	if err != nil {
		return nil, err
	}
	p.target, p.features = target, p.features|features
	text := r.appendText(nil)
	if current == nil || current.stamp.Layout != layoutVersion {
		return load(p, text, nil, now)
	}
	if !current.canEnforce(p, text) || !p.placeInPlace(current) {
		return load(p, text, current, now)
	}
	if bytes.Equal(text, current.text()) {
		return current, nil
	}
	return current, current.publish(r, text, p.rules, now)
}

func (in *instance) canEnforce(p *plan, text []byte) bool {
	return in.stamp.Object == thisObject() && in.stamp.Features == p.features &&
		int(in.stamp.TextOffset)+len(text) <= in.capacity
}

// publish replaces the rules map. That is the one step in which an edit takes effect.
func (in *instance) publish(r *record, text []byte, rules []bpfRule, now func() uint64) error {
	table, err := ebpf.NewMap(rulesSpec(in.capacity))
	if err != nil {
		return err
	}
	defer table.Close()
	memory, err := mapArray(table, unix.PROT_READ|unix.PROT_WRITE)
	if err != nil {
		return err
	}
	copy(memory[in.stamp.TextOffset:], text)
	stored := overlay[bpfRule](memory, len(rules))
	copy(stored, rules)
	editedAt := now()
	for i := range rules {
		if rules[i].EditedAt == notYetPublished {
			stored[i].EditedAt = editedAt
		}
	}
	unmap(memory)

	if err := table.Freeze(); err != nil {
		return err
	}
	if memory, err = mapArray(table, unix.PROT_READ); err != nil {
		return err
	}
	if err := in.maps[bpfMapPolicerRules].Put(uint32(0), table); err != nil {
		unmap(memory)
		return err
	}
	unmap(in.published)
	in.published, in.record, in.rules = memory, r, overlay[bpfRule](memory, len(rules))
	return nil
}
