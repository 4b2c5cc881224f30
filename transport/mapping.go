package transport

import (
	"os"

	"github.com/warpcm/warpcm/internal/buffer"
)

var pageSize = os.Getpagesize()

func (a Access) writes() bool { return a&(RemoteWrite|RemoteAtomic) != 0 }

// checkEnds tries the first and the last byte of memory that is to be registered.
// That finds a mapping that forbids the access or outruns its file, and costs next
// to nothing.
func checkEnds(buf []byte, access Access) error {
	if len(buf) == 0 || access == 0 {
		return nil
	}
	for _, p := range [...]*byte{&buf[0], &buf[len(buf)-1]} {
		if fault := buffer.Guard(func() { touch(p) }); fault != nil {
			return invalid("cannot register %d bytes: %v", len(buf), fault)
		}
		if access.writes() && readOnly(p) {
			return invalid("cannot register %d bytes for Writes or atomics: the memory at %p is read-only", len(buf), p)
		}
	}
	return nil
}

// touch reads a byte, whose value is of no interest and may be changing.
//
//go:noinline
//go:norace
func touch(p *byte) byte { return *p }
