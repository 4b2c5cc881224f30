//go:build linux

package load

import "github.com/warpcm/warpcm/transport"

// A target sees nothing of a Write, so each part of the window is followed by
// an empty Send. The target then checks that part and answers with its count of
// messages, which frees the buffers.
const windowParts = 4

func (d *data) part() int64 { return int64(max(d.window/windowParts, 1)) }

// A sender is the client of a stream. It posts each message by itself, and
// each has a completion.
type sender struct {
	*verbs
	qp      *transport.QP
	pending int   // work requests on the send queue
	arrived int64 // messages that have been checked, here or by the server

	answers         [windowParts][countSize]byte // a ring
	asked, answered int64
}

func (v *verbs) streamer() driver {
	s := &sender{verbs: v, qp: v.qps[0]}
	switch v.Op {
	case Write:
		return v.stream(false, s.write, s.awaitArrival)
	case Read:
		return v.stream(false, s.read, s.awaitArrival)
	}
	return v.stream(true, s.send, func(count int64) error {
		if err := s.expect(count); err != nil {
			return err
		}
		return s.awaitArrival(count)
	})
}

func (s *sender) send(_ int64, msg []byte) error { return s.post(transport.SendWR{Buf: msg}, s.window) }

func (s *sender) read(n int64, _ []byte) error {
	return s.post(transport.SendWR{ID: uint64(n), Op: transport.Read, Buf: s.buffer(n), Remote: s.peer.Slice(s.textOffset(n), s.size)}, s.window)
}

func (s *sender) write(n int64, msg []byte) error {
	if err := s.awaitArrival(n + 1 - int64(s.window)); err != nil {
		return err
	}
	err := s.post(transport.SendWR{Op: transport.Write, Buf: msg, Remote: s.peer.Slice(s.ringOffset(n), s.size)}, maxWindow)
	if err != nil || (n+1)%s.part() != 0 {
		return err
	}
	if err := s.expect(n + 1); err != nil {
		return err
	}
	return s.post(transport.SendWR{}, maxWindow)
}

// post posts wr once fewer than limit requests are pending.
func (s *sender) post(wr transport.SendWR, limit int) error {
	for s.pending >= limit {
		if err := s.reap(); err != nil {
			return err
		}
	}
	s.pending++
	return s.qp.PostSend(wr)
}

// expect posts the receive for the answer that is to confirm count messages.
func (s *sender) expect(count int64) error {
	s.asked++
	return s.qp.PostRecv(transport.RecvWR{ID: uint64(count), Buf: s.answers[s.asked%windowParts][:]})
}

func (s *sender) awaitArrival(count int64) error {
	for s.arrived < count {
		if err := s.reap(); err != nil {
			return err
		}
	}
	return nil
}

func (s *sender) reap() error {
	done, err := s.wait()
	for i := 0; i < len(done) && err == nil; i++ {
		c := &done[i]
		switch n := int64(c.ID); c.Op {
		case transport.Recv:
			s.answered++
			s.arrived, err = n, confirmed(s.answers[s.answered%windowParts][:c.Len], n)
		case transport.Read:
			s.pending--
			s.arrived, err = n+1, s.check(n, s.buffer(n)[:c.Len])
		default:
			s.pending--
		}
	}
	return err
}

// absorb is the server of a stream. It keeps a window of receives posted, the
// nth on buffer(n), and calls took with what each received. It answers with
// the count that took returns, unless that is zero.
func (v *verbs) absorb(buffer func(n int64) []byte, took func(n int64, got []byte) (int64, error)) error {
	var (
		qp               = v.qps[0]
		free             = make([]transport.RecvWR, 0, v.window)
		answer           = make([]byte, countSize)
		posted, received int64
	)
	for {
		for free = free[:0]; posted < received+int64(v.window); posted++ {
			free = append(free, transport.RecvWR{Buf: buffer(posted)})
		}
		if err := qp.PostRecv(free...); err != nil {
			return err
		}
		done, err := v.wait()
		if err != nil {
			return err
		}
		for i := range done {
			if done[i].Op != transport.Recv {
				continue
			}
			count, err := took(received, buffer(received)[:done[i].Len])
			if count > 0 && err == nil {
				err = qp.PostSend(transport.SendWR{Flags: transport.Inline, Buf: putCount(answer, count)})
			}
			if err != nil {
				return err
			}
			received++
		}
	}
}

func (v *verbs) absorbSends() error {
	return v.absorb(v.buffer, func(n int64, got []byte) (int64, error) {
		if last, err := v.checkStream(n, got); !last {
			return 0, err
		}
		return n + 1, nil
	})
}

func (v *verbs) absorbWrites() error {
	return v.absorb(func(int64) []byte { return nil }, func(part int64, _ []byte) (int64, error) {
		count := (part + 1) * v.part()
		for n := part * v.part(); n < count; n++ {
			if err := v.check(n, v.buffer(n)); err != nil {
				return 0, err
			}
		}
		return count, nil
	})
}
