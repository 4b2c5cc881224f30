package rdmap_test

import (
	"bytes"
	"errors"
	"slices"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/rdmap"
)

// This file is the simulator's model: lists of what each side has posted, and the
// checks on each completion.

const poison = 0xdb // fills a buffer once it is the application's again

// A request is a work request as its application remembers it.
type request struct {
	op       rdmap.Op
	work     *rdmap.Work
	blocking bool
	late     bool // posted after the close began

	buf, want     []byte // its memory; what it carries, or a Read must find
	offset        int    // of a Write
	stag          uint32 // that it invalidates
	value         uint64
	solicited     bool
	withImmediate bool
	answers       *request // the last of the peer's messages that had been received at its post

	done, failed bool
	cancelled    bool
	takenBack    bool // its buffer was, by FailBuffers
	withdrawn    bool // cancelled before any of it left, so the peer must not see it
}

func (r *request) isMessage() bool {
	return r.op == rdmap.Send || r.op == rdmap.SendInvalidate || r.op == rdmap.Immediate || r.op == rdmap.WriteImmediate
}

// optional reports whether r may never reach the peer although later requests do.
func (r *request) optional() bool { return r.cancelled && r.failed }

func (s *side) complete(w *rdmap.Work) {
	r := s.pending[w]
	if r == nil {
		s.failf("request %d completed twice, or was never posted", w.ID)
	}
	delete(s.pending, w)
	r.done, r.failed = true, w.Err != nil
	if w.Err != nil && !r.cancelled && s.calm && !w.Op.IsRecv() {
		s.failf("request %d failed with nothing in its way: %v", w.ID, w.Err)
	}
	if r.takenBack && (w.Err == nil || bytes.Count(r.buf, []byte{poison}) != len(r.buf)) {
		s.failf("request %d went on with a buffer that was taken back", w.ID)
	}
	if w.Op.IsRecv() {
		s.checkOrder(r, s.receives)
		s.received(r, w)
	} else {
		s.checkOrder(r, s.sends)
		s.sent(r, w)
	}
	for i := range r.buf {
		r.buf[i] = poison
	}
	w.Free()
}

func (s *side) checkOrder(r *request, queue []*request) {
	for _, earlier := range queue[:slices.Index(queue, r)] {
		// A call that is cancelled leaves its place, but its success frees earlier buffers too.
		if !earlier.done && (!r.cancelled || !r.failed && earlier.op == rdmap.Read && !earlier.blocking) {
			s.failf("request %d completed, with error %v, before request %d", r.work.ID, r.work.Err, earlier.work.ID)
		}
	}
}

func (s *side) sent(r *request, w *rdmap.Work) {
	if w.Confirm && !r.failed {
		if s.peer.checkPlaced(r); r.isMessage() && !s.peer.holdsMessages && slices.Index(s.sends, r) >= s.peer.seen {
			s.failf("request %d was confirmed, but the peer has not received it", w.ID)
		}
	}
	switch {
	case r.failed:
	case r.isMessage():
		s.mustArrive = max(s.mustArrive, s.writeStart)
	case r.op == rdmap.Read && !bytes.Equal(r.buf, r.want):
		s.failf("Read %d has the wrong bytes", w.ID)
	case r.op == rdmap.FetchAdd:
		least, most := uint64(0), uint64(0)
		for _, earlier := range s.sends[:slices.Index(s.sends, r)] {
			if earlier.op == rdmap.FetchAdd && earlier.cancelled {
				most++
			} else if earlier.op == rdmap.FetchAdd && !earlier.failed {
				least, most = least+1, most+1
			}
		}
		if w.Value < least || w.Value > most {
			s.failf("FetchAdd %d found %d, want %d to %d", w.ID, w.Value, least, most)
		}
	}
}

// received checks that a message is the peer's next, and that all before it is in place.
func (s *side) received(r *request, w *rdmap.Work) {
	if w.Err != nil {
		s.refused = s.refused || !w.Flushed && !r.cancelled
		s.toldOfEnd = s.toldOfEnd || !r.cancelled && !s.usesShared
		return
	}
	got := r.buf[:min(w.Len, len(r.buf))]
	if w.Buffered.Size() > 0 {
		got = make([]byte, w.Len)
		w.Buffered.CopyTo(got)
	}
	for s.seen < len(s.peer.sends) {
		m := s.peer.sends[s.seen]
		s.seen++
		matches := m.isMessage() && m.matches(w, got)
		switch {
		case matches && m.withdrawn:
			s.failf("the peer's request %d arrived although it was withdrawn", m.work.ID)
		case !matches && m.optional():
			continue
		case !matches && m.isMessage():
			s.failf("receive %d does not hold the peer's next message, which is request %d of its list", w.ID, s.seen-1)
		}
		s.checkPlaced(m)
		if matches && m.op == rdmap.WriteImmediate && int(w.WriteLen) != len(m.want) {
			s.failf("an Immediate reports a Write of %d bytes, not %d", w.WriteLen, len(m.want))
		}
		if matches {
			s.checkMessage(m)
			return
		}
	}
	s.failf("receive %d has a message that was never sent", w.ID)
}

func (r *request) matches(w *rdmap.Work, got []byte) bool {
	if r.op == rdmap.Immediate || r.op == rdmap.WriteImmediate {
		return w.Op == rdmap.RecvImmediate && w.Value == r.value && w.Solicited == r.solicited
	}
	return w.Op == rdmap.Recv && bytes.Equal(got, r.want) && w.STag == r.stag && w.Solicited == r.solicited &&
		w.WithImmediate == r.withImmediate && (!r.withImmediate || w.Value == r.value)
}

func (s *side) checkPlaced(m *request) {
	if (m.op == rdmap.Write || m.op == rdmap.WriteImmediate) && !bytes.Equal(s.sink[m.offset:][:len(m.want)], m.want) {
		s.failf("the peer's Write to offset %d is not in place", m.offset)
	}
}

func (s *side) checkMessage(m *request) {
	s.latest = m
	s.totals.messages++
	if _, valid := s.regions[m.stag]; valid {
		s.failf("STag %#x is still valid after its SendInvalidate", m.stag)
	}
	// Only the order of the queue may keep a request from completing before its answer.
	if asked := m.answers; asked != nil && !asked.done && !asked.work.Confirm && !slices.ContainsFunc(s.sends[:slices.Index(s.sends, asked)],
		func(r *request) bool { return !r.done && (r.op.HasResponse() || r.work.Confirm) }) {
		s.failf("an answer was received before request %d completed", asked.work.ID)
	}
}

// checkEnd runs when both streams are closed, and the peer has received what it can.
func (s *side) checkEnd() {
	if len(s.pending) != len(s.shared) {
		s.failf("%d requests never completed", len(s.pending)-len(s.shared))
	}
	if want := []rdmap.Kind{rdmap.Ending, rdmap.Delivered, rdmap.Ended}; !slices.Equal(slices.Sorted(slices.Values(s.endEvents)), want) {
		s.failf("the events of the end were %v, want each of %v once", s.endEvents, want)
	}
	for _, r := range slices.Concat(s.sends, s.receives) {
		if r.done && bytes.Count(r.buf, []byte{poison}) != len(r.buf) {
			s.failf("a buffer was written after its request had completed")
		}
	}
	switch p := s.peer; {
	case s.loss != nil && s.calm:
		s.failf("Close failed with nothing in its way: %v", s.loss)
	case s.loss != nil:
		s.totals.losses++
	case p.refused, s.gaveUp && (p.endedFirst || p.revoked) && errors.Is(p.core.Err(), cmerr.Terminated):
		// The peer's application chose not to receive, or refused after Close had stopped listening.
	default:
		s.totals.cleanCloses++
		s.checkNothingLost()
	}
}

func (s *side) checkNothingLost() {
	for i, r := range s.sends {
		if r.late || r.blocking && r.failed {
			continue // its caller knows
		}
		if s.peer.checkPlaced(r); r.isMessage() && i >= s.peer.seen {
			s.failf("Close reported no loss, but the peer lacks request %d of the list; its end: %v", i, s.peer.core.Err())
		}
	}
}
