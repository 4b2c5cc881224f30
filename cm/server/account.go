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

// Loans may have only a share of the memory that the user does not need otherwise, so that
// clients and peers that stop reading leave room for what it cannot do without.
const (
	shareForSpeed = 4 // a quarter
	shareForParts = 2 // half, to keep a message or a Read of up to maxPart in one piece
)

// Borrow counts n bytes that only make something faster. It makes an account a transport.Budget.
func (a account) Borrow(n int) bool { return a.borrow(n, shareForSpeed) }

func (a account) borrow(n int, share int64) bool {
	q := a.quotas
	q.mu.Lock()
	defer q.mu.Unlock()
	u := q.used[a.uid]
	if u == nil || u.borrowed+int64(n) > (q.limits[hostedMemory]-u.amounts[hostedMemory]+u.borrowed)/share {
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

// A user may have so many Loads and Stores open for nothing. Each further one costs transferCost,
// which is its goroutine, its buffers and its stream's window.
const (
	freeTransfers = 32
	transferCost  = 96 << 10
)

// beginTransfer counts a Load or a Store for as long as its call holds any memory.
func (m *meter) beginTransfer() error {
	q := m.account.quotas
	q.mu.Lock()
	u := q.used[m.account.uid] // which the call itself keeps there
	q.mu.Unlock()
	open := u.transfers.Add(1)
	m.whenIdle(func() { u.transfers.Add(-1) })
	if open <= freeTransfers {
		return nil
	}
	return m.charge(hostedMemory, transferCost)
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
