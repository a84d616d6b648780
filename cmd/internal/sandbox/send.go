package sandbox

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/xdp-policer/policer/internal/thread"
)

// Stream is traffic from Peer. It ends at Count or after For, whichever comes
// first; one of them must be given.
type Stream struct {
	// Frames are sent in turn, over and over.
	Frames [][]byte
	Count  int
	For    time.Duration
	// PerSecond paces the frames. With 0 they go as fast as they can.
	PerSecond int
	// CPU picks the sending CPU, counting round those that the process may use.
	// On veth, the receiving side runs there too.
	CPU int
}

// Sent is what a stream put on the link, and when.
type Sent struct {
	Packets    int
	Start, End time.Time
}

// Stream sends a stream, or as much of it as there is time for until ctx is done,
// which is no error. A frame that the link has no room for is sent again, so every
// one that is counted has been delivered. Streams may run at the same time.
func (l *Link) Stream(ctx context.Context, s Stream) (sent Sent, err error) {
	if len(s.Frames) == 0 || s.Count <= 0 && s.For <= 0 {
		return sent, errors.New("a stream needs frames, and a count or a time")
	}
	if s.Count <= 0 {
		s.Count = math.MaxInt
	}
	if s.For <= 0 {
		s.For = math.MaxInt64
	}
	if err := thread.OnCPU(s.CPU, func(int) error { return s.send(ctx, l.socket, &sent) }); err != nil {
		return sent, fmt.Errorf("send on %s: %w", Peer, err)
	}
	return sent, nil
}

const batch = 64

func (s Stream) send(ctx context.Context, socket int, sent *Sent) error {
	messages := newMessages(s.Frames)
	sent.Start = time.Now()
	progress := sent.Start
	for sent.End = sent.Start; sent.Packets < s.Count && ctx.Err() == nil; sent.End = time.Now() {
		elapsed := sent.End.Sub(sent.Start)
		if elapsed >= s.For {
			break
		}
		due := min(batch, s.Count-sent.Packets)
		if s.PerSecond > 0 {
			due = min(due, int(elapsed.Seconds()*float64(s.PerSecond))+1-sent.Packets)
		}
		if due <= 0 {
			time.Sleep(min(time.Second/time.Duration(s.PerSecond), time.Millisecond))
			continue
		}
		next := &messages[sent.Packets%len(s.Frames)]
		n, _, errno := unix.Syscall6(unix.SYS_SENDMMSG, uintptr(socket), uintptr(unsafe.Pointer(next)), uintptr(due), 0, 0, 0)
		switch {
		case errno == 0:
			sent.Packets += int(n)
			progress = sent.End
		case errno != unix.ENOBUFS && errno != unix.EINTR, sent.End.Sub(progress) > patience:
			return errno
		}
	}
	return nil
}

// message is the kernel's struct mmsghdr.
type message struct {
	header unix.Msghdr
	_      uint32
}

// newMessages repeats the first frames at the end, so that a batch can start at any frame.
func newMessages(frames [][]byte) []message {
	vectors := make([]unix.Iovec, len(frames))
	for i, frame := range frames {
		vectors[i].Base = unsafe.SliceData(frame)
		vectors[i].SetLen(len(frame))
	}
	messages := make([]message, len(frames)+batch)
	for i := range messages {
		messages[i].header.Iov = &vectors[i%len(frames)]
		messages[i].header.SetIovlen(1)
	}
	return messages
}

// sendDirectly makes a socket use its CPU's queue, and report each frame that finds it full.
func sendDirectly(socket int) error {
	return unix.SetsockoptInt(socket, unix.SOL_PACKET, unix.PACKET_QDISC_BYPASS, 1)
}
