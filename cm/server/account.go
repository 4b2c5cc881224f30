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

// maxReserveUsers bounds those that have or await a user's reserve. Each may have a full stream window.
const maxReserveUsers = 32

// A reserve is a user's right to hold one message beyond the limit, so that one whose
// regions fill it can still use them.
type reserve struct {
	taken chan struct{} // full while it is
	users int           // guarded by the quotas' lock
}

// awaitReserve takes the reserve, and gives up after greetingTimeout.
func (a account) awaitReserve(ctx context.Context) bool {
	r, users := a.joinReserve(1)
	if users <= maxReserveUsers {
		select {
		case r.taken <- struct{}{}:
			return true
		case <-time.After(greetingTimeout):
		case <-ctx.Done():
		}
	}
	a.joinReserve(-1)
	return false
}

func (a account) returnReserve() {
	r, _ := a.joinReserve(-1)
	<-r.taken
}

// joinReserve adds n to the reserve's users.
func (a account) joinReserve(n int) (_ *reserve, users int) {
	q := a.quotas
	q.mu.Lock()
	defer q.mu.Unlock()
	r := q.reserves[a.uid]
	if r == nil {
		r = &reserve{taken: make(chan struct{}, 1)}
		q.reserves[a.uid] = r
	}
	if r.users += n; r.users == 0 {
		delete(q.reserves, a.uid)
	}
	return r, r.users
}
