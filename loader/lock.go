package loader

import (
	"errors"
	"fmt"
	"os"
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

func lockHook(h *hook.Hook) (*os.File, error) { return lockByte(h, "lock", lockPatience) }

// lockByte locks one byte of its direction's empty file, numbered by network namespace
// and device. So no file is left behind for each device, and the lock dies with its
// holder. The folder is root's alone, or any user could block every change.
func lockByte(h *hook.Hook, name string, patience time.Duration) (*os.File, error) {
	var namespace unix.Stat_t
	if err := unix.Stat("/proc/thread-self/ns/net", &namespace); err != nil {
		return nil, fmt.Errorf("identify the network namespace in /proc: %w", err)
	}
	if err := os.MkdirAll(lockFolder, 0o700); err != nil {
		return nil, fmt.Errorf("make the lock: %w", err)
	}
	path := lockFolder + "/" + name
	if h.Egress {
		path += "-egress"
	}
	file, err := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return nil, fmt.Errorf("open the lock: %w", err)
	}
	place := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(uint32(namespace.Ino))<<31 | int64(h.Index), Len: 1}
	for deadline := time.Now().Add(patience); time.Now().Before(deadline); time.Sleep(lockRetry) {
		switch err := unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &place); {
		case err == nil:
			return file, nil
		case !errors.Is(err, unix.EAGAIN):
			file.Close()
			return nil, fmt.Errorf("take the lock: %w", err)
		}
	}
	file.Close()
	return nil, fmt.Errorf("gave up on %s after %v: %w", h, patience, errLockBusy)
}
