package server

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"syscall"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/rpc"
)

// DefaultSocket returns the path that a daemon listens on unless it is given
// one: $WARPCM_SOCKET, else /run/warpcm/warpcm.sock for root, else
// $XDG_RUNTIME_DIR/warpcm/warpcm.sock.
func DefaultSocket() (string, error) {
	switch named, err := rpc.NamedSocket(""); {
	case named != "" || err != nil:
		return named, err
	case os.Geteuid() == 0:
		return rpc.SystemSocket, nil
	case rpc.UserSocket() != "":
		return rpc.UserSocket(), nil
	}
	return "", cmerr.New(cmerr.Invalid, cmerr.PhaseDaemon,
		"there is no default socket because XDG_RUNTIME_DIR is not set; give a path with --socket or %s", rpc.SocketEnv)
}

// A socketFile is the listening Unix socket together with its name.
type socketFile struct {
	*net.UnixListener
	path string
	file fs.FileInfo

	reserve fdReserve
	onError func(error) // told of each failure to accept
}

// acceptPause is the time between attempts to accept, after a failure.
const acceptPause = 50 * time.Millisecond

// An unaffordableConn was accepted only to be refused, for want of a descriptor.
type unaffordableConn struct {
	*net.UnixConn
	refusal error
}

// Accept waits for a connection, and outlasts any shortage of descriptors or
// memory. It fails only once the socket is closed.
func (s *socketFile) Accept() (net.Conn, error) {
	for {
		conn, err := s.AcceptUnix()
		if outOfDescriptors(err) { // which Linux says even if nobody is calling
			if !awaitClient(s, acceptPause) {
				_ = s.reserve.fill()
				continue
			}
			if s.reserve.spend() {
				conn, err = s.AcceptUnix()
			}
		}
		switch {
		case errors.Is(err, net.ErrClosed):
			return nil, err
		case err != nil:
			s.onError(err)
			time.Sleep(acceptPause)
			continue
		}
		if err := s.reserve.fill(); err != nil {
			return unaffordableConn{conn, cmerr.New(cmerr.Limit, cmerr.PhaseDaemon,
				"the daemon at %s has run out of file descriptors; close some connections, or raise its limit (LimitNOFILE under systemd): %w",
				s.path, errors.Unwrap(err))}, nil
		}
		return conn, nil
	}
}

func outOfDescriptors(err error) bool {
	return errors.Is(err, syscall.EMFILE) || errors.Is(err, syscall.ENFILE)
}

// Close removes the name, unless it has come to mean another file, and then
// stops listening.
func (s *socketFile) Close() error {
	if now, err := os.Lstat(s.path); err == nil && os.SameFile(now, s.file) {
		_ = os.Remove(s.path) // the next daemon replaces a leftover
	}
	s.reserve.close()
	return s.UnixListener.Close()
}
