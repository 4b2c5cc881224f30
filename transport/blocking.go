package transport

import (
	"context"

	"github.com/warpcm/warpcm/internal/poll"
)

// Send sends b as one message. See [QP.Do].
func (qp *QP) Send(ctx context.Context, b []byte) error {
	_, err := qp.Do(ctx, SendWR{Op: Send, Buf: b})
	return err
}

// Write places b at the start of remote. The peer is not told; a later Send
// proves to it that the bytes are there. See [QP.Do].
func (qp *QP) Write(ctx context.Context, b []byte, remote Remote) error {
	_, err := qp.Do(ctx, SendWR{Op: Write, Buf: b, Remote: remote})
	return err
}

// Read fills b from the start of remote. See [QP.Do].
func (qp *QP) Read(ctx context.Context, b []byte, remote Remote) error {
	_, err := qp.Do(ctx, SendWR{Op: Read, Buf: b, Remote: remote})
	return err
}

// Do queues wr behind the work posted so far, waits for it to complete and
// returns its completion, which appears on no CQ. On an unconnected QP it waits
// for the connection too. Once it returns, wr's buffers are never touched.
//
// If ctx ends first, a request that has not started is withdrawn, and the
// response to a Read or an atomic is discarded when it comes. A message that the
// engine has wholly taken will be sent, so Do succeeds. Only one that is partly
// sent ends the connection.
func (qp *QP) Do(ctx context.Context, wr SendWR) (Completion, error) {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	w, err := qp.newSendWork(&wr)
	if err != nil {
		return Completion{ID: wr.ID, Op: wr.Op, QP: qp, Err: err}, err
	}
	c := qp.do(ctx, w)
	return c, c.Err
}

// Drain waits until every request that is now in the send queue has completed.
// It fails if ctx ends first or the QP does; in the second case too, they have
// all completed.
func (qp *QP) Drain(ctx context.Context) error {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	if qp.sq.unsent.len+qp.sq.sent.len == 0 && qp.ending.cause == nil {
		return nil
	}
	return qp.do(ctx, &sendWork{op: barrier}).Err
}

func (qp *QP) do(ctx context.Context, w *sendWork) Completion {
	waiter := poll.NewWaiter()
	defer waiter.Free()
	w.waiter = waiter
	if ctx.Err() == nil {
		qp.enqueue(w)
		qp.settle()
		qp.await(ctx, waiter)
	}
	withdrawn := !waiter.Woken()
	if withdrawn {
		qp.withdraw(ctx, w)
	}
	var c Completion
	w.report(qp, &c)
	if !w.abandoned {
		qp.sq.free(w)
	}
	if withdrawn {
		qp.retire() // w may have held up others
		qp.settle()
	}
	return c
}

// withdraw takes the request of a cancelled call out of the send queue, and sets its result.
func (qp *QP) withdraw(ctx context.Context, w *sendWork) {
	sq := &qp.sq
	doing := "draining the send queue"
	if w.op != barrier {
		doing = w.op.String()
	}
	partlySent := qp.tx.midMessage && !qp.tx.responding && sq.unsent.len > 0 && *sq.unsent.at(0) == w
	switch {
	case partlySent:
		err := interrupted(ctx, "the connection was aborted in the middle of a "+doing)
		w.err = err
		qp.end(err, reset)
		sq.unsent.pop()
	case !remove(&sq.sent, w):
		w.err = interrupted(ctx, doing)
		remove(&sq.unsent, w)
	case w.asking || w.op == barrier || qp.tx.err != nil || qp.ending.cause != nil:
		w.err = interrupted(ctx, doing)
		w.abandoned, w.waiter = w.asking, nil
		w.data.release()
	}
}

// await releases qp.mu until w is woken or ctx ends.
func (qp *QP) await(ctx context.Context, w *poll.Waiter) {
	if w.Woken() {
		return
	}
	source := qp.source
	qp.mu.Unlock()
	source.Wait(ctx, w, qp.config.BusyPoll)
	qp.mu.Lock()
}

// Recv waits for the next message, copies it to buf and returns its length. A
// longer message terminates the connection, and an Immediate has length 0.
// Messages that arrived before the peer closed or the connection broke come
// first; then the error is what [QP.Err] returns, io.EOF after an orderly close.
//
// If ctx ends first, no message is consumed. Once Recv returns, buf is never touched.
func (qp *QP) Recv(ctx context.Context, buf []byte) (int, error) {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	r := qp.rq.newWork()
	defer qp.rq.free(r)
	buf = buf[:min(len(buf), maxMessage)]
	_ = r.data.set(buf, nil) // one buffer of that size is always valid
	qp.recv(ctx, r, buf)
	return r.result.Len, r.result.Err
}

// RecvMessage is like [QP.Recv], but returns the message in a new slice. One
// that is longer than [QPConfig.MaxMessage] terminates the connection.
func (qp *QP) RecvMessage(ctx context.Context) ([]byte, error) {
	message, _, err := qp.RecvCompletion(ctx)
	return message, err
}

// RecvCompletion is like [QP.RecvMessage], and also returns the completion,
// which tells of immediate data and invalidation.
func (qp *QP) RecvCompletion(ctx context.Context) ([]byte, Completion, error) {
	qp.mu.Lock()
	r := qp.rq.newWork()
	r.own, r.data.len = true, qp.config.MaxMessage
	qp.recv(ctx, r, nil)
	held, result := r.held, r.result
	r.held = nil
	qp.rq.free(r)
	qp.mu.Unlock()

	defer held.free()
	if result.Err != nil {
		return nil, result, result.Err
	}
	return append([]byte{}, held.bytes()...), result, nil
}

// recv leaves its result in r. The message goes to buf, unless r holds it itself.
// It releases qp.mu while it waits.
func (qp *QP) recv(ctx context.Context, r *recvWork, buf []byte) {
	if qp.config.SRQ != nil {
		r.fail(errHasSRQ)
		return
	}
	r.waiter = poll.NewWaiter()
	defer r.waiter.Free()
	rq := &qp.rq
	if ctx.Err() == nil {
		rq.posted.push(r)
		qp.receivesChanged()
		qp.await(ctx, r.waiter)
	}
	if r.waiter.Woken() {
		return
	}

	remove(&rq.posted, r)
	if rq.current == r {
		// The part that has arrived becomes an early message, for the next receive.
		early := rq.newEarlyMessage()
		if early.header = r.header; r.own {
			buf = r.held.bytes()
		}
		early.store(buf[:r.result.Len])
		rq.current = early
		qp.receivesChanged()
	}
	r.fail(interrupted(ctx, "waiting for a message"))
}
