package server

import (
	"os"
	"sync"
)

// reserveSize is how many clients can be told at one time that no descriptor is free.
const reserveSize = 4

// An fdReserve holds descriptors that the daemon gives up when it has no others, in
// order to accept a client and refuse it. That client would otherwise wait in the
// socket's backlog until its own time ran out.
type fdReserve struct {
	mu     sync.Mutex // guards the fields below
	files  []*os.File
	closed bool
}

// fill takes back what has been spent. It fails if the descriptors have run out.
func (r *fdReserve) fill() error {
	r.mu.Lock()
	defer r.mu.Unlock()
	for !r.closed && len(r.files) < reserveSize {
		f, err := os.Open(os.DevNull)
		if outOfDescriptors(err) {
			return err
		} else if err != nil {
			break // the daemon can do without a reserve
		}
		r.files = append(r.files, f)
	}
	return nil
}

// spend frees one descriptor, and reports whether there was one.
func (r *fdReserve) spend() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	last := len(r.files) - 1
	if last < 0 {
		return false
	}
	r.files[last].Close()
	r.files = r.files[:last]
	return true
}

func (r *fdReserve) close() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, f := range r.files {
		f.Close()
	}
	r.files, r.closed = nil, true
}
