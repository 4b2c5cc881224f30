package routing

import (
	"errors"
	"os"
	"sync/atomic"
	"time"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
)

const (
	// A dump is void if its table changes while it is read. The pause before
	// the next attempt grows by dumpPause each time, to 0.25 s in all.
	dumpAttempts = 32
	dumpPause    = 500 * time.Microsecond

	loopbackIndex = 1
)

// A Kernel is a connection to the routing, link and neighbour tables of one
// network namespace. It is safe for concurrent use.
type Kernel struct {
	// exchange sends one request and returns the payloads of the replies.
	exchange func(*nl.NetlinkRequest) ([][]byte, error)

	// Dumps have a socket of their own, so that no look-up queues behind one.
	lookups, dumps *socket

	hashPolicy6, portRange *os.File // sysctls; nil if they cannot be read

	// announced counts the changes that Watch has seen, and is 0 without it.
	// finished is how many of them are known to be complete.
	announced, finished atomic.Uint64
}

// Open connects to the kernel in the calling thread's network namespace.
func Open() (*Kernel, error) {
	lookups, err := openSocket()
	if err != nil {
		return nil, err
	}
	dumps, err := openSocket()
	if err != nil {
		lookups.close()
		return nil, err
	}
	k := &Kernel{lookups: lookups, dumps: dumps}
	k.exchange = k.execute
	// A file under /proc/sys/net belongs to the namespace that opened it.
	k.hashPolicy6, _ = os.Open("/proc/sys/net/ipv6/fib_multipath_hash_policy")
	k.portRange, _ = os.Open("/proc/sys/net/ipv4/ip_local_port_range")
	return k, nil
}

// Close frees the sockets. Later calls of other methods fail with cmerr.Closed.
func (k *Kernel) Close() error {
	k.lookups.close()
	k.dumps.close()
	_, _ = k.hashPolicy6.Close(), k.portRange.Close() // they were only read, and may be nil
	return nil
}

// Watch is the function [Watch], for a thread in k's namespace. It also saves
// [Kernel.Route] a request while nothing changes. Route then reflects the changes
// that this monitor has reported, and need not wait for those that only another has.
func (k *Kernel) Watch(report func(Change)) (*Monitor, error) {
	m, err := Watch(func(c Change) {
		if c.Kind != NeighborChanged {
			k.announced.Add(1)
		}
		report(c)
	})
	if err == nil {
		k.announced.Add(1) // one may have been under way before the monitor began
	}
	return m, err
}

// awaitChanges returns when the changes that have been reported are complete.
//
// The kernel announces the removal of an IPv4 route, address or nexthop before it
// removes the routes, all under its RTNL lock. A route look-up does not take that
// lock, but reading a whole port does, and so waits for the end.
func (k *Kernel) awaitChanges() {
	announced := k.announced.Load()
	if announced != 0 && announced == k.finished.Load() {
		return
	}
	if _, err := k.linkAt(loopbackIndex); err == nil { // the look-up reports a broken socket
		k.finished.Store(announced)
	}
}

func (k *Kernel) execute(req *nl.NetlinkRequest) ([][]byte, error) {
	if req.Flags&unix.NLM_F_DUMP == unix.NLM_F_DUMP {
		return k.dumps.exchange(req)
	}
	return k.lookups.exchange(req)
}

func newRequest(kind, flags int, parts ...nl.NetlinkRequestData) *nl.NetlinkRequest {
	req := nl.NewNetlinkRequest(kind, flags)
	req.Data = parts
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
func dump[T any](k *Kernel, kind int, decode func([]byte) (T, error), request ...nl.NetlinkRequestData) ([]T, error) {
	for attempt := range dumpAttempts {
		time.Sleep(time.Duration(attempt) * dumpPause)
		replies, err := k.exchange(newRequest(kind, unix.NLM_F_DUMP, request...))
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
