package testbed

import (
	"fmt"
	"os"
	"os/exec"

	"github.com/vishvananda/netlink"

	"github.com/xdp-policer/policer/cmd/internal/sandbox"
)

// Namespace is a sandbox's namespace in which programs can be run.
type Namespace struct{ *sandbox.Namespace }

// NewNamespace makes an empty namespace. Without the privilege to do so, its
// error wraps [os.ErrPermission].
func NewNamespace() (*Namespace, error) {
	n, err := sandbox.NewNamespace()
	if err != nil {
		return nil, err
	}
	return &Namespace{n}, nil
}

// Start starts cmd inside the namespace.
func (n *Namespace) Start(cmd *exec.Cmd) error { return n.Do(cmd.Start) }

// Run runs cmd inside the namespace and waits for it.
func (n *Namespace) Run(cmd *exec.Cmd) error { return n.Do(cmd.Run) }

// Path names the namespace for other programs, such as nsenter.
func (n *Namespace) Path() string {
	return fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), n.FD())
}

// Move hands a device to another namespace, where it is down.
func (n *Namespace) Move(device string, to *Namespace) error {
	return n.Edit(device, func(link netlink.Link) error {
		return n.Netlink.LinkSetNsFd(link, to.FD())
	})
}
