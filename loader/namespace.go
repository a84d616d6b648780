package loader

import (
	"fmt"
	"runtime"

	"github.com/vishvananda/netns"

	"github.com/xdp-policer/policer/policy"
)

// Namespace is the path of a network namespace, such as /run/netns/blue or
// /proc/1/ns/net. The empty one is the calling thread's. Its methods do there
// what the functions of the same names do.
type Namespace string

// Do calls f on a thread that is in the namespace. Goroutines that f starts are not.
func (n Namespace) Do(f func() error) error {
	if n == "" {
		return f()
	}
	there, err := netns.GetFromPath(string(n))
	if err != nil {
		return fmt.Errorf("open the network namespace %s: %w", n, err)
	}
	defer there.Close()
	// A goroutine of its own can take its thread with it, should that fail to return.
	result := make(chan error)
	go func() { result <- n.visit(there, f) }()
	return <-result
}

func (n Namespace) visit(there netns.NsHandle, f func() error) error {
	runtime.LockOSThread()
	home, err := netns.Get()
	if err != nil {
		return fmt.Errorf("identify the network namespace in /proc: %w", err)
	}
	defer home.Close()
	if err := netns.Set(there); err != nil {
		return fmt.Errorf("enter the network namespace %s: %w", n, err)
	}
	err = f()
	if netns.Set(home) == nil {
		runtime.UnlockOSThread()
	}
	return err
}

func within[T any](n Namespace, f func() (T, error)) (result T, err error) {
	err = n.Do(func() (err error) {
		result, err = f()
		return err
	})
	return result, err
}

// Apply is [Apply] in the namespace.
func (n Namespace) Apply(device string, p *policy.Policy, o Options) (*Change, error) {
	return within(n, func() (*Change, error) { return Apply(device, p, o) })
}

// Update is [Update] in the namespace.
func (n Namespace) Update(device string, o Options, edit func(*policy.Policy) error) (*Change, error) {
	return within(n, func() (*Change, error) { return Update(device, o, edit) })
}

// Detach is [Detach] in the namespace.
func (n Namespace) Detach(device string) error {
	return n.Do(func() error { return Detach(device) })
}

// Open is [Open] in the namespace. The view works from any thread.
func (n Namespace) Open(device string) (*Policer, error) {
	return within(n, func() (*Policer, error) { return Open(device) })
}

// Devices is [Devices] in the namespace.
func (n Namespace) Devices() ([]string, error) { return within(n, Devices) }

// Lookup is [Lookup] in the namespace.
func (n Namespace) Lookup(device string) (Device, error) {
	return within(n, func() (Device, error) { return Lookup(device) })
}
