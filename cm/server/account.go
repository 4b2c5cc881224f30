package server

import (
	"context"
	"time"
)

// An account is one user's hosted memory.
type account struct {
	quotas *quotas
	uid    uint32
}

// Borrow counts n bytes that only make something faster. They may have a quarter of the
// limit and never its last quarter, so that clients and peers that stop reading leave room
// for what the user cannot do without. It makes an account a transport.Budget.
func (a account) Borrow(n int) bool {
	q := a.quotas
	q.mu.Lock()
	defer q.mu.Unlock()
	u, limit := q.used[a.uid], q.limits[hostedMemory]
	if u == nil || int64(n) > min(limit/4-u.borrowed, limit-limit/4-u.amounts[hostedMemory]) {
		return false
	}
	u.borrowed += int64(n)
	u.amounts[hostedMemory] += int64(n)
	return true
}

// Return undoes Borrow.
func (a account) Return(n int) {
	q := a.quotas
	q.mu.Lock()
	defer q.mu.Unlock()
	q.used[a.uid].borrowed -= int64(n)
	q.giveLocked(a.uid, hostedMemory, uint64(n))
}

// awaitReserve waits for the right to hold one message beyond the limit, so that a user
// whose regions fill it can still use them. It gives up after greetingTimeout.
func (a account) awaitReserve(ctx context.Context) bool {
	q, timeout := a.quotas, time.After(greetingTimeout)
	for {
		q.mu.Lock()
		returned, taken := q.reserves[a.uid]
		if !taken {
			q.reserves[a.uid] = make(chan struct{})
		}
		q.mu.Unlock()
		if !taken {
			return true
		}
		select {
		case <-returned:
		case <-timeout:
			return false
		case <-ctx.Done():
			return false
		}
	}
}

func (a account) returnReserve() {
	q := a.quotas
	q.mu.Lock()
	defer q.mu.Unlock()
	close(q.reserves[a.uid])
	delete(q.reserves, a.uid)
}
