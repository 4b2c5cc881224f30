package server

import (
	"context"
	"sync"

	"github.com/warpcm/warpcm/internal/buffer"
)

// An allowance counts the memory that one call holds for one purpose. A small base is
// always there, so the call makes progress whatever its user's other calls hold.
// Beyond that it borrows from the user's spare memory, which only makes it faster.
type allowance struct {
	account
	base, maxLoan int

	mu           sync.Mutex // guards the fields below
	used, loaned int        // of base, and of maxLoan
	holds        int
	released     chan struct{} // closed by the next release; nil unless somebody waits
}

// A hold is memory that is counted until its release. The zero hold is none.
type hold struct {
	from   *allowance
	size   int
	source source
}

// A source is what a hold is counted against.
type source uint8

const (
	fromBase    source = iota
	fromSpare          // see account.Borrow
	fromQuota          // the user's limit
	fromReserve        // see account.awaitReserve
	fromNowhere        // the limit is passed
)

// try holds n bytes of the base or of spare memory, if they are there.
func (a *allowance) try(n int) (hold, bool) {
	a.mu.Lock()
	defer a.mu.Unlock()
	return a.tryLocked(n)
}

func (a *allowance) tryLocked(n int) (hold, bool) {
	switch {
	case n <= a.base-a.used:
		a.used += n
		a.holds++
		return hold{a, n, fromBase}, true
	case n <= a.maxLoan-a.loaned && a.Borrow(n):
		a.loaned += n
		a.holds++
		return hold{a, n, fromSpare}, true
	}
	return hold{}, false
}

// await is try, but waits for as long as there are earlier holds. If it fails with
// none left, n is larger than the base. The only error is the end of ctx.
func (a *allowance) await(ctx context.Context, n int) (_ hold, ok bool, _ error) {
	for {
		a.mu.Lock()
		h, ok := a.tryLocked(n)
		if ok || a.holds == 0 {
			a.mu.Unlock()
			return h, ok, nil
		}
		if a.released == nil {
			a.released = make(chan struct{})
		}
		released := a.released
		a.mu.Unlock()
		select {
		case <-released:
		case <-ctx.Done():
			return hold{}, false, ended(ctx)
		}
	}
}

// take holds n bytes that the call cannot do without, or fails at the user's limit.
func (a *allowance) take(n int) (hold, error) {
	if err := a.quotas.take(a.uid, hostedMemory, uint64(n)); err != nil {
		return hold{}, err
	}
	return a.add(n, fromQuota), nil
}

// need holds the n bytes of a message that is soon done with. At the limit it waits its turn.
func (a *allowance) need(ctx context.Context, n int) (hold, error) {
	h, ok, err := a.await(ctx, n)
	if ok || err != nil {
		return h, err
	}
	if h, err = a.take(n); err != nil && a.awaitReserve(ctx) {
		return a.add(n, fromReserve), nil
	}
	return h, err
}

func (a *allowance) add(n int, s source) hold {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.holds++
	return hold{a, n, s}
}

// release ends the hold, and makes it the zero one.
func (h *hold) release() {
	a := h.from
	if a == nil {
		return
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	switch h.source {
	case fromBase:
		a.used -= h.size
	case fromSpare:
		a.loaned -= h.size
		a.Return(h.size)
	case fromQuota:
		a.quotas.give(a.uid, hostedMemory, uint64(h.size))
	case fromReserve:
		a.returnReserve()
	case fromNowhere:
	}
	if a.holds--; a.released != nil {
		close(a.released)
		a.released = nil
	}
	*h = hold{}
}

// tryChunk returns a chunk of n bytes, up to maxPart, or nil if try fails.
func (a *allowance) tryChunk(n int) *chunk {
	if h, ok := a.try(buffer.Size(n) + chunkOverhead); ok {
		return pooledChunk(n, h)
	}
	return nil
}

// awaitChunk returns a chunk of n bytes, up to maxPart, once earlier ones have made
// room. If the user is short of memory, it is shorter.
func (a *allowance) awaitChunk(ctx context.Context, n int) (*chunk, error) {
	for ; ; n = buffer.Size(n) / 2 {
		if h, ok, err := a.await(ctx, buffer.Size(n)+chunkOverhead); ok {
			return pooledChunk(n, h), nil
		} else if err != nil {
			return nil, err
		}
	}
}
