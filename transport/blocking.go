package transport

import (
	"context"

	"github.com/warpcm/warpcm/internal/buffer"
	"github.com/warpcm/warpcm/internal/rdmap"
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
// engine has wholly taken will be sent, so Do succeeds, unless a posted Read ahead
// of it is still filling its buffer. Only one that is partly sent ends the connection.
func (qp *QP) Do(ctx context.Context, wr SendWR) (c Completion, _ error) {
	if qp.trace != nil {
		defer qp.syncTraceAfter(&c)
	}
	qp.mu.Lock()
	defer qp.mu.Unlock()
	w, err := qp.newSendWork(&wr)
	if err != nil {
		return Completion{ID: wr.ID, Op: wr.Op, QP: qp, Err: err}, err
	}
	c = qp.do(ctx, w)
	return c, c.Err
}

// Drain waits until every request that is now in the send queue has completed.
// It fails if ctx ends first or the QP does; in the second case too, they have
// all completed.
func (qp *QP) Drain(ctx context.Context) error {
	qp.mu.Lock()
	defer qp.mu.Unlock()
	if !qp.core.SendsPending() && qp.core.Err() == nil {
		return nil
	}
	return qp.do(ctx, rdmap.NewWork(rdmap.Barrier)).Err
}

// do posts w, waits for it and frees it. It releases qp.mu while it waits.
func (qp *QP) do(ctx context.Context, w *rdmap.Work) (c Completion) {
	doing := "draining the send queue"
	if w.Op != rdmap.Barrier {
		doing = Op(w.Op).String()
	}
	call := newCall()
	if w.Caller = call; ctx.Err() != nil {
		w.Err = interrupted(ctx, doing)
	} else {
		qp.core.PostSend(w)
		qp.update()
		if qp.await(ctx, call); !call.done.IsSet() {
			qp.core.CancelSend(w, interrupted(ctx, doing))
			qp.update()
		}
	}
	qp.report(w, &c)
	qp.free.Put(w)
	call.free()
	return c
}

// Recv waits for the next message, copies it to buf and returns its length. A
// longer message terminates the connection, and an Immediate has length 0.
// Messages that arrived before the peer closed or the connection broke come
// first; then the error is what [QP.Err] returns, io.EOF after an orderly close.
//
// If ctx ends first, no message is consumed. Once Recv returns, buf is never touched.
func (qp *QP) Recv(ctx context.Context, buf []byte) (int, error) {
	w := rdmap.NewWork(rdmap.Recv)
	defer w.Free()
	buf = buf[:min(len(buf), rdmap.MaxMessage)]
	_ = w.SetBuffers(buf, nil) // one buffer of that size is always valid
	c := qp.recv(ctx, w, buf)
	if c.Err != nil || w.Buffered.Size() == 0 {
		return c.Len, c.Err
	}
	if fault := buffer.Guard(func() { w.Buffered.CopyTo(buf) }); fault != nil {
		qp.locked(func(core *rdmap.Conn) { c = Completion{Err: core.ReceiveFaulted(fault)} })
	}
	return c.Len, c.Err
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
	w := rdmap.NewWork(rdmap.Recv)
	defer w.Free()
	w.BufferUpTo(qp.config.MaxMessage)
	c := qp.recv(ctx, w, nil)
	if c.Err != nil {
		return nil, c, c.Err
	}
	message := make([]byte, c.Len)
	w.Buffered.CopyTo(message)
	return message, c, nil
}

// recv posts w, whose buffer is buf, and waits for it. The message may be in w.Buffered.
func (qp *QP) recv(ctx context.Context, w *rdmap.Work, buf []byte) (c Completion) {
	const doing = "waiting for a message"
	if qp.trace != nil {
		defer qp.syncTraceAfter(&c)
	}
	qp.mu.Lock()
	defer qp.mu.Unlock()
	call := newCall()
	defer call.free()
	switch w.Caller = call; {
	case qp.config.SRQ != nil:
		w.Err = errHasSRQ
	case ctx.Err() != nil:
		w.Err = interrupted(ctx, doing)
	default:
		qp.core.AddRecv(w)
		qp.core.Resume()
		qp.update()
		if qp.await(ctx, call); !call.done.IsSet() {
			qp.core.CancelRecv(w, buf, interrupted(ctx, doing))
			qp.update()
		}
	}
	qp.report(w, &c)
	return c
}
