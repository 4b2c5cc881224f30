package rpc

import (
	"errors"
	"io"
	"net"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
	pb "github.com/warpcm/warpcm/api/warpcm/v1"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func passers(t testing.TB) (pair [2]*Passer) {
	fds, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	labtest.Check(t, err)
	for i, fd := range fds {
		f := os.NewFile(uintptr(fd), "pair")
		conn, err := net.FileConn(f)
		f.Close()
		labtest.Check(t, err)
		t.Cleanup(func() { conn.Close() })
		pair[i] = &Passer{UnixConn: conn.(*net.UnixConn)}
	}
	return pair
}

func TestQueuedFramesKeepTheirOwnSockets(t *testing.T) {
	labtest.CheckLeaks(t)
	p := passers(t)
	for i := range byte(20) {
		r, w, err := os.Pipe()
		labtest.Check(t, err)
		_, err = w.Write([]byte{i})
		labtest.Check(t, errors.Join(err, p[0].Send(&pb.AttachResponse{CallId: uint64(i)}, r), r.Close(), w.Close()))
	}
	p[0].Close()
	for i := range byte(20) {
		var m pb.AttachResponse
		socket, err := p[1].Receive(&m)
		labtest.Check(t, err)
		f := socket.File()
		b, err := io.ReadAll(f)
		f.Close()
		if err != nil || m.CallId != uint64(i) || len(b) != 1 || b[0] != i {
			t.Fatalf("frame %d has id %d and a descriptor that gives %v, %v", i, m.CallId, b, err)
		}
	}
	if _, err := p[1].Receive(nil); !errors.Is(err, io.EOF) {
		t.Errorf("after the last frame: %v", err)
	}
}

// FuzzReceive checks that no frame, with any number of descriptors, leaks one.
func FuzzReceive(f *testing.F) {
	f.Add([]byte{0, 0}, uint8(1))
	f.Add([]byte{0, 2, 8, 1}, uint8(0))
	f.Add([]byte{0, 2, 8, 1}, uint8(40))
	f.Add([]byte{0xff, 0xff, 1}, uint8(2))
	f.Add([]byte{0, 1, 0xff}, uint8(1))
	f.Fuzz(func(t *testing.T, frame []byte, descriptors uint8) {
		if len(frame) == 0 || len(frame) > 2*maxFrame || descriptors > 200 {
			return
		}
		p := passers(t)
		r, w, err := os.Pipe()
		labtest.Check(t, err)
		defer r.Close()
		fds := make([]int, descriptors)
		for i := range fds {
			fds[i] = int(w.Fd())
		}
		_, _, err = p[0].WriteMsgUnix(frame, unix.UnixRights(fds...), nil)
		labtest.Check(t, errors.Join(err, w.Close()))

		socket, err := p[1].Receive(&pb.AttachResponse{})
		if (socket != nil) != (err == nil && descriptors > 0) || len(frame) == 1 && !errors.Is(err, cmerr.Invalid) {
			t.Errorf("got socket %v and error %v", socket, err)
		}
		CloseSocket(socket)
		if n, _ := unix.Poll([]unix.PollFd{{Fd: int32(r.Fd())}}, 0); n != 1 {
			t.Error("a copy of the pipe's write end is still open")
		}
	})
}
