package local

import (
	"context"
	"errors"
	"os"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
)

// connect makes the TCP connection to h.info.Remote. It gives d to h, or closes it.
func (b *Backend) connect(ctx context.Context, h *handshake, d descriptor, ipv4 bool, deadPeer time.Duration) error {
	d.delayACKs()
	err := unix.Connect(int(d), sockaddr(h.info.Remote, ipv4, h.info.Path.PortIndex))
	if err != nil && !errors.Is(err, unix.EINPROGRESS) {
		d.close()
		return err
	}
	socket := d.file()
	if h.info.Local, err = b.localAddr(d); err == nil {
		err = h.awaitTCP(ctx, socket, d)
	}
	if err == nil && h.info.Local == h.info.Remote {
		err = unix.ECONNREFUSED // the kernel picked the very port that nobody listens on
	}
	// The user timeout would bound the SYNs too, so it is set only now.
	if err == nil {
		err = d.tune(deadPeer)
	}
	if err != nil {
		socket.Close()
		return err
	}
	h.socket = socket
	return nil
}

// awaitTCP waits until the SYN has been answered. Within one host it already
// has been, and nothing is set up for a wait.
func (h *handshake) awaitTCP(ctx context.Context, socket *os.File, d descriptor) error {
	var info *unix.TCPInfo
	var err error
	answered := func(uintptr) bool {
		info, err = unix.GetsockoptTCPInfo(int(d), unix.IPPROTO_TCP, unix.TCP_INFO)
		return err != nil || info.State != unix.BPF_TCP_SYN_SENT
	}
	var cut error
	if !answered(0) {
		raw, _ := socket.SyscallConn()
		stop := interruptOn(ctx, socket)
		if cut = raw.Write(answered); !stop() {
			answered(0)
			cut = causeOf(ctx)
		}
	}
	if err != nil {
		return err
	}
	h.info.SYNRetries += int(info.Total_retrans)
	if cut != nil || info.State != unix.BPF_TCP_CLOSE {
		return cut
	}
	code, err := unix.GetsockoptInt(int(d), unix.SOL_SOCKET, unix.SO_ERROR)
	if errno := unix.Errno(code); err == nil && errno != 0 && errno != unix.ECONNRESET && errno != unix.EPIPE {
		return errno
	}
	return err // a reset came after the connection was made, so the handshake reports it
}

func connectError(err error, info *backend.Info) error {
	remote, path := info.Remote, &info.Path
	errno, _ := errors.AsType[unix.Errno](err)
	switch {
	case errno == unix.ECONNREFUSED:
		return cmerr.Wrap(err, cmerr.PhaseTCP, "nothing listens on %v", remote)
	case path.Origin == "" && (errno == unix.EHOSTUNREACH || cmerr.CodeOf(err) == cmerr.Timeout):
		// The asking was left to the kernel, so the neighbour's time went into TCP's.
		info.Steps.Neighbor, info.Steps.TCP = info.Steps.Neighbor+info.Steps.TCP, 0
		e := cmerr.New(cmerr.CodeOf(err), cmerr.PhaseNeighbor, "cannot reach %v: the next hop %v does not answer ARP or NDP on %s", remote, path.NextHop, path.Port)
		e.Errno = errno
		return e
	case errno == unix.EADDRNOTAVAIL:
		return cmerr.New(cmerr.InUse, cmerr.PhaseBind, "cannot connect to %v: the source port, or every free one, already has a connection to it: %w", remote, err)
	case errno == unix.EINVAL: // as for a blackhole route
		return cmerr.New(cmerr.NoRoute, cmerr.PhaseTCP, "cannot connect to %v: the kernel no longer has a route to it from %v: %w", remote, path.Source, err)
	case cmerr.CodeOf(err) == cmerr.Timeout:
		return cmerr.New(cmerr.Timeout, cmerr.PhaseTCP, "%v did not answer the TCP connection in time (%d SYNs left by %s): it is down, or a firewall drops them", remote, info.SYNRetries+1, path.Port)
	default:
		return interrupted(err, cmerr.PhaseTCP, "cannot connect to %v", remote)
	}
}
