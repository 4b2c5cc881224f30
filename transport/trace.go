package transport

import (
	"encoding/hex"

	"github.com/warpcm/warpcm/internal/buffer"
	"github.com/warpcm/warpcm/internal/rdmap"
	"github.com/warpcm/warpcm/internal/trace"
	"github.com/warpcm/warpcm/internal/wire"
)

// A tracer turns what a QP's core does into the lines of its trace. The QP's lock guards it.
type tracer struct {
	*trace.Conn
	core *rdmap.Conn

	posts      uint64
	numbers    map[*rdmap.Work]uint64 // of the requests that have not completed
	midMessage bool                   // the latest segment received was not its message's last
}

// startTrace makes the QP record its life, if the environment asks for that.
func (qp *QP) startTrace() {
	if t := trace.New(); t != nil {
		qp.trace = t
		qp.core.Observe(&tracer{Conn: t, core: &qp.core, numbers: map[*rdmap.Work]uint64{}})
	}
}

// Trace returns the QP's trace, or nil if WARPCM_TRACE asks for none. It is for package
// cm, which adds the set-up: programs cannot name the result's type.
func (qp *QP) Trace() *trace.Conn { return qp.trace }

// syncTraceAfter follows a blocking call. If that has told the program of the QP's end,
// the program need not close anything before it exits.
func (qp *QP) syncTraceAfter(c *Completion) {
	if c.Err != nil && qp.Err() != nil {
		qp.trace.Sync()
	}
}

// The names of the operations and messages in a trace.
var (
	tracedOps = map[rdmap.Op]string{
		rdmap.Send: "send", rdmap.SendInvalidate: "send_invalidate", rdmap.Write: "write", rdmap.WriteImmediate: "write_immediate",
		rdmap.Immediate: "immediate", rdmap.Read: "read", rdmap.FetchAdd: "fetch_add", rdmap.CompareSwap: "compare_swap",
		rdmap.LocalInvalidate: "local_invalidate", rdmap.Recv: "recv", rdmap.RecvImmediate: "recv_immediate", rdmap.Barrier: "drain",
	}
	tracedOpcodes = [...]string{
		wire.OpWrite: "write", wire.OpReadRequest: "read_request", wire.OpReadResponse: "read_response",
		wire.OpSend: "send", wire.OpSendSE: "send", wire.OpSendInvalidate: "send_invalidate", wire.OpSendSEInvalidate: "send_invalidate",
		wire.OpTerminate: "terminate", wire.OpImmediate: "immediate", wire.OpImmediateSE: "immediate",
		wire.OpAtomicRequest: "atomic_request", wire.OpAtomicResponse: "atomic_response",
	}
)

func (t *tracer) Posted(w *rdmap.Work, head []byte) {
	t.posts++
	t.numbers[w] = t.posts
	l := trace.Line{Event: trace.Post, Request: t.posts, ID: w.ID, Op: tracedOps[w.Op], Bytes: new(w.Size()), Unsignaled: w.Unsignaled}
	if t.Keys {
		switch {
		case w.Op == rdmap.Write, w.Op == rdmap.WriteImmediate, w.Op.HasResponse():
			l.Key = &trace.Key{STag: w.STag, Offset: w.Offset}
		case w.Op == rdmap.SendInvalidate, w.Op == rdmap.LocalInvalidate:
			l.Key = &trace.Key{STag: w.STag}
		}
	}
	if t.Payload && w.Op.HasPayload() && w.Failure == nil {
		_ = buffer.Guard(func() { l.Data = hex.EncodeToString(head[:min(len(head), trace.MaxData)]) }) // the request will fail too
	}
	t.Add(l)
}

func (t *tracer) Segments(s rdmap.Segments) {
	h, head := &s.Header, s.Head[:s.HeadLen]
	l := trace.Line{Event: trace.Received, Op: "invalid", Segments: s.Count, Bytes: new(s.Bytes)}
	if s.Sent {
		l.Event = trace.Sent
	}
	if s.Invalid {
		t.Add(l)
		return
	}
	l.Op, l.More = tracedOpcodes[h.Opcode], !h.Last
	if !h.Opcode.Tagged() {
		l.MSN = h.MSN
	}
	var (
		key    *trace.Key
		read   wire.ReadRequest
		atomic wire.AtomicRequest
	)
	switch op := h.Opcode; {
	case op == wire.OpReadRequest && read.Parse(head) == nil:
		l.ReadBytes, key = new(read.Size), &trace.Key{STag: read.SourceSTag, Offset: read.SourceOffset}
	case op == wire.OpAtomicRequest && atomic.Parse(head) == nil:
		key = &trace.Key{STag: atomic.STag, Offset: atomic.Offset}
	case op == wire.OpWrite && s.Bytes > 0: // an empty one may have immediate data in these fields
		key = &trace.Key{STag: h.STag, Offset: h.Offset}
	case op.Invalidates():
		key = &trace.Key{STag: h.STag}
	}
	if t.Keys {
		l.Key = key
	}
	if !s.Sent {
		if hasData := h.Opcode.Tagged() || h.Opcode.Queue() == wire.QueueSend; t.Payload && hasData && !t.midMessage {
			l.Data = hex.EncodeToString(head[:min(len(head), trace.MaxData)])
		}
		t.midMessage = l.More
	}
	t.Add(l)
}

func (t *tracer) Event(e rdmap.Event) {
	switch e.Kind {
	case rdmap.Completed:
		w := e.Work
		l := trace.Line{Event: trace.Completion, Request: t.numbers[w], ID: w.ID, Op: tracedOps[w.Op], Flushed: w.Flushed}
		if delete(t.numbers, w); w.Err == nil {
			l.Bytes = new(w.Len)
		} else if !w.Flushed { // the end's own line has that cause
			l.Error = t.Describe(w.Err)
		}
		t.Add(l)
	case rdmap.Stalled:
		t.Add(trace.Line{Event: trace.Stalled})
	case rdmap.CloseCalled:
		t.Add(trace.Line{Event: trace.Closing})
	case rdmap.Ending:
		switch cause := t.core.Err(); cause {
		case rdmap.ErrClosed:
			t.Add(trace.Line{Event: trace.End, By: "local"})
		case rdmap.ErrPeerClosed:
			t.Add(trace.Line{Event: trace.End, By: "peer"})
		default:
			t.Add(trace.Line{Event: trace.End, Error: t.Describe(cause)})
		}
	case rdmap.ShutdownWrite:
		t.Add(trace.Line{Event: trace.FIN})
	case rdmap.CloseStream, rdmap.ResetStream:
		l := trace.Line{Event: trace.Closed, Reset: e.Kind == rdmap.ResetStream}
		if loss := t.core.Loss(); loss != nil {
			l.Error = t.Describe(loss)
		}
		t.Add(l)
	default:
	}
}
