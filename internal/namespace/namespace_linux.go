package namespace

import (
	"errors"
	"fmt"
	"net"
	"os"
	"runtime"
	"syscall"
	"unsafe"

	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

const threadNamespace = "/proc/thread-self/ns/net"

var errNoProc = fmt.Errorf("this thread is in another network namespace than the one that was opened, and cannot enter it without /proc: %w", unix.EPERM)

// A Namespace is a network namespace. It is safe for concurrent use.
type Namespace struct {
	file   *os.File    // nil without /proc
	id     os.FileInfo // of file
	cookie uint64      // SO_NETNS_COOKIE of its sockets; 0 before Linux 5.14
}

// Current returns the calling thread's namespace, which the caller must close.
func Current() *Namespace {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	ns := &Namespace{cookie: threadCookie()}
	if file, err := os.Open(threadNamespace); err == nil {
		ns.file = file
		ns.id, _ = file.Stat() // an open file of /proc always has an identity
		if !ns.hasThread() {   // gVisor gives the file another identity each time
			_ = file.Close()
			ns.file = nil
		}
	}
	return ns
}

// Close lets go of the namespace. Threads outside it can no longer enter.
func (ns *Namespace) Close() {
	if ns.file != nil {
		_ = ns.file.Close() // it was only read
	}
}

// Do calls f on a thread that is in the namespace, and returns its error. From
// a thread outside, that takes CAP_SYS_ADMIN. Goroutines that f starts may run
// anywhere.
func (ns *Namespace) Do(f func() error) error {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	if ns.hasThread() {
		return f()
	}
	result := make(chan error, 1)
	go func() { result <- ns.visit(f) }()
	return <-result
}

// hasThread reports whether the calling thread is in the namespace. Where the
// kernel gives no way to tell, it is taken to be.
func (ns *Namespace) hasThread() bool {
	if id, err := os.Stat(threadNamespace); err == nil && ns.file != nil {
		return os.SameFile(id, ns.id)
	}
	return threadCookie() == ns.cookie
}

// visit calls f in the namespace. It needs a goroutine of its own: a thread
// that cannot return to its own namespace stays locked, and ends with it.
func (ns *Namespace) visit(f func() error) error {
	runtime.LockOSThread()
	if ns.hasThread() {
		defer runtime.UnlockOSThread()
		return f()
	}
	home, err := netns.GetFromPath(threadNamespace)
	if err == nil {
		defer home.Close()
	}
	if ns.file == nil || errors.Is(err, os.ErrNotExist) {
		err = errNoProc
	} else if err == nil {
		err = ns.enter()
	}
	if err != nil {
		runtime.UnlockOSThread()
		return err
	}
	err = f()
	if netns.Set(home) == nil {
		runtime.UnlockOSThread()
	}
	return err
}

func (ns *Namespace) enter() (err error) {
	conn, _ := ns.file.SyscallConn() // fails only for a nil file
	if conn.Control(func(fd uintptr) { err = unix.Setns(int(fd), unix.CLONE_NEWNET) }) != nil {
		return net.ErrClosed
	}
	if err != nil {
		return fmt.Errorf("this thread is in another network namespace than the one that was opened, and entering it needs CAP_SYS_ADMIN: %w", err)
	}
	return nil
}

// Socket is socket(2) in the namespace, whose errors it returns as they are.
// On a thread that is there already it costs one more system call.
func (ns *Namespace) Socket(family, kind, protocol int) (int, error) {
	if ns.cookie != 0 {
		fd, err := unix.Socket(family, kind, protocol)
		if err != nil || ns.Has(fd) {
			return fd, err
		}
		_ = unix.Close(fd)
	}
	fd := -1
	err := ns.Do(func() (err error) { fd, err = unix.Socket(family, kind, protocol); return err })
	return fd, err
}

// Has reports whether a socket belongs to the namespace. Before Linux 5.14 every
// one seems to.
func (ns *Namespace) Has(fd int) bool { return ns.cookie == 0 || cookieOf(fd) == ns.cookie }

func threadCookie() uint64 {
	fd, err := unix.Socket(unix.AF_UNIX, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return 0
	}
	defer unix.Close(fd)
	return cookieOf(fd)
}

// cookieOf returns the cookie of a socket's namespace, or 0. Every connection
// asks and the call cannot block, so it goes around Go's scheduler.
func cookieOf(fd int) (cookie uint64) {
	size := uint32(unsafe.Sizeof(cookie))
	_, _, _ = syscall.RawSyscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_NETNS_COOKIE,
		uintptr(unsafe.Pointer(&cookie)), uintptr(unsafe.Pointer(&size)), 0)
	return cookie
}
