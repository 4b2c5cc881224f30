package server

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// identify asks the kernel who made the connection.
func identify(conn *net.UnixConn) (id identity, err error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return id, err
	}
	var credErr error
	err = raw.Control(func(fd uintptr) {
		cred, err := unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		if err != nil {
			credErr = os.NewSyscallError("getsockopt SO_PEERCRED", err)
			return
		}
		caps := peerCapabilities(int(fd), cred)
		id = identity{
			uid:      cred.Uid,
			pid:      int(cred.Pid),
			program:  programOf(int(cred.Pid)),
			lowPorts: caps&(1<<unix.CAP_NET_BIND_SERVICE) != 0,
			marks:    caps&(1<<unix.CAP_NET_ADMIN|1<<unix.CAP_NET_RAW) != 0,
		}
	})
	return id, cmp.Or(err, credErr)
}

// programOf returns the name of a process, or "" if it cannot be seen.
func programOf(pid int) string {
	name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", pid))
	return strings.ToValidUTF8(strings.TrimSuffix(string(name), "\n"), "\uFFFD")
}

// processState reports whether a signal has stopped a process, and whether a debugger has.
// A tracer such as strace does the latter for a moment at each system call.
func processState(pid int) (stopped, traced bool) {
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))
	state := stat[bytes.LastIndexByte(stat, ')')+1:] // behind the name, which may hold anything
	return bytes.HasPrefix(state, []byte(" T")), bytes.HasPrefix(state, []byte(" t"))
}

// peerCapabilities returns the capabilities that the peer of a Unix socket has
// in the daemon's user namespace, or none if that cannot be established.
func peerCapabilities(fd int, cred *unix.Ucred) uint64 {
	pidfd, pidfdErr := unix.GetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_PEERPIDFD)
	switch {
	case pidfdErr == nil:
		defer unix.Close(pidfd)
	case !errors.Is(pidfdErr, unix.ENOPROTOOPT): // which is all that Linux before 6.5 can say
		return 0
	}
	// Anyone can have every capability in a user namespace of their own.
	theirs, err := os.ReadFile(fmt.Sprintf("/proc/%d/uid_map", cred.Pid))
	ours, ourErr := os.ReadFile("/proc/self/uid_map")
	if (err == nil) != (ourErr == nil) || !bytes.Equal(theirs, ours) {
		return 0
	}
	status, err := os.ReadFile(fmt.Sprintf("/proc/%d/status", cred.Pid))
	if err != nil {
		return 0
	}
	// A process that is still there has not lost its number to another.
	if pidfdErr == nil && errors.Is(unix.PidfdSendSignal(pidfd, 0, nil, 0), unix.ESRCH) {
		return 0
	}
	if again, _ := os.ReadFile(fmt.Sprintf("/proc/%d/uid_map", cred.Pid)); !bytes.Equal(again, theirs) {
		return 0
	}
	return heldCapabilities(string(status), cred.Uid)
}

// heldCapabilities reads /proc/PID/status for a process that connected as uid.
// The file is read after the connect, and in between the process may have
// executed a privileged program while a child keeps the socket. Such an exec
// clears the ambient set, so for anyone but root only that set counts.
func heldCapabilities(status string, uid uint32) uint64 {
	var effective, ambient uint64
	sameUser := false
	for line := range strings.Lines(status) {
		switch f := strings.Fields(line); {
		case len(f) == 5 && f[0] == "Uid:":
			sameUser = f[2] == strconv.FormatUint(uint64(uid), 10)
		case len(f) == 2 && f[0] == "CapEff:":
			effective, _ = strconv.ParseUint(f[1], 16, 64)
		case len(f) == 2 && f[0] == "CapAmb:":
			ambient, _ = strconv.ParseUint(f[1], 16, 64)
		}
	}
	switch {
	case !sameUser:
		return 0
	case uid == 0:
		return effective
	}
	return effective & ambient
}

// namespaceOf identifies a socket's network namespace. An accepted Unix socket
// belongs to the namespace of the process that connected. The result is 0
// before Linux 5.14, which cannot tell.
func namespaceOf(c syscall.Conn) (cookie uint64) {
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			cookie, _ = unix.GetsockoptUint64(int(fd), unix.SOL_SOCKET, unix.SO_NETNS_COOKIE)
		})
	}
	return cookie
}

// portOf returns the TCP port that a socket is bound to, or 0.
func portOf(c syscall.Conn) (port uint16) {
	if raw, err := c.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			switch sa, _ := unix.Getsockname(int(fd)); sa := sa.(type) {
			case *unix.SockaddrInet4:
				port = uint16(sa.Port)
			case *unix.SockaddrInet6:
				port = uint16(sa.Port)
			}
		})
	}
	return port
}

// peekByte waits for the connection's first byte and leaves it unread.
func peekByte(conn *net.UnixConn) (byte, error) {
	raw, err := conn.SyscallConn()
	if err != nil {
		return 0, err
	}
	var b [1]byte // stays zero at the end of the stream, which gRPC then meets
	err = raw.Read(func(fd uintptr) bool {
		_, _, err := unix.Recvfrom(int(fd), b[:], unix.MSG_PEEK)
		return !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR)
	})
	return b[0], err
}
