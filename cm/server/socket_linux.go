package server

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/user"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/rpc"
)

// listenSocket creates the daemon's socket. It is prepared under another name
// and then linked to path, so that nobody ever sees it refuse a connection or
// have the wrong mode, and so that no existing file can be overwritten.
func listenSocket(path, group string) (*socketFile, error) {
	if err := rpc.CheckSocketPath(path); err != nil {
		return nil, err
	}
	gid, err := lookupGroup(group)
	if err != nil {
		return nil, err
	}
	s, err := createSocket(path, gid)
	if err != nil {
		return nil, listenError(err, "cannot listen on %s", path)
	}
	return s, nil
}

func createSocket(path string, gid int) (*socketFile, error) {
	if err := os.Mkdir(filepath.Dir(path), 0o755); err != nil && !errors.Is(err, fs.ErrExist) { // the socket's mode decides who may call
		return nil, err
	}
	dir, err := os.Open(filepath.Dir(path))
	if err != nil {
		return nil, err
	}
	defer dir.Close()
	lockDirectory(dir)
	if err := removeLeftover(path); err != nil {
		return nil, err
	}

	suffix := "." + rand.Text()[:6]
	temp := path + suffix
	if rpc.CheckSocketPath(temp) != nil {
		temp = fmt.Sprintf("/proc/self/fd/%d/%s", dir.Fd(), suffix)
	}
	private := net.ListenConfig{Control: func(_, _ string, c syscall.RawConn) error {
		var chmodErr error
		err := c.Control(func(fd uintptr) { chmodErr = unix.Fchmod(int(fd), 0o600) })
		return cmp.Or(err, chmodErr)
	}}
	l, err := private.Listen(context.Background(), "unix", temp)
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.Remove(temp) }()
	s := &socketFile{UnixListener: l.(*net.UnixListener), path: path}
	s.SetUnlinkOnClose(false)
	if err := s.publish(temp, gid); err != nil {
		s.UnixListener.Close()
		return nil, err
	}
	return s, nil
}

func (s *socketFile) publish(temp string, gid int) (err error) {
	if err := os.Lchown(temp, -1, gid); err != nil {
		return fmt.Errorf("giving the socket to group %d, of which the daemon must be a member: %w", gid, errors.Unwrap(err))
	}
	if err := os.Chmod(temp, 0o660); err != nil { // the group is who may call
		return err
	}
	if s.file, err = os.Lstat(temp); err != nil {
		return err
	}
	return os.Link(temp, s.path)
}

// awaitClient reports whether a client waits to be accepted, or comes within limit.
func awaitClient(l syscall.Conn, limit time.Duration) (waiting bool) {
	if raw, err := l.SyscallConn(); err == nil {
		_ = raw.Control(func(fd uintptr) {
			n, err := unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(limit.Milliseconds()))
			if waiting = n > 0; errors.Is(err, unix.EINVAL) { // the limit on descriptors is 0
				time.Sleep(limit)
			}
		})
	}
	return waiting
}

// lockDirectory keeps two daemons that start at once from both replacing a
// leftover socket. Anyone who can read the directory can hold its lock, so
// after a second we go on without it. Closing dir releases the lock.
func lockDirectory(dir *os.File) {
	for range 100 {
		if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); !errors.Is(err, unix.EWOULDBLOCK) {
			return
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// removeLeftover removes path if it is a socket on which nothing listens.
func removeLeftover(path string) error {
	info, err := os.Lstat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return nil
	case err != nil:
		return err
	case info.Mode().Type() != fs.ModeSocket:
		return cmerr.New(cmerr.InUse, cmerr.PhaseDaemon, "the file exists and is not a socket, so it is left alone")
	}
	conn, err := net.DialTimeout("unix", path, time.Second)
	switch {
	case errors.Is(err, unix.ECONNREFUSED):
		return os.Remove(path)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("another user's socket is there: %w", err)
	case err == nil:
		conn.Close()
	}
	return cmerr.New(cmerr.InUse, cmerr.PhaseDaemon, "another process is listening there")
}

// lookupGroup returns the id of a group given by name or number, or -1 for "".
func lookupGroup(group string) (int, error) {
	if group == "" {
		return -1, nil
	}
	if gid, err := strconv.ParseUint(group, 10, 31); err == nil {
		return int(gid), nil
	}
	g, err := user.LookupGroup(group)
	if err != nil {
		return 0, cmerr.New(cmerr.Invalid, cmerr.PhaseDaemon, "there is no group %q to give the socket to", group)
	}
	return lookupGroup(g.Gid)
}
