package rdmap_test

import (
	"bytes"
	"fmt"
	"slices"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/rdmap"
	"github.com/warpcm/warpcm/internal/wire"
)

// A side is one end of a simulation: a core, its driver and its application.
type side struct {
	*world
	host
	name string
	peer *side
	core rdmap.Conn

	// The driver.
	inFlight   func() // reports the read or write that is under way
	told       bool   // of the hang-up
	writeDied  bool
	writeStart int // the first byte of the write being reported, counting from 1
	finDue     bool
	closeDue   []rdmap.Kind
	holds      bool // the stream must not end before the peer is heard, or the limit
	heard      bool

	// The application.
	ord             int
	usesShared      bool
	holdsMessages   bool // by EarlyBytes
	sink            []byte
	sinkUsed        int // of the peer's
	spare           uint32
	sends, receives []*request
	pending         map[*rdmap.Work]*request
	seen            int      // how many of the peer's requests are accounted for
	latest          *request // the last of them that was received
	endEvents       []rdmap.Kind

	toldOfEnd  bool // a receive, or the report of the end, has said that no message is left
	endedFirst bool // the connection ended before the peer had hung up
	revoked    bool // a region
	mustArrive int  // so many bytes of the stream, for all completed Sends to arrive

	closing, closed bool // Close has been called; it has returned
	gaveUp          bool // and did not see the peer's FIN
	refused         bool // it has dropped messages by its own choice
	loss            *cmerr.Error

	appPaused, driverPaused, linkPaused time.Duration // until when
}

func (s *side) failf(format string, args ...any) {
	panic(failure(fmt.Sprintf("side %s at %v: %s", s.name, s.clock, fmt.Sprintf(format, args...))))
}

// update follows every call of the core.
func (s *side) update() {
	if s.acquired {
		s.failf("the core kept a region")
	}
	for _, e := range s.core.Events() {
		switch e.Kind {
		case rdmap.Completed:
			s.complete(e.Work)
		case rdmap.ShutdownWrite:
			s.checkHold()
			s.finDue = true
		case rdmap.CloseStream, rdmap.ResetStream:
			s.checkHold()
			s.closeDue = append(s.closeDue, e.Kind)
		default:
			s.endEvents = append(s.endEvents, e.Kind)
			s.toldOfEnd = s.toldOfEnd || e.Kind == rdmap.Delivered && s.usesShared
			s.endedFirst = s.endedFirst || e.Kind == rdmap.Ending && !s.told
		}
	}
	if len(s.closeDue) > 1 {
		s.failf("the stream is to be closed twice")
	}
	if s.closing && len(s.closeDue) > 0 {
		s.closeReturns()
	}
}

func (s *side) checkHold() {
	if s.holds && !s.heard && s.clock < startTime+2*time.Second {
		s.failf("the stream ended before the responder had sent anything")
	}
}

func (s *side) closeReturns() {
	if !s.closed {
		s.closed, s.loss, s.gaveUp = true, s.core.Loss(), !s.socket.finCame || len(s.socket.in) > 0
		if s.loss == nil && s.socket.carried < s.mustArrive {
			s.failf("Close reported no loss, but the peer's TCP lacks a completed request")
		}
	}
}

// drive takes one step of I/O, and reports whether there was one. A read or a write
// is two steps, so that the application's calls can come between them.
func (s *side) drive() bool {
	sock := s.socket
	canRead, canWrite := s.core.WantsInput() && sock.readable(), s.core.HasOutput() && sock.writable()
	switch {
	case sock.closed:
		return false
	case s.inFlight != nil:
		s.inFlight()
		s.inFlight = nil
	case len(s.closeDue) > 0:
		sock.close(s.closeDue[0] == rdmap.ResetStream)
		s.core.FreeBuffers()
	case s.finDue:
		s.finDue, sock.shut = false, true
	case sock.hungUp() && !s.told:
		s.told = true
		s.core.Hangup()
	case canRead && (!canWrite || s.chance(2)):
		s.beginRead()
	case canWrite:
		s.beginWrite()
	default:
		return false
	}
	s.update()
	return true
}

func (s *side) beginRead() {
	space := s.core.InputSpace()
	n, err := s.socket.read(space[:min(len(space), s.amount())])
	s.inFlight = func() {
		if s.heard = true; err != nil {
			s.core.InputEnded(err)
		} else {
			s.core.Input(n)
		}
	}
}

func (s *side) beginWrite() {
	batch := s.core.Output(s.amount())
	if rest := batch.Rest(); len(rest) > 0 {
		if s.socket.shut {
			s.failf("output follows the FIN")
		}
		n, err := s.socket.write(rest[:min(len(rest), s.amount())])
		s.inFlight = func() {
			if s.writeDied = err != nil; err != nil {
				s.core.OutputFailed(err)
			} else {
				s.core.Wrote(n)
				s.writeStart = s.socket.written - n + 1
				s.update()
				s.writeStart = 0
			}
		}
	}
}

func (s *side) newRequest(op rdmap.Op, size int) *request {
	r := &request{op: op, work: rdmap.NewWork(op), blocking: s.chance(3), late: s.core.Closing(), buf: make([]byte, size)}
	s.lastID++
	if r.work.ID = s.lastID; r.blocking {
		r.work.Caller = r
	}
	if cut := s.random.IntN(size + 1); r.blocking || s.chance(2) {
		_ = r.work.SetBuffers(r.buf, nil)
	} else {
		_ = r.work.SetBuffers(nil, [][]byte{r.buf[:cut], nil, r.buf[cut:]})
	}
	s.pending[r.work] = r
	return r
}

func (s *side) postSend() {
	op := rdmap.Op(s.random.IntN(int(rdmap.FetchAdd) + 1))
	if s.chance(12) || op.HasResponse() && s.ord == 0 {
		op = rdmap.Barrier
	}
	s.post(op)
}

func (s *side) post(op rdmap.Op) {
	size := 0
	if op.HasPayload() || op == rdmap.Read {
		size = s.size()
	}
	r := s.newRequest(op, size)
	w, from := r.work, s.random.IntN(len(s.text)-size)
	r.want, r.answers, w.Fence = s.text[from:][:size], s.latest, s.chance(8)
	if r.isMessage() {
		r.value, r.solicited = w.ID, s.chance(2)
		w.Value, w.Solicited = r.value, r.solicited
	}
	w.Confirm = s.chance(4)
	switch op {
	case rdmap.Send:
		w.WithImmediate = s.ord > 0 && s.chance(3)
		r.withImmediate = w.WithImmediate
	case rdmap.SendInvalidate:
		r.stag, w.STag = s.spare, s.spare
		s.peer.regions[s.spare] = region{}
		s.spare++
	case rdmap.Write, rdmap.WriteImmediate:
		r.offset, w.STag, w.Offset = s.sinkUsed, sinkSTag, uint64(s.sinkUsed)
		s.sinkUsed += size
	case rdmap.Read:
		w.STag, w.Offset = sourceSTag, uint64(from)
		// A Read sees an earlier Write, since the peer acts on them in order.
		if n := len(s.sends); n > 0 && s.sends[n-1].op == rdmap.Write && !s.sends[n-1].blocking && len(s.sends[n-1].want) >= size {
			w.STag, w.Offset, r.want = sinkSTag, uint64(s.sends[n-1].offset), s.sends[n-1].want[:size]
		}
	case rdmap.FetchAdd:
		w.STag, w.Atomic = counterSTag, rdmap.Atomic{Data: 1}
	}
	if op.HasPayload() {
		copy(r.buf, r.want)
	}
	s.sends = append(s.sends, r)
	s.core.PostSend(w)
}

func (s *side) postRecv(size int) {
	r := s.newRequest(rdmap.Recv, size)
	s.receives = append(s.receives, r)
	switch {
	case s.usesShared:
		r.blocking, r.work.Caller = false, nil
		s.shared = append(s.shared, r.work)
	case r.blocking && s.chance(2):
		_ = r.work.SetBuffers(nil, nil)
		r.work.BufferUpTo(size)
		fallthrough
	default:
		s.core.AddRecv(r.work)
	}
	s.core.Resume()
}

var errCancelled = cmerr.New(cmerr.Canceled, cmerr.PhaseData, "cancelled")

// cancel cancels a random blocking call of a queue. A short message could not be told from the next.
func (s *side) cancel(queue []*request) {
	if len(queue) == 0 {
		return
	}
	r := queue[len(queue)-1-s.random.IntN(min(len(queue), 6))]
	if r.done || !r.blocking || r.op <= rdmap.SendInvalidate && len(r.want) < 8 {
		return
	}
	s.totals.cancellations++
	if r.cancelled = true; r.op == rdmap.Recv {
		s.core.CancelRecv(r.work, r.buf, errCancelled)
		return
	}
	s.core.CancelSend(r.work, errCancelled)
	r.withdrawn = r.work.Err == errCancelled && !s.writeDied && !r.op.HasResponse()
}

func (s *side) close() {
	if s.closing {
		return
	}
	s.closing = true
	s.refused = s.refused || !s.toldOfEnd
	s.core.Close(s.chance(2))
}

// disturb does one of the things that can cost a connection its data.
func (s *side) disturb() {
	switch s.random.IntN(13) {
	case 0, 1, 2:
		s.close()
	case 3:
		s.core.CloseSend()
	case 4:
		s.refused = true
		s.core.Abort(errCancelled)
	case 5:
		if s.closing && !s.closed {
			s.core.GiveUp(errCancelled)
			s.closeReturns()
		}
	case 6:
		s.revoked = s.Invalidate(sourceSTag+s.random.Uint32N(3), false) || s.revoked
	case 7:
		s.postRecv(s.size()) // which may be too short
	case 8:
		s.socket.resetComing, s.peer.socket.resetComing = true, true
	case 9:
		s.appPaused = s.clock + s.pause()
	case 10:
		s.driverPaused = s.clock + s.pause()
	case 11:
		s.failBuffer()
	default:
		s.linkPaused = s.clock + s.pause()
	}
}

// failBuffer takes back the memory of a posted request, which the core must then leave alone.
func (s *side) failBuffer() {
	all := slices.Concat(s.sends, s.receives)
	if len(all) == 0 {
		return
	}
	r := all[s.random.IntN(len(all))]
	if r.done || r.blocking || len(r.buf) == 0 || r.op == rdmap.Recv && s.usesShared {
		return
	}
	s.core.FailBuffers(func(b []byte) bool { return len(b) > 0 && &b[:cap(b)][cap(b)-1] == &r.buf[len(r.buf)-1] }, errCancelled)
	if r.takenBack = r.work.Failure != nil; r.takenBack {
		s.refused = true
		copy(r.buf, bytes.Repeat([]byte{poison}, len(r.buf)))
	}
}

// act is one call of the application's.
func (s *side) act() {
	switch n := s.random.IntN(20); {
	case n < 8 && len(s.sends) < maxRequests:
		s.postSend()
	case n < 14 && len(s.receives) < 2*maxRequests:
		s.postRecv(maxSize)
	case n == 14:
		s.cancel(s.receives)
	case n == 15:
		if s.busy = s.chance(3); !s.busy {
			s.core.Resume()
		}
	case s.calm:
	case n < 18:
		s.cancel(s.sends)
	case s.chance(s.rarity):
		s.disturb()
	}
	s.update()
}

func (s *side) start(passive, crc bool, ird int) {
	s.host = host{now: &s.clock, socket: s.socket, mss: 130 + s.random.IntN(1400)}
	s.sink, s.spare, s.pending = make([]byte, 2*maxRequests*maxSize), firstSpareSTag, map[*rdmap.Work]*request{}
	s.regions = map[uint32]region{
		sourceSTag:  {s.text, rdmap.RemoteRead},
		sinkSTag:    {s.sink, rdmap.RemoteRead | rdmap.RemoteWrite},
		counterSTag: {make([]byte, 8), rdmap.RemoteAtomic},
	}
	config := rdmap.Config{RecvWait: 2 * time.Second, SendImmediate: true, CloseTimeout: 5 * time.Second}
	switch s.random.IntN(3) {
	case 0:
		config.EarlyBytes, s.holdsMessages = s.amount(), true
	case 1:
		s.usesShared = true
	}
	if config.EarlyBytes == 0 && s.chance(2) {
		config.WaitForRecv, config.BytesPastRead = true, s.amount()
	}
	s.core.Init(&s.host, config)

	direction := func(markers bool) rdmap.Direction { // sequence numbers start just short of their wrap
		const last = 1<<32 - 5
		return rdmap.Direction{Stream: wire.Stream{CRC: crc, Markers: markers, Offset: 20}, MSN: [wire.Queues]uint32{last, last}}
	}
	s.holds = !passive && s.chance(2)
	s.core.Start(&rdmap.Terms{
		Out: direction(s.markers[passive]), In: direction(s.markers[!passive]),
		IRD: ird, ORD: s.ord, Nudge: !passive && s.chance(2), HoldClose: s.holds,
	})
}
