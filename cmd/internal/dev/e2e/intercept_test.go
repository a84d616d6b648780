package e2e

import (
	"errors"
	"os"
	"runtime"
	"slices"
	"unsafe"

	"golang.org/x/sys/unix"
)

// call is a system call that waits for the test's leave: struct seccomp_notif.
type call struct {
	id        uint64
	_, _      uint32
	number, _ uint32
	_         uint64
	args      [6]uint64
}

// answer is struct seccomp_notif_resp.
type answer struct {
	id    uint64
	_     int64
	errno int32
	flags uint32
}

// intercepted are the calls by which a process can change BPF objects or devices, and
// its last one. The test's own filtered thread must make none of them, even as it ends.
var intercepted = []uint32{unix.SYS_BPF, unix.SYS_SENDTO, unix.SYS_SENDMSG, unix.SYS_EXIT_GROUP}

func (c call) isBPF(commands ...uint64) bool {
	return c.number == unix.SYS_BPF && slices.Contains(commands, c.args[0])
}

func (c call) mayChangeState() bool {
	return !c.isBPF(unix.BPF_MAP_LOOKUP_ELEM, unix.BPF_MAP_LOOKUP_BATCH, unix.BPF_MAP_GET_NEXT_KEY, unix.BPF_OBJ_GET_INFO_BY_FD,
		unix.BPF_PROG_GET_FD_BY_ID, unix.BPF_MAP_GET_FD_BY_ID, unix.BPF_BTF_GET_FD_BY_ID, unix.BPF_BTF_LOAD, unix.BPF_PROG_QUERY)
}

// mayShow leaves out, unless soaking, the calls on maps and programs that nothing else can see
// yet: a kill before one of those leaves what a kill before the next call does.
func (c call) mayShow() bool {
	return c.mayChangeState() && (*soak || !c.isBPF(unix.BPF_MAP_CREATE, unix.BPF_MAP_FREEZE, unix.BPF_PROG_BIND_MAP))
}

// intercept runs the binary, and shows each intercepted call to decide before the
// kernel acts on it. A call fails with decide's result unless that is 0. A seccomp
// filter does the stopping because, unlike a count in strace, it spans all threads.
func (h *host) intercept(args string, decide func(*os.Process, call) unix.Errno) *process {
	h.t.Helper()
	return h.interceptProcess(h.command(args), decide)
}

func (h *host) interceptProcess(p *process, decide func(*os.Process, call) unix.Errno) *process {
	h.t.Helper()
	// A signal would restart a waiting call, which would then be seen twice.
	p.Env = append(p.Environ(), "GODEBUG=asyncpreemptoff=1")

	var listener int
	started := make(chan error)
	go func() {
		// The filter cannot be lifted, so the thread ends with this goroutine.
		runtime.LockOSThread()
		var err error
		if listener, err = filterThisThread(); err == nil {
			err = h.namespace.Start(p.Cmd)
		}
		started <- err
	}()
	must(h.t, <-started)
	defer unix.Close(listener)

	waited := make(chan error, 1)
	go func() { waited <- p.Wait() }()
	for len(waited) == 0 {
		must(h.t, answerNext(listener, func(c call) unix.Errno { return decide(p.Process, c) }))
	}
	return p.ended(<-waited)
}

func filterThisThread() (listener int, err error) {
	filter := []unix.SockFilter{{Code: unix.BPF_LD | unix.BPF_W | unix.BPF_ABS}}
	for _, number := range intercepted {
		filter = append(filter,
			unix.SockFilter{Code: unix.BPF_JMP | unix.BPF_JEQ | unix.BPF_K, K: number, Jf: 1},
			unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_USER_NOTIF})
	}
	filter = append(filter, unix.SockFilter{Code: unix.BPF_RET | unix.BPF_K, K: unix.SECCOMP_RET_ALLOW})
	program := unix.SockFprog{Len: uint16(len(filter)), Filter: &filter[0]}
	fd, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, unix.SECCOMP_FILTER_FLAG_NEW_LISTENER, uintptr(unsafe.Pointer(&program)))
	if errno != 0 {
		return -1, os.NewSyscallError("seccomp", errno)
	}
	return int(fd), nil
}

// answerNext answers one call, if one comes soon.
func answerNext(listener int, decide func(call) unix.Errno) error {
	ready := []unix.PollFd{{Fd: int32(listener), Events: unix.POLLIN}}
	if _, err := unix.Poll(ready, 10); ready[0].Revents&unix.POLLIN == 0 {
		return unlessInterrupted(err)
	}
	var c call
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_RECV, uintptr(unsafe.Pointer(&c))); errno != 0 {
		return unlessInterrupted(errno)
	}
	reply := answer{id: c.id, errno: -int32(decide(c))}
	if reply.errno == 0 {
		reply.flags = unix.SECCOMP_USER_NOTIF_FLAG_CONTINUE
	}
	for {
		switch _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(listener), unix.SECCOMP_IOCTL_NOTIF_SEND, uintptr(unsafe.Pointer(&reply))); errno {
		case 0:
			return nil
		case unix.EINTR:
		default:
			return unlessInterrupted(errno)
		}
	}
}

// unlessInterrupted forgives a signal to the test, and the death of the caller.
func unlessInterrupted(err error) error {
	if errors.Is(err, unix.EINTR) || errors.Is(err, unix.ENOENT) {
		return nil
	}
	return err
}
