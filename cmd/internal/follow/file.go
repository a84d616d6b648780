package follow

import (
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/policy"
)

// A script may write a file in several steps, and half a policy is often a valid one.
// So a changed file is read once it holds still, or has been changing for too long.
const holdStill, longestWait = 400 * time.Millisecond, time.Second

// stamp changes with a file. Unlike the time of modification, no writer can set that of the last change.
type stamp struct {
	device, inode uint64
	size          int64
	changed       unix.Timespec
}

// stampOf is zero for a file that is missing.
func stampOf(path string) stamp {
	var s unix.Stat_t
	_ = unix.Stat(path, &s) // reading the file gives the reason
	return stamp{s.Dev, s.Ino, s.Size, s.Ctim}
}

// file holds the last good content of a path.
type file[T any] struct {
	path  string
	parse func(name string, r io.Reader) (T, error)

	content T
	readAt  time.Time
	// fault is why the last reading failed, if it did.
	fault error
	seen  stamp
	// behindSince is zero while there is nothing new to read.
	changedAt, behindSince time.Time
}

// refresh reads the file if that is due or forced, and tells whether it got a content.
func (f *file[T]) refresh(now time.Time, force bool) bool {
	if s := stampOf(f.path); s != f.seen || force {
		if f.seen, f.changedAt = s, now; f.behindSince.IsZero() {
			f.behindSince = now
		}
	}
	settled := force || now.Sub(f.changedAt) >= holdStill
	if f.behindSince.IsZero() || !settled && now.Sub(f.behindSince) < longestWait {
		return false
	}
	content, err := f.read()
	switch f.fault = err; {
	case err != nil && !errors.As(err, new(*policy.Error)):
		// The cause, such as a writer, can go and leave the stamp as it is.
	case settled:
		f.behindSince = time.Time{}
	default:
		// The next change may be too close to the last for the stamp to show it.
		f.behindSince = now
	}
	if err == nil {
		f.content, f.readAt = content, now
	}
	return err == nil
}

func (f *file[T]) read() (none T, err error) {
	// Opening a pipe would wait for its writer.
	opened, err := os.OpenFile(f.path, os.O_RDONLY|unix.O_NONBLOCK|unix.O_NOCTTY, 0)
	if err != nil {
		return none, err
	}
	defer opened.Close()
	switch info, err := opened.Stat(); {
	case err != nil:
		return none, err
	case !info.Mode().IsRegular():
		return none, fmt.Errorf("%s is not a regular file, and so cannot be read again and again", f.path)
	case !excludeWriters(opened):
		return none, fmt.Errorf("%s is open for writing, and will be read once it is closed", f.path)
	}
	return f.parse(f.path, opened)
}

// excludeWriters takes a lease, which makes writers wait until the file is closed. It is
// false if there is one already. Another user's file takes CAP_LEASE, and else is read without.
func excludeWriters(opened *os.File) bool {
	if _, err := unix.FcntlInt(opened.Fd(), unix.F_SETLEASE, unix.F_RDLCK); !errors.Is(err, unix.EAGAIN) {
		return true
	}
	// These give the same answer whenever their server has not lent them the file.
	remote := []int64{unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC}
	var system unix.Statfs_t
	return unix.Fstatfs(int(opened.Fd()), &system) == nil && slices.Contains(remote, system.Type)
}
