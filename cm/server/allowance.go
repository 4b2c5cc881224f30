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
	overdraft     int // a hold of up to this size may pass the user's limit, if it is the call's only way on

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

// await is try, but waits for as long as there are holds beside the caller's own, of which
// it has so many. The only error is the end of ctx.
func (a *allowance) await(ctx context.Context, n, own int) (_ hold, ok bool, _ error) {
	for {
		a.mu.Lock()
		h, ok := a.tryLocked(n)
		if ok || a.holds == own {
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

// insist is take, but within the overdraft it does not fail.
func (a *allowance) insist(n int) (hold, error) {
	h, err := a.take(n)
	if err != nil && n <= a.overdraft {
		return a.add(n, fromNowhere), nil
	}
	return h, err
}

// need holds the n bytes of a message that is soon done with. At the limit it waits its turn.
func (a *allowance) need(ctx context.Context, n int) (hold, error) {
	h, ok, err := a.await(ctx, n, 0)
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
	if a.holds++; s == fromSpare {
		a.loaned += n
	}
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

// awaitWholeChunk is tryChunk for a caller that would otherwise have to make parts, and has so
// many holds. It waits for the others, and then draws further on the user's memory.
func (a *allowance) awaitWholeChunk(ctx context.Context, n, own int) (*chunk, error) {
	cost := buffer.Size(n) + chunkOverhead
	h, ok, err := a.await(ctx, cost, own)
	switch {
	case ok:
	case err != nil:
		return nil, err
	case a.borrow(cost, shareForParts):
		h = a.add(cost, fromSpare)
	case cost <= a.overdraft:
		h, _ = a.insist(cost) // which cannot fail
	default:
		return nil, nil
	}
	return pooledChunk(n, h), nil
}

// awaitChunk returns a chunk of n bytes, up to maxPart, to a caller that holds no other.
// If the user is short of memory, it is shorter.
func (a *allowance) awaitChunk(ctx context.Context, n int) (*chunk, error) {
	for ; ; n = buffer.Size(n) / 2 {
		if c, err := a.awaitWholeChunk(ctx, n, 0); c != nil || err != nil {
			return c, err
		}
	}
}
