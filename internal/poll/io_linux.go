package poll

import (
	"io"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The most that one call takes.
const (
	MaxRecords = 128 // for WriteRecords
	MaxPieces  = 129 // for WritePieces
)

// MSG_EOR keeps TCP from adding later bytes to the segments of a write.
const sendFlags = unix.MSG_DONTWAIT | unix.MSG_NOSIGNAL | unix.MSG_EOR

// Read never blocks. It returns 0 and no error if nothing has arrived.
func (s *Socket) Read(b []byte) (int, error) {
	if len(b) == 0 {
		return 0, nil
	}
	n, errno := s.call(unix.SYS_RECVFROM, unsafe.Pointer(&b[0]), len(b), unix.MSG_DONTWAIT)
	afterRead()
	if n == 0 && errno == 0 {
		return 0, io.EOF
	}
	return n, failure(errno)
}

// Write never blocks. It returns how much the kernel had room for, and so can be
// short without an error. The next write starts a new TCP segment.
func (s *Socket) Write(b []byte) (int, error) {
	if len(b) == 0 {
		return 0, nil
	}
	beforeWrite()
	n, errno := s.call(unix.SYS_SENDTO, unsafe.Pointer(&b[0]), len(b), sendFlags)
	return n, failure(errno)
}

// WritePieces is a Write of some slices, none of them empty, as if they were one.
func (s *Socket) WritePieces(pieces [][]byte) (int, error) {
	var buffers [MaxPieces]unix.Iovec
	for i, piece := range pieces {
		buffers[i].Base = &piece[0]
		buffers[i].SetLen(len(piece))
	}
	message := unix.Msghdr{Iov: &buffers[0]}
	message.SetIovlen(len(pieces))
	beforeWrite()
	n, errno := s.call(unix.SYS_SENDMSG, unsafe.Pointer(&message), sendFlags, 0) // it has its flags where the others have a length
	return n, failure(errno)
}

// WriteRecords is a Write of each record of b, in one system call. The records end
// at the rising indexes in ends.
func (s *Socket) WriteRecords(b []byte, ends []int) (written int, err error) {
	var (
		buffers  [MaxRecords]unix.Iovec
		messages [MaxRecords]struct { // struct mmsghdr
			header unix.Msghdr
			sent   uint32
		}
		start int
	)
	for i, end := range ends {
		buffers[i].Base = &b[start]
		buffers[i].SetLen(end - start)
		messages[i].header.Iov, messages[i].header.Iovlen = &buffers[i], 1
		start = end
	}
	beforeWrite()
	count, errno := s.call(unix.SYS_SENDMMSG, unsafe.Pointer(&messages), len(ends), sendFlags)
	for _, m := range messages[:count] { // the kernel stops at one that is short
		written += int(m.sent)
	}
	return written, failure(errno)
}

// call makes a system call on the socket, and returns 0 if it fails.
//
// On a private socket these calls never wait, so they need not tell Go's scheduler,
// which would wake its monitor and answer a long one by moving other work to a new
// thread. Any other socket gets a scheduled system call.
func (s *Socket) call(number uintptr, p unsafe.Pointer, n int, flags uintptr) (int, syscall.Errno) {
	var (
		result uintptr
		errno  syscall.Errno
	)
	if s.private {
		result, _, errno = syscall.RawSyscall6(number, uintptr(s.fd), uintptr(p), uintptr(n), flags, 0, 0)
	} else {
		result, _, errno = syscall.Syscall6(number, uintptr(s.fd), uintptr(p), uintptr(n), flags, 0, 0)
	}
	if errno != 0 {
		return 0, errno
	}
	return int(result), 0
}

func failure(errno syscall.Errno) error {
	if errno == 0 || errno == unix.EAGAIN || errno == unix.EINTR {
		return nil
	}
	return errno
}
