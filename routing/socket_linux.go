package routing

import (
	"errors"
	"net"
	"slices"
	"sync"
	"unsafe"

	"github.com/vishvananda/netlink/nl"
	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
)

// usualReply is the most that the kernel puts in a datagram, unless one record
// is longer.
const usualReply = 32 << 10

var errNoReply = errors.New("the kernel did not answer a netlink request")

// A socket sends netlink requests, one at a time. The netlink library's cannot
// read a reply of over 64 KiB, which a port with many alternative names has.
type socket struct {
	mu  sync.Mutex // held for a whole request; guards the rest
	fd  int        // -1 once closed
	buf []byte     // grows to hold the longest record

	kernel unix.SockaddrNetlink
}

func openSocket() (*socket, error) {
	// No read has to wait: the kernel queues a reply, or the next part of a
	// dump, before the previous system call returns.
	fd, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_RAW|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, unix.NETLINK_ROUTE)
	if err != nil {
		return nil, cmerr.Wrap(err, cmerr.PhaseRoute, "opening a netlink socket")
	}
	return &socket{fd: fd, buf: make([]byte, usualReply)}, nil
}

func (s *socket) close() {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fd >= 0 {
		_ = unix.Close(s.fd) // nothing is unsent
	}
	s.fd = -1
}

// exchange sends a request and returns the payloads of its replies.
func (s *socket) exchange(req *nl.NetlinkRequest) ([][]byte, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.fd < 0 {
		return nil, net.ErrClosed
	}
	for {
		if err := s.send(req); err != nil {
			return nil, err
		}
		if replies, err := s.receive(req.Seq); !errors.Is(err, errTruncated) {
			return replies, err
		}
	}
}

func (s *socket) send(req *nl.NetlinkRequest) error {
	b := s.buf[:unix.SizeofNlMsghdr]
	for _, part := range req.Data {
		b = append(b, part.Serialize()...)
	}
	req.Len = uint32(len(b))
	*(*unix.NlMsghdr)(unsafe.Pointer(&b[0])) = req.NlMsghdr
	return unix.Sendto(s.fd, b, 0, &s.kernel)
}

// read returns the whole length of the next datagram, even if it did not fit. Package
// unix would allocate for the sender's address.
func (s *socket) read() (n int, sender uint32, err error) {
	var from unix.RawSockaddrNetlink
	size := uint32(unsafe.Sizeof(from))
	length, _, errno := unix.Syscall6(unix.SYS_RECVFROM, uintptr(s.fd), uintptr(unsafe.Pointer(&s.buf[0])), uintptr(len(s.buf)),
		unix.MSG_TRUNC, uintptr(unsafe.Pointer(&from)), uintptr(unsafe.Pointer(&size)))
	if errno != 0 {
		return 0, 0, errno
	}
	return int(length), from.Pid, nil
}

// errTruncated means that a reply was cut short, and the buffer has been made
// large enough for it.
var errTruncated = errors.New("the reply did not fit")

// receive reads the replies to the request with that sequence number.
func (s *socket) receive(seq uint32) (replies [][]byte, err error) {
	var outcome error // what spoils a dump, which must still be read to its end
	for {
		n, sender, err := s.read()
		switch {
		case errors.Is(err, unix.EAGAIN) && outcome != nil:
			return nil, outcome
		case errors.Is(err, unix.EAGAIN):
			return nil, errNoReply
		case err != nil:
			return nil, err
		case sender != nl.PidKernel:
			continue
		case n > len(s.buf):
			s.buf, outcome = make([]byte, 2*n), errTruncated
			continue
		}
		for b := slices.Clone(s.buf[:n]); len(b) > 0; {
			var m netlinkMessage
			if m, b, err = nextMessage(b); err != nil {
				return nil, err
			}
			if m.seq != seq {
				continue
			}
			if m.flags&unix.NLM_F_DUMP_INTR != 0 && outcome == nil {
				outcome = nl.ErrDumpInterrupted
			}
			if m.kind == unix.NLMSG_DONE || m.kind == unix.NLMSG_ERROR {
				if len(m.payload) >= 4 && native.Uint32(m.payload) != 0 {
					return nil, unix.Errno(-native.Uint32(m.payload))
				}
				return replies, outcome
			}
			if replies = append(replies, m.payload); m.flags&unix.NLM_F_MULTI == 0 {
				return replies, outcome
			}
		}
	}
}
