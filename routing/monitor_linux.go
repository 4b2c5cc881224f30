package routing

import (
	"errors"
	"os"
	"sync"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
)

const (
	// monitorQueue is the socket buffer asked for, which holds about two
	// thousand notifications if net.core.rmem_max allows it.
	monitorQueue = 1 << 20

	// maxNotification holds any notification but that of a port with hundreds
	// of alternative names. One that is cut short is reported as lost.
	maxNotification = 64 << 10

	// drainLimit bounds the time that one caller spends on a storm of changes.
	drainLimit = 4096
)

var monitoredGroups = []uint{
	unix.RTNLGRP_LINK, unix.RTNLGRP_NEIGH, unix.RTNLGRP_NEXTHOP,
	unix.RTNLGRP_IPV4_IFADDR, unix.RTNLGRP_IPV4_ROUTE, unix.RTNLGRP_IPV4_RULE, unix.RTNLGRP_IPV4_NETCONF,
	unix.RTNLGRP_IPV6_IFADDR, unix.RTNLGRP_IPV6_ROUTE, unix.RTNLGRP_IPV6_RULE, unix.RTNLGRP_IPV6_NETCONF,
}

// A Monitor reports changes to the kernel's tables, in the order they happened.
type Monitor struct {
	file   *os.File
	conn   syscall.RawConn
	report func(Change)
	syncFD func(fd uintptr) // made once, so that Sync does not allocate
	done   chan struct{}    // closed when the reader has returned

	mu         sync.Mutex // held from reading a notification until it is reported; guards the rest
	buf        []byte
	overflowed bool // the queue overflowed, and has not been seen empty since
}

// Watch calls report for every change in the calling thread's network
// namespace until the monitor is closed. Calls never overlap. report must
// return quickly, and must not call the monitor's methods.
func Watch(report func(Change)) (*Monitor, error) {
	// The netlink library's subscriptions cannot follow rules or nexthops,
	// end at an overflow, and cannot be read without blocking.
	file, err := subscribe()
	if err != nil {
		return nil, cmerr.Wrap(err, cmerr.PhaseRoute, "subscribing to the kernel's routing changes")
	}
	conn, _ := file.SyscallConn() // fails only for a nil file
	m := &Monitor{file: file, conn: conn, report: report, done: make(chan struct{}), buf: make([]byte, maxNotification)}
	m.syncFD = func(fd uintptr) { m.drain(fd) }
	go func() {
		defer close(m.done)
		for conn.Read(m.drain) == nil { // until the file is closed
		}
	}()
	return m, nil
}

func subscribe() (*os.File, error) {
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, err
	}
	addr := &unix.SockaddrNetlink{Family: unix.AF_NETLINK}
	for _, group := range monitoredGroups {
		addr.Groups |= 1 << (group - 1)
	}
	_ = unix.SetsockoptInt(fd, unix.SOL_SOCKET, unix.SO_RCVBUF, monitorQueue) // a smaller queue only overflows sooner
	if err := unix.Bind(fd, addr); err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	return os.NewFile(uintptr(fd), "netlink"), nil
}

// Sync returns once the changes that the kernel has already announced have
// been reported, or several thousand of them. With none waiting it costs one
// system call and allocates nothing.
func (m *Monitor) Sync() {
	_ = m.conn.Control(m.syncFD) // fails only after Close
}

// Close stops the reports, and waits for one that is under way.
func (m *Monitor) Close() error {
	_ = m.file.Close() // fails only if it is closed already
	<-m.done
	return nil
}

// drain reports what is queued, and says whether more may be left.
func (m *Monitor) drain(fd uintptr) (more bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	for range drainLimit {
		n, err := readNow(fd, m.buf)
		switch {
		case err == nil && m.overflowed: // covered by the report to come
		case err == nil:
			decodeChanges(m.buf[:n], m.report)
		case errors.Is(err, unix.ENOBUFS):
			m.overflowed = true
		case errors.Is(err, unix.EINTR):
		default:
			// After an overflow the kernel drops everything, with no further
			// error, until the queue is empty. Only then is it safe to reread.
			if m.overflowed || !errors.Is(err, unix.EAGAIN) {
				m.overflowed = false
				m.report(Change{Kind: ChangesLost})
			}
			return false
		}
	}
	if m.overflowed {
		m.report(Change{Kind: ChangesLost})
	}
	return true
}

// readNow reads a non-blocking socket. Every connection does, so it goes around
// Go's scheduler, which would wake its monitor.
func readNow(fd uintptr, b []byte) (int, error) {
	n, _, errno := syscall.RawSyscall6(unix.SYS_RECVFROM, fd, uintptr(unsafe.Pointer(&b[0])), uintptr(len(b)), 0, 0, 0)
	if errno != 0 {
		return 0, errno
	}
	return int(n), nil
}

// decodeChanges reports the changes in one datagram. What it cannot read, it
// reports as lost.
func decodeChanges(b []byte, report func(Change)) {
	for len(b) > 0 {
		m, rest, err := nextMessage(b)
		if err != nil {
			report(Change{Kind: ChangesLost})
			return
		}
		switch change, err := decodeChange(m.kind, m.payload); {
		case err == nil:
			report(change)
		case !errors.Is(err, errOtherFamily):
			report(Change{Kind: ChangesLost})
		}
		b = rest
	}
}

func decodeChange(kind uint16, b []byte) (Change, error) {
	switch kind {
	case unix.RTM_NEWLINK, unix.RTM_DELLINK:
		port, err := decodeLink(b)
		// A bridge announces that a port left it with RTM_DELLINK in its own family.
		if err == nil && kind == unix.RTM_DELLINK && b[0] == unix.AF_UNSPEC {
			return Change{Kind: LinkRemoved, PortIndex: port.Index}, nil
		}
		return Change{Kind: LinkChanged, PortIndex: port.Index}, err
	case unix.RTM_NEWADDR, unix.RTM_DELADDR:
		return Change{Kind: AddressChanged}, nil
	case unix.RTM_NEWRULE, unix.RTM_DELRULE:
		return Change{Kind: RuleChanged}, nil
	case unix.RTM_NEWNEIGH, unix.RTM_DELNEIGH, unix.RTM_GETNEIGH:
		n, err := decodeNeighbor(b)
		if kind == unix.RTM_DELNEIGH {
			gone := Neighbor{PortIndex: n.PortIndex, Addr: n.Addr}
			if n.State == NeighborFailed { // forgetting a failure can bring a gateway back into use
				gone.State = NeighborFailed
			}
			n = gone
		}
		return Change{Kind: NeighborChanged, Neighbor: n}, err
	}
	return Change{Kind: RouteChanged}, nil
}
