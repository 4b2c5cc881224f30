package transport

import (
	"time"

	"github.com/warpcm/warpcm/internal/rdmap"
)

// This file has what is needed to imitate a slow or broken network.

// ErrCut is the error of a QP whose connection was cut on purpose, by [QP.Cut] or by a request
// whose [SendWR.Fail] matches it. Its code is cmerr.Reset, which is what the peer sees.
var ErrCut error = rdmap.ErrCut

// Cut resets the connection, as if the network had lost it. It differs from [QP.Abort] in that
// it does not wait, and that [QP.DeferEnd] can hide the end.
func (qp *QP) Cut() {
	qp.locked(func(core *rdmap.Conn) { core.Abort(rdmap.ErrCut) })
}

// hold keeps w from starting for the time d. The timer does not touch w, which may
// have been flushed and reused by then.
func (qp *QP) hold(w *rdmap.Work, d time.Duration) {
	released := new(false)
	w.Released = released
	time.AfterFunc(d, func() { qp.locked(func(*rdmap.Conn) { *released = true }) })
}
