package conformance

import (
	"math"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	sp "github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

var sendKinds = []struct {
	opcode sp.Opcode
	op     transport.Op
	flags  transport.Flags
}{
	{sp.OpSend, transport.Send, 0},
	{sp.OpSendSolicited, transport.Send, transport.Solicited},
	{sp.OpSendInvalidate, transport.SendInvalidate, 0},
	{sp.OpSendSolicitedInvalidate, transport.SendInvalidate, transport.Solicited},
}

func TestFourSendsOut(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r, data := newRig(t, p), pattern(1, 200_000)
		for i, kind := range sendKinds {
			r.post(transport.SendWR{ID: 5, Op: kind.op, Flags: kind.flags, Buf: data, STag: 0xabcdef01})
			want := sp.Untagged(kind.opcode, sp.QueueSend, uint32(i+1), data)
			if kind.op == transport.SendInvalidate {
				want.STag = 0xabcdef01
			}
			r.hear(want)
			r.expect(transport.Completion{ID: 5, Op: kind.op, Len: len(data)})
		}
	})
}

// The STag field is set in all four, and counts in only two.
func TestFourSendsIn(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r, data := newRig(t, p), pattern(2, 3000)
		for _, kind := range sendKinds {
			stag := register(t, r.qp, guarded(t, 8), allAccess).Remote().STag
			buf := r.postRecv(5, len(data)+1)
			send := sp.Untagged(kind.opcode, sp.QueueSend, r.sendMSN(), data)
			send.STag = stag
			r.send(send.Split(1001)...)

			want := transport.Completion{ID: 5, Op: transport.Recv, Len: len(data), Solicited: kind.flags != 0}
			if kind.op == transport.SendInvalidate {
				want.Invalidated = stag
			} else {
				r.send(sp.Write(stag, 0, junk(8)))
				r.settle()
			}
			r.expect(want)
			wantBytes(t, "buffer", buf, append(data[:len(data):len(data)], untouched))
		}
	})
}

func TestMSNsPerQueueAndAcrossWrap(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		for _, start := range []transport.Position{{}, {Sends: math.MaxUint32 - 2, Reads: math.MaxUint32 - 4}} {
			h := established()
			h.Sent, h.Received = start, transport.Position{Sends: start.Reads, Reads: start.Sends}
			r := posting(t, nil, transport.QPConfig{}).script(p, h)
			stag := register(t, r.pd, make([]byte, 8), allAccess).Remote().STag
			for i := range uint32(4) {
				r.post(
					transport.SendWR{Op: transport.Send, Flags: transport.Unsignaled},
					transport.SendWR{Op: transport.Read, Flags: transport.Unsignaled, Remote: anywhere},
					transport.SendWR{Op: transport.Immediate, Flags: transport.Unsignaled},
					transport.SendWR{ID: 1, Op: transport.FetchAdd, Remote: anywhere})
				r.hear(sp.Send(start.Sends+2*i+1, nil))
				read := r.hearRead(start.Reads + 2*i + 1)
				r.hear(sp.Immediate(start.Sends+2*i+2, 0))
				add := r.hearAtomic(start.Reads + 2*i + 2)
				r.send(read.Response(nil), sp.AtomicResponse{ID: add.ID}.Segment(i+1))
				r.expect(transport.Completion{ID: 1, Op: transport.FetchAdd, Len: 8})

				r.postRecv(2, 0)
				r.postRecv(3, 0)
				r.send(sp.Send(r.sendMSN(), nil), sp.Immediate(r.sendMSN(), 0), sp.AtomicRequest{ID: i, STag: stag}.Segment(r.requestMSN()))
				r.hear(sp.AtomicResponse{ID: i}.Segment(i + 1))
				r.settle()
				r.expect(transport.Completion{ID: 2, Op: transport.Recv}, transport.Completion{ID: 3, Op: transport.RecvImmediate})
			}
		}
	})
}

// The peer checks each segment against the first of its message.
func TestMessagesLeaveInOrder(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := newRig(t, p)
		var want []sp.Segment
		for i, size := range []int{300_000, 1, 70_000, 0, 64_750, 64_751, 64_754, 64_755} {
			data := pattern(uint64(i), size)
			r.post(
				transport.SendWR{Op: transport.Write, Buf: data, Remote: anywhere.Slice(i, size)},
				transport.SendWR{Op: transport.Send, Buf: data})
			want = append(want, sp.Write(anywhere.STag, anywhere.Offset+uint64(i), data), sp.Send(uint32(i+1), data))
		}
		r.hear(want...)
	})
}

func TestEmptyMessagesOut(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := newRig(t, p)
		r.post(
			transport.SendWR{ID: 1, Op: transport.Send},
			transport.SendWR{ID: 2, Op: transport.Write, Remote: anywhere},
			transport.SendWR{ID: 3, Op: transport.Read, Remote: anywhere})
		for _, want := range []sp.Segment{sp.Send(1, nil), sp.Write(anywhere.STag, anywhere.Offset, nil)} {
			got, err := r.peer.Recv()
			must(t, err)
			wantBytes(t, "the only segment", got.Bytes(), want.Bytes())
		}
		if request := r.hearRead(1); request.Size != 0 {
			t.Fatalf("got %+v, want size 0", request)
		}
		r.send(sp.Tagged(sp.OpReadResponse, 0xbad, math.MaxUint64, nil))
		r.expect(
			transport.Completion{ID: 1, Op: transport.Send},
			transport.Completion{ID: 2, Op: transport.Write},
			transport.Completion{ID: 3, Op: transport.Read})
	})
}

func TestEmptyMessagesIn(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := newRig(t, p)
		r.postRecv(1, 8)
		r.postRecv(2, 8)
		read := sp.ReadRequest{SinkSTag: 3, SinkTO: 4, SourceSTag: 0xbad, SourceTO: math.MaxUint64}
		r.send(sp.Write(0xbad, math.MaxUint64, nil), sp.Write(0, 0, nil), read.Segment(1), sp.Send(1, nil), sp.Send(2, junk(1)))
		r.hear(read.Response(nil))
		r.expect(transport.Completion{ID: 1, Op: transport.Recv}, transport.Completion{ID: 2, Op: transport.Recv, Len: 1})
	})
}

// The engine also takes messages that end with an empty segment, and segments of
// a Write, a Send and a Read Response in turn.
func TestInterleavedAndEmptySegments(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r, longer := newRig(t, p), pattern(3, 65) // the last byte makes a third segment
		data := longer[:64]
		mr := register(t, r.pd, guarded(t, 64), allAccess)
		buf, sink := r.postRecv(1, 64), guarded(t, 64)
		r.post(transport.SendWR{ID: 2, Op: transport.Read, Buf: sink, Remote: anywhere})

		send, write, response := sp.Send(1, longer).Split(32), sp.Write(mr.Remote().STag, 0, longer).Split(32), r.hearRead(1).Response(longer).Split(32)
		send[2].Payload, write[2].Payload, response[2].Payload = nil, nil, nil
		for i := range 3 {
			r.send(write[i], send[i], response[i])
		}
		r.expect(transport.Completion{ID: 1, Op: transport.Recv, Len: 64}, transport.Completion{ID: 2, Op: transport.Read, Len: 64})
		wantBytes(t, "message", buf, data)
		wantBytes(t, "sink", sink, data)
		wantBytes(t, "region", contents(t, mr), data)
	})
}

// Nothing here calls the engine while it answers.
func TestReadResponses(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r, data := newRig(t, p), pattern(4, 1<<20)
		stag := register(t, r.pd, data, transport.RemoteRead).Remote().STag
		var want []sp.Segment
		for i, size := range []uint32{1<<20 - 8, 1, 0, 70_000, 64} {
			read := sp.ReadRequest{SinkSTag: 0xf0000000 + size, SinkTO: 1<<63 + uint64(i), Size: size, SourceSTag: stag, SourceTO: uint64(i)}
			r.send(read.Segment(r.requestMSN()))
			want = append(want, read.Response(data[i:][:size]))
		}
		r.hear(want...)
		r.expectNone()
	})
}

func TestReadsBeyondORDWait(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		h := established()
		h.ORD = 2
		r := posting(t, nil, transport.QPConfig{}).script(p, h)
		sink := guarded(t, 4)
		r.post(
			transport.SendWR{ID: 1, Op: transport.Read, Buf: sink, Remote: anywhere.Slice(16, 4)},
			transport.SendWR{ID: 2, Op: transport.FetchAdd, Remote: anywhere},
			transport.SendWR{ID: 3, Op: transport.Read, Remote: anywhere},
			transport.SendWR{ID: 4, Op: transport.Read, Remote: anywhere})
		first, second := r.hearRead(1), r.hearAtomic(2)
		if first.Size != 4 || first.SourceSTag != anywhere.STag || first.SourceTO != anywhere.Offset+16 {
			t.Errorf("got %+v, want 4 bytes from %+v", first, anywhere.Slice(16, 4))
		}
		r.settle() // a waiting Read holds up no response

		halves := first.Response([]byte("data")).Split(2)
		r.send(halves[0])
		r.hearNothing()
		r.send(halves[1])
		third := r.hearRead(3)
		r.hearNothing()
		r.send(sp.AtomicResponse{ID: second.ID}.Segment(1))
		r.send(third.Response(nil), r.hearRead(4).Response(nil))
		r.expect(
			transport.Completion{ID: 1, Op: transport.Read, Len: 4},
			transport.Completion{ID: 2, Op: transport.FetchAdd, Len: 8},
			transport.Completion{ID: 3, Op: transport.Read},
			transport.Completion{ID: 4, Op: transport.Read})
		wantBytes(t, "sink", sink, []byte("data"))
	})
}

func TestReadAtORDZeroFails(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		h := established()
		h.ORD = 0
		r := posting(t, nil, transport.QPConfig{}).script(p, h)
		wantErr(t, "posted Read", r.qp.PostSend(transport.SendWR{Op: transport.Read, Remote: anywhere}), cmerr.Invalid)
		wantErr(t, "posted FetchAdd", r.qp.PostSend(transport.SendWR{Op: transport.FetchAdd, Remote: anywhere}), cmerr.Invalid)
		wantErr(t, "blocking Read", r.qp.Read(bounded(t), make([]byte, 1), anywhere), cmerr.Invalid)
		r.settle()
		r.expectNone()

		// Before Start nobody knows the depth, so the Read can only complete in error.
		early := posting(t, nil, transport.QPConfig{})
		early.post(transport.SendWR{Op: transport.Read, Remote: anywhere})
		early.script(p, h)
		wantErr(t, "Read posted before Start", early.next().Err, cmerr.Invalid)
	})
}

// The peer reads nothing at first, so the first response cannot finish.
func TestReadsBeyondIRDTerminate(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		for _, ird := range []int{0, 2} {
			h := established()
			h.IRD = ird
			r := posting(t, nil, transport.QPConfig{CloseTimeout: patience}).script(p, h)
			stag := register(t, r.pd, make([]byte, overSocketBuffers), transport.RemoteRead).Remote().STag
			var last sp.Segment
			for range ird + 1 {
				last = sp.ReadRequest{Size: overSocketBuffers, SourceSTag: stag}.Segment(r.requestMSN())
				r.send(last)
			}
			eventually(t, "the engine to notice", func() bool { return r.qp.State() != transport.Connected })
			term := r.skipToTerminate(sp.OpReadResponse, nil)
			if term.Cause != (sp.Cause{1, 2, 2}) && term.Cause != (sp.Cause{1, 2, 3}) {
				t.Errorf("got Terminate %v, want 1/2/2 or 1/2/3", term.Cause)
			}
			wantHeaders(t, term, &last, false)
		}
	})
}

// The next request may arrive the moment that a response's last byte has left.
func TestReadsAtExactlyIRD(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		h := established()
		h.IRD = 1
		r := posting(t, nil, transport.QPConfig{}).script(p, h)
		data := pattern(5, 1<<20)
		stag := register(t, r.pd, data, transport.RemoteRead).Remote().STag
		for i := range 1000 {
			read := sp.ReadRequest{Size: 1 << (i % 13), SourceSTag: stag}
			if i%100 == 0 {
				read.Size = 1 << 20
			}
			r.send(read.Segment(r.requestMSN()))
			r.hear(read.Response(data[:read.Size]))
		}
	})
}

func TestCompletionsWaitForEarlierRead(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := newRig(t, p)
		r.post(
			transport.SendWR{ID: 1, Op: transport.Send},
			transport.SendWR{ID: 2, Op: transport.Read, Remote: anywhere},
			transport.SendWR{ID: 3, Op: transport.Send},
			transport.SendWR{ID: 4, Op: transport.Write, Remote: anywhere})
		r.expect(transport.Completion{ID: 1, Op: transport.Send}) // before the peer has read it
		r.hear(sp.Send(1, nil))
		read := r.hearRead(1)
		r.hear(sp.Send(2, nil), sp.Write(anywhere.STag, anywhere.Offset, nil))
		r.settle()
		r.expectNone()

		r.send(read.Response(nil))
		r.expect(
			transport.Completion{ID: 2, Op: transport.Read},
			transport.Completion{ID: 3, Op: transport.Send},
			transport.Completion{ID: 4, Op: transport.Write})
	})
}

func TestFence(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := newRig(t, p)
		buf := guarded(t, 4)
		r.post(
			transport.SendWR{Op: transport.Read, Buf: buf, Remote: anywhere},
			transport.SendWR{Op: transport.FetchAdd, Remote: anywhere},
			transport.SendWR{Op: transport.Send, Flags: transport.Fence, Buf: buf},
			transport.SendWR{Op: transport.Send})
		read, add := r.hearRead(1), r.hearAtomic(2)
		r.send(read.Response([]byte("read")))
		r.settle()
		r.hearNothing()
		r.send(sp.AtomicResponse{ID: add.ID}.Segment(1))
		r.hear(sp.Send(1, []byte("read")), sp.Send(2, nil))
	})
}

func TestWriteIsSilentAndOrdered(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r, data := newRig(t, p), pattern(6, 200_000)
		buf := guarded(t, len(data))
		stag := register(t, r.pd, buf, allAccess).Remote().STag
		r.postRecv(1, 0)

		read := sp.ReadRequest{Size: 100, SourceSTag: stag, SourceTO: uint64(len(data) - 100)}
		r.send(append(sp.Write(stag, 0, data).Split(1428), read.Segment(1))...)
		r.hear(read.Response(data[len(data)-100:]))
		r.expectNone()

		data = pattern(7, len(data))
		r.send(append(sp.Write(stag, 0, data).Split(1428), sp.Send(1, nil))...)
		r.expect(transport.Completion{ID: 1, Op: transport.Recv})
		wantBytes(t, "region", buf, data)
	})
}

func TestLateReceive(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		for _, wait := range []time.Duration{0, patience} { // the default, and a chosen wait
			r := posting(t, nil, transport.QPConfig{RecvWait: wait}).script(p, established())
			data := pattern(8, 100_000)
			r.send(append(sp.Send(1, data).Split(1424), sp.Immediate(2, 7))...)
			r.hearNothing()
			buf := r.postRecv(1, len(data))
			r.expect(transport.Completion{ID: 1, Op: transport.Recv, Len: len(data)})
			wantBytes(t, "message", buf, data)

			r.post(transport.SendWR{Op: transport.Send, Flags: transport.Unsignaled})
			r.hear(sp.Send(1, nil)) // sending goes on while a message waits
			r.postRecv(2, 0)
			r.expect(transport.Completion{ID: 2, Op: transport.RecvImmediate, Immediate: 7})
			r.settle()
		}
	})
}

func TestNoReceiveTerminates(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		for _, wait := range []time.Duration{-1, 50 * time.Millisecond} { // strict, and after the wait
			for _, message := range []sp.Segment{sp.Send(1, junk(8)), sp.Send(1, nil), sp.Immediate(1, 7)} {
				r := posting(t, nil, transport.QPConfig{RecvWait: wait}).script(p, established())
				start := time.Now()
				r.send(message)
				wantHeaders(t, r.terminated(sp.Cause{1, 2, 2}), &message, false)
				if took := time.Since(start); took < wait {
					t.Errorf("gave up after %v, want at least %v", took, wait)
				}
			}

			sender, receiver := blocking(t, nil, transport.QPConfig{}), posting(t, nil, transport.QPConfig{RecvWait: wait})
			join(p, sender, receiver)
			_ = sender.qp.Send(bounded(t), junk(8)) // the Terminate may overtake its completion
			wantCause(t, sender.ended(), sp.Cause{1, 2, 2}, true)
			wantCause(t, receiver.ended(), sp.Cause{1, 2, 2}, false)
		}
	})
}
