package server

import (
	"errors"
	"io"
	"net"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
)

// A descriptorReader reads a connection, and keeps the first descriptor that comes with the bytes.
type descriptorReader struct {
	conn  *net.UnixConn
	fd    int
	count int  // of the descriptors that have arrived
	lost  bool // the kernel has dropped some
}

func (r *descriptorReader) readFull(b []byte) error {
	oob := make([]byte, unix.CmsgSpace(2*4)) // a second descriptor shows that there are too many
	for len(b) > 0 {
		n, oobn, flags, _, err := r.conn.ReadMsgUnix(b, oob)
		if err != nil {
			return err
		}
		r.lost = r.lost || flags&unix.MSG_CTRUNC != 0
		messages, _ := unix.ParseSocketControlMessage(oob[:oobn])
		for i := range messages {
			fds, _ := unix.ParseUnixRights(&messages[i])
			for _, fd := range fds {
				if r.count++; r.count == 1 {
					r.fd = fd
				} else {
					unix.Close(fd)
				}
			}
		}
		if n == 0 {
			return io.ErrUnexpectedEOF
		}
		b = b[n:]
	}
	return nil
}

func (r *descriptorReader) close() {
	if r.count > 0 {
		unix.Close(r.fd)
	}
}

// A memoryFile is a memfd whose size cannot change. Its descriptorReader closes it.
type memoryFile struct {
	fd   int
	size uint64
	held uint64 // the most memory that a mapping keeps alive
}

// memoryFile returns the one descriptor that has arrived, if no access to a mapping of it can fault.
func (r *descriptorReader) memoryFile() (*memoryFile, error) {
	switch {
	case r.count == 0 && r.lost:
		return nil, cmerr.New(cmerr.Limit, cmerr.PhaseDaemon, "the memfd was lost on its way: the daemon has no descriptor free")
	case r.count == 0:
		return nil, invalid("no descriptor came with the request: send a memfd as SCM_RIGHTS, and through no proxy")
	case r.count > 1 || r.lost:
		return nil, invalid("several descriptors came with the request, which takes one")
	}
	// The seals come first. Only memory has them, and another file's server could stall fstat.
	const needed = unix.F_SEAL_SHRINK | unix.F_SEAL_GROW
	seals, err := unix.FcntlInt(uintptr(r.fd), unix.F_GET_SEALS, 0)
	switch {
	case err != nil:
		return nil, invalid("the descriptor is not a memfd")
	case seals&needed != needed:
		return nil, invalid("the descriptor lacks the seals F_SEAL_SHRINK and F_SEAL_GROW: make a memfd with MFD_ALLOW_SEALING, and add them")
	}
	var (
		system unix.Statfs_t
		file   unix.Stat_t
	)
	if err := errors.Join(unix.Fstatfs(r.fd, &system), unix.Fstat(r.fd, &file)); err != nil {
		return nil, invalid("cannot examine the memfd: %v", err)
	}
	// A client can punch a hole in spite of the seals, and there may be no huge page to fill it.
	if system.Type != unix.TMPFS_MAGIC {
		return nil, invalid("the memfd has huge pages, whose accesses can fail: make it without MFD_HUGETLB")
	}
	// Pages may have been allocated past the end.
	page := uint64(unix.Getpagesize())
	return &memoryFile{fd: r.fd, size: uint64(file.Size), held: max((uint64(file.Size)+page-1)/page*page, uint64(file.Blocks)*512)}, nil
}

// mapFirst maps the first n bytes, for unmap to free.
func (f *memoryFile) mapFirst(n uint64) ([]byte, error) {
	b, err := unix.Mmap(f.fd, 0, int(n), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	switch {
	case errors.Is(err, unix.EACCES), errors.Is(err, unix.EPERM):
		return nil, invalid("the memfd is read-only: open it for writing, and give it neither F_SEAL_WRITE nor F_SEAL_FUTURE_WRITE")
	case err != nil:
		return nil, cmerr.New(cmerr.Limit, cmerr.PhaseDaemon, "cannot map %d bytes of the memfd: %w", n, err)
	}
	// A fault for each page would halve the speed of the first transfer. Each step locks the
	// process's mappings, so it is short. Linux before 5.14 refuses, and takes the faults.
	for step := range slices.Chunk(b, 4<<20) {
		if unix.Madvise(step, unix.MADV_POPULATE_READ) != nil {
			break
		}
	}
	return b, nil
}

// mapPrivate maps n zeroed bytes, for unmap to free.
func mapPrivate(n uint64) ([]byte, error) {
	return unix.Mmap(-1, 0, int(n), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
}

func unmap(b []byte) { _ = unix.Munmap(b) } // which fails only for what is no mapping
