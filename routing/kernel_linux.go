package routing

import (
	"errors"
	"net"
	"os"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink/nl"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
)

const (
	// replyTimeout only keeps a lost reply from hanging a caller: the kernel
	// queues its answer before the request's system call returns.
	replyTimeout = 5 * time.Second

	// A dump is void if its table changes while it is read. The pause before
	// the next attempt grows by dumpPause each time, to 0.25 s in all.
	dumpAttempts = 32
	dumpPause    = 500 * time.Microsecond
)

// A Kernel is a connection to the routing, link and neighbour tables of one
// network namespace. It is safe for concurrent use.
type Kernel struct {
	// exchange sends one request and returns the payloads of the replies.
	exchange func(*nl.NetlinkRequest) ([][]byte, error)

	// Dumps have a socket of their own, so that no look-up queues behind one.
	lookups, dumps *nl.SocketHandle

	hashPolicy6 *os.File // nil if it cannot be read
	closed      atomic.Bool
}

// Open connects to the kernel in the calling thread's network namespace.
func Open() (*Kernel, error) {
	lookups, err := openSocket()
	if err != nil {
		return nil, err
	}
	dumps, err := openSocket()
	if err != nil {
		lookups.Close()
		return nil, err
	}
	k := &Kernel{lookups: lookups, dumps: dumps}
	k.exchange = k.execute
	// A file under /proc/sys/net belongs to the namespace that opened it.
	k.hashPolicy6, _ = os.Open("/proc/sys/net/ipv6/fib_multipath_hash_policy")
	return k, nil
}

func openSocket() (*nl.SocketHandle, error) {
	s, err := nl.GetNetlinkSocketAt(netns.None(), netns.None(), unix.NETLINK_ROUTE)
	if err != nil {
		return nil, cmerr.Wrap(err, cmerr.PhaseRoute, "opening a netlink socket")
	}
	timeout := unix.NsecToTimeval(int64(replyTimeout))
	_ = s.SetReceiveTimeout(&timeout) // only records the value
	return &nl.SocketHandle{Socket: s}, nil
}

// Close frees the sockets. Later calls of other methods fail with cmerr.Closed.
func (k *Kernel) Close() error {
	if k.closed.Swap(true) {
		return nil
	}
	k.lookups.Socket.Close()
	k.dumps.Socket.Close()
	if k.hashPolicy6 != nil {
		_ = k.hashPolicy6.Close() // it was only read
	}
	return nil
}

func (k *Kernel) execute(req *nl.NetlinkRequest) ([][]byte, error) {
	socket := k.lookups
	if req.Flags&unix.NLM_F_DUMP == unix.NLM_F_DUMP {
		socket = k.dumps
	}
	req.Sockets = map[int]*nl.SocketHandle{unix.NETLINK_ROUTE: socket}
	replies, err := req.Execute(unix.NETLINK_ROUTE, 0)
	switch {
	case err != nil && k.closed.Load():
		return nil, net.ErrClosed
	case errors.Is(err, unix.EAGAIN):
		return nil, os.ErrDeadlineExceeded
	}
	return replies, err
}

func newRequest(kind, flags int, parts ...nl.NetlinkRequestData) *nl.NetlinkRequest {
	req := nl.NewNetlinkRequest(kind, flags)
	for _, part := range parts {
		req.AddData(part)
	}
	return req
}

// get sends a request that has exactly one reply, and decodes it.
func get[T any](k *Kernel, req *nl.NetlinkRequest, decode func([]byte) (T, error)) (value T, err error) {
	replies, err := k.exchange(req)
	if err != nil {
		return value, err
	}
	if len(replies) != 1 {
		return value, errMalformed
	}
	return decode(replies[0])
}

// dump reads a whole table, and never returns part of one. It leaves out the
// entries that decode refuses with errOtherFamily.
func dump[T any](k *Kernel, kind int, header nl.NetlinkRequestData, decode func([]byte) (T, error)) ([]T, error) {
	for attempt := range dumpAttempts {
		time.Sleep(time.Duration(attempt) * dumpPause)
		replies, err := k.exchange(newRequest(kind, unix.NLM_F_DUMP, header))
		if errors.Is(err, nl.ErrDumpInterrupted) {
			continue
		}
		if err != nil {
			return nil, err
		}
		values := make([]T, 0, len(replies))
		for _, reply := range replies {
			switch value, err := decode(reply); {
			case err == nil:
				values = append(values, value)
			case !errors.Is(err, errOtherFamily):
				return nil, err
			}
		}
		return values, nil
	}
	return nil, cmerr.New(cmerr.Limit, cmerr.PhaseRoute, "the kernel's table changed during each of %d attempts to read it", dumpAttempts)
}
