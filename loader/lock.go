package loader

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/loader/internal/hook"
)

const (
	lockFolder   = "/run/policer"
	lockPatience = time.Minute
	// A lock that blocks has no deadline, so waiters poll: seldom enough to leave the holder its CPU.
	lockRetry = 20 * time.Millisecond
)

var errLockBusy = errors.New("another process is changing its policer")

// lockHooks locks a byte for each hook in its direction's empty file, numbered by network
// namespace and device. So no file is left behind for each device, and the locks die with
// their holder. The folder is root's alone, or any user could block every change.
func lockHooks(hooks []*hook.Hook, name string, patience time.Duration) (*os.File, error) {
	var namespace unix.Stat_t
	if err := unix.Stat("/proc/thread-self/ns/net", &namespace); err != nil {
		return nil, fmt.Errorf("identify the network namespace in /proc: %w", err)
	}
	if err := os.MkdirAll(lockFolder, 0o700); err != nil {
		return nil, fmt.Errorf("make the lock: %w", err)
	}
	path := lockFolder + "/" + name
	if hooks[0].Egress {
		path += "-egress"
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("open the lock: %w", err)
	}
	deadline := time.Now().Add(patience)
	for _, h := range slices.SortedFunc(slices.Values(hooks), func(a, b *hook.Hook) int { return a.Index - b.Index }) {
		if err := lockByte(file, int64(uint32(namespace.Ino))<<31|int64(h.Index), deadline); err != nil {
			file.Close()
			if errors.Is(err, errLockBusy) {
				err = fmt.Errorf("gave up on %s after %v: %w", h, patience, err)
			}
			return nil, err
		}
	}
	return file, nil
}

func lockByte(file *os.File, offset int64, deadline time.Time) error {
	for place := (unix.Flock_t{Type: unix.F_WRLCK, Start: offset, Len: 1}); ; time.Sleep(lockRetry) {
		switch err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &place); {
		case err == nil:
			return nil
		case !errors.Is(err, unix.EAGAIN):
			return fmt.Errorf("take the lock: %w", err)
		case time.Now().After(deadline):
			return errLockBusy
		}
	}
}
