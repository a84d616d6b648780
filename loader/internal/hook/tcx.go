package hook

import (
	"errors"
	"fmt"
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// tcx holds a chain of programs, from Linux 6.6. One that is attached without a
// link belongs to the device, and needs no pin.
type tcx struct{ hook *Hook }

func (tcx) Mode() Mode { return TC }

func (s tcx) attachType() ebpf.AttachType {
	if s.hook.Egress {
		return ebpf.AttachTCXEgress
	}
	return ebpf.AttachTCXIngress
}

func (s tcx) query() (*link.QueryResult, error) {
	return link.QueryPrograms(link.QueryOptions{Target: s.hook.Index, Attach: s.attachType()})
}

func (s tcx) exists() bool {
	_, err := s.query()
	return !errors.Is(err, unix.EINVAL) && !errors.Is(err, ebpf.ErrNotSupported)
}

func (s tcx) Programs() ([]ebpf.ProgramID, error) {
	chain, err := s.query()
	// The chain grew between counting and listing, or the device went.
	if errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.ENODEV) {
		err = os.ErrNotExist
	}
	if err != nil {
		return nil, fmt.Errorf("list the tc programs of %s: %w", s.hook, err)
	}
	ids := make([]ebpf.ProgramID, len(chain.Programs))
	for i, program := range chain.Programs {
		if _, linked := program.LinkID(); !linked {
			ids[i] = program.ID
		}
	}
	return ids, nil
}

// Replace puts a new program first, since any program can end the chain.
func (s tcx) Replace(old, next *ebpf.Program) error {
	change := link.RawAttachProgramOptions{Target: s.hook.Index, Attach: s.attachType(), Program: next, Anchor: link.Head()}
	if next == nil {
		change.Program, change.Anchor = old, nil
		return refused(s.hook, TC, link.RawDetachProgram(link.RawDetachProgramOptions(change)))
	}
	if old != nil {
		change.Anchor = link.ReplaceProgram(old)
	}
	return refused(s.hook, TC, link.RawAttachProgram(change))
}
