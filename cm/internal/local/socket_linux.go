package local

import (
	"cmp"
	"errors"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/internal/poll"
	"github.com/warpcm/warpcm/resolver"
)

// adopt takes over a caller's socket, which it closes, and checks that it is
// plain TCP. The copy has none of the original's deadlines.
func adopt(s backend.Socket) (descriptor, error) {
	fd, err := poll.TakeOver(s)
	d := descriptor{fd: fd}
	if err != nil {
		return d, cmerr.Wrap(err, cmerr.PhaseTCP, "cannot take over the socket")
	}
	protocol, _ := unix.GetsockoptInt(d.fd, unix.SOL_SOCKET, unix.SO_PROTOCOL)
	kind, _ := unix.GetsockoptInt(d.fd, unix.SOL_SOCKET, unix.SO_TYPE)
	switch {
	case protocol == unix.IPPROTO_MPTCP:
		err = cmerr.New(cmerr.Invalid, cmerr.PhaseTCP, "the socket uses Multipath TCP, which cannot carry RDMA: call SetMultipathTCP(false) on the listener or dialer")
	case protocol != unix.IPPROTO_TCP || kind != unix.SOCK_STREAM:
		err = cmerr.New(cmerr.Invalid, cmerr.PhaseTCP, "the descriptor is not a TCP socket")
	default:
		return d, nil
	}
	d.close()
	return d, err
}

// control runs f on the socket's descriptor, whatever its deadlines.
func control(s syscall.Conn, f func(descriptor)) error {
	raw, err := s.SyscallConn()
	if err != nil {
		return err
	}
	return raw.Control(func(fd uintptr) { f(descriptor{fd: int(fd)}) })
}

// reset ends the connection now. Closing would not, while the process that
// passed the socket has yet to close its copy.
func (d descriptor) reset() { _ = d.connect(address{}) }

// neverLinger undoes a setting that would make closing block.
func (d descriptor) neverLinger() error {
	return unix.SetsockoptLinger(d.fd, unix.SOL_SOCKET, unix.SO_LINGER, new(unix.Linger))
}

// discardInput drops what has arrived, so that closing sends a FIN and not a
// reset.
func (d descriptor) discardInput() {
	var sink [4096]byte
	_, _ = unix.Read(d.fd, sink[:])
}

// peerHasGone reports whether the peer has closed or reset the connection with
// nothing left to read.
func (d descriptor) peerHasGone() bool {
	var b [1]byte
	n, _, err := unix.Recvfrom(d.fd, b[:], unix.MSG_PEEK)
	return n <= 0 && !errors.Is(err, unix.EAGAIN)
}

// tune sets the options that every connection has. Accepted sockets inherit
// them from their listener.
func (d descriptor) tune(deadPeer time.Duration) error {
	return cmp.Or(d.set(unix.IPPROTO_TCP, unix.TCP_NODELAY, 1), d.limitSilence(deadPeer))
}

// delayACKs lets each ACK of the set-up ride on the frame that follows it, which
// saves three packets. The request then arrives with the connection, and the
// listener wakes once. It is only a hint, which TCP drops as it sees fit.
func (d descriptor) delayACKs() { _ = d.set(unix.IPPROTO_TCP, unix.TCP_QUICKACK, 0) }

// limitSilence sets the dead-peer limit. The user timeout covers data in
// flight. On an idle connection, keepalive starts to ask halfway to the limit,
// and the user timeout then replaces its count of probes.
func (d descriptor) limitSilence(limit time.Duration) error {
	const maxKeepIdle = 32767 // seconds
	if limit = cmp.Or(limit, backend.DefaultDeadPeerTimeout); limit < 0 {
		return cmp.Or(d.set(unix.SOL_SOCKET, unix.SO_KEEPALIVE, 0), d.set(unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, 0))
	}
	return cmp.Or(
		d.set(unix.IPPROTO_TCP, unix.TCP_USER_TIMEOUT, int(limit.Milliseconds())),
		d.set(unix.IPPROTO_TCP, unix.TCP_KEEPIDLE, int(min(max(limit/2/time.Second, 1), maxKeepIdle))),
		d.set(unix.IPPROTO_TCP, unix.TCP_KEEPINTVL, 1),
		d.set(unix.SOL_SOCKET, unix.SO_KEEPALIVE, 1),
	)
}

func queryFor(o *backend.SocketOptions) resolver.Query {
	q := resolver.Query{Device: o.Device, Mark: o.Mark, TOS: o.TOS}
	if o.UID != nil {
		q.UID, q.HasUID = *o.UID, true
	}
	return q
}
