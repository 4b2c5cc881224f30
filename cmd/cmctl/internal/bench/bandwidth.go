package bench

import (
	"context"
	"encoding/binary"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/transport"
)

// A completed Send or Write has only reached the local socket. To count what
// has arrived, the client marks a message as a checkpoint from time to time,
// and last of all; the stream does not wait for the answer.
//
//   - A Send is marked by the Solicited flag.
//   - A Write is marked by going to the second of the server's two buffers,
//     where it stays until the server has compared it, and by a Send behind it
//     that holds its number.
//
// The server answers with the count of messages so far in eight bytes, and one
// more byte that is not zero if the last of them was damaged.
const (
	checkpointEvery = 20 * time.Millisecond
	numberSize      = 8
	answerSize      = numberSize + 1
)

// Throughput is the result of a bandwidth run.
type Throughput struct {
	Messages int64 // that the far end has confirmed
	Size     int
	Elapsed  time.Duration // from the first post to the last confirmation
}

// MessageRate returns the messages a second.
func (t Throughput) MessageRate() float64 { return float64(t.Messages) / max(t.Elapsed, 1).Seconds() }

// ByteRate returns the payload bytes a second.
func (t Throughput) ByteRate() float64 { return t.MessageRate() * float64(t.Size) }

// Bandwidth keeps a window of operations in flight for the duration d.
func (c Client) Bandwidth(ctx context.Context, p Plan, d time.Duration, progress func(Throughput)) (Throughput, error) {
	p.Kind = Bandwidth
	var st stream
	err := c.run(ctx, p, func(s *session) error {
		st = stream{session: s, start: time.Now(), confirmed: Throughput{Size: p.Size}}
		return st.run(ctx, d, progress)
	})
	return st.confirmed, err
}

// A stream is the client's side of a bandwidth run.
type stream struct {
	*session
	start     time.Time
	posted    int64 // messages
	completed int64 // messages that no longer take room in the window
	confirmed Throughput

	chain      []transport.SendWR
	checkpoint int64 // the count that the server's answer is to confirm; 0 if none is due
	answer     [answerSize]byte
}

func (s *stream) run(ctx context.Context, d time.Duration, progress func(Throughput)) error {
	window := int64(s.window())
	length := max(window/4, 1) // of a chain
	if err := s.expectAnswer(); err != nil {
		return err
	}
	for report, finished := ReportEvery, false; !finished || s.confirmed.Messages < s.posted; {
		elapsed := time.Since(s.start)
		over := elapsed >= d || ctx.Err() != nil
		// The last chain must carry a checkpoint, so it waits for the one before.
		for !finished && s.posted+length-s.completed <= window && (!over || s.checkpoint == 0) {
			due := s.checkpoint == 0 && elapsed-s.confirmed.Elapsed >= checkpointEvery
			if err := s.post(length, over || due); err != nil {
				return err
			}
			finished = over
		}
		if err := s.reap(); err != nil {
			return err
		}
		if s.confirmed.Elapsed >= report {
			progress(s.confirmed)
			report = s.confirmed.Elapsed + ReportEvery
		}
	}
	return nil
}

// post posts n messages in one chain that yields one completion, whose ID is
// the count of messages so far.
func (s *stream) post(n int64, checkpoint bool) error {
	s.chain = s.chain[:0]
	for range n {
		wr := transport.SendWR{Op: transport.Send, Flags: transport.Unsignaled, Buf: s.pattern.message(s.posted)}
		switch s.Op {
		case Write:
			wr.Op, wr.Remote = transport.Write, s.peer.Slice(0, s.Size)
		case Read:
			wr.Op, wr.Buf, wr.Remote = transport.Read, s.buffer(s.posted), s.peer.Slice(shift(s.posted), s.Size)
		}
		s.chain = append(s.chain, wr)
		s.posted++
	}
	if checkpoint && s.Op != Read {
		s.checkpoint = s.posted
		if s.Op == Send {
			s.chain[n-1].Flags |= transport.Solicited
		} else {
			s.chain[n-1].Remote = s.peer.Slice(s.Size, s.Size)
			s.chain = append(s.chain, transport.SendWR{Op: transport.Send, Buf: binary.BigEndian.AppendUint64(nil, uint64(s.posted-1))})
		}
	}
	last := &s.chain[len(s.chain)-1]
	last.ID, last.Flags = uint64(s.posted), last.Flags&^transport.Unsignaled
	return s.qp.PostSend(s.chain...)
}

// reap waits for completions and accounts for them.
func (s *stream) reap() error {
	done, err := s.wait()
	if err != nil {
		return err
	}
	for i := range done {
		switch c := &done[i]; c.Op {
		case transport.Recv:
			count := int64(binary.BigEndian.Uint64(s.answer[:]))
			if s.answer[numberSize] != 0 {
				return damaged(count - 1)
			}
			if c.Len != answerSize || count != s.checkpoint {
				return cmerr.New(cmerr.Protocol, cmerr.PhaseData, "the server confirms %d messages of %d", count, s.checkpoint)
			}
			s.checkpoint = 0
			s.confirm(count)
			if err := s.expectAnswer(); err != nil {
				return err
			}
		case transport.Read:
			for ; s.completed < int64(c.ID); s.completed++ {
				if err := s.pattern.sample(s.completed, s.buffer(s.completed)); err != nil {
					return err
				}
			}
			s.confirm(s.completed)
		default:
			s.completed = int64(c.ID)
		}
	}
	return nil
}

// expectAnswer keeps a receive posted even while no checkpoint is due, because
// the server reports damage at once.
func (s *stream) expectAnswer() error { return s.qp.PostRecv(transport.RecvWR{Buf: s.answer[:]}) }

func (s *stream) confirm(count int64) {
	s.confirmed.Messages, s.confirmed.Elapsed = count, time.Since(s.start)
}

// absorbSends is the server's side of a stream of Sends.
func (s *session) absorbSends() error {
	var count int64
	var free []transport.RecvWR
	for i := range int64(s.window()) {
		free = append(free, transport.RecvWR{Buf: s.buffer(i)})
	}
	for {
		if err := s.qp.PostRecv(free...); err != nil {
			return err
		}
		done, err := s.wait()
		if err != nil {
			return err
		}
		free = free[:0]
		for i := range done {
			c := &done[i]
			if c.Op != transport.Recv {
				continue
			}
			buf := s.buffer(count)
			fault := s.pattern.sample(count, buf[:c.Len])
			count++
			if c.Solicited || fault != nil {
				if err := s.answer(count, fault); err != nil {
					return err
				}
			}
			free = append(free, transport.RecvWR{Buf: buf})
		}
	}
}

// absorbWrites is the server's side of a stream of Writes, of which it sees
// only the checkpoints.
func (s *session) absorbWrites() error {
	var number [numberSize]byte
	for due := 1; ; due = 2 {
		if err := s.qp.PostRecv(transport.RecvWR{Buf: number[:]}); err != nil {
			return err
		}
		if err := s.await(due); err != nil {
			return err
		}
		n := int64(binary.BigEndian.Uint64(number[:]) &^ (1 << 63))
		fault := s.pattern.check(n, s.buffer(1))
		clear(s.buffer(1))
		if err := s.answer(n+1, fault); err != nil {
			return err
		}
	}
}

// answer confirms count messages. If fault is not nil, it tells the client and
// returns fault.
func (s *session) answer(count int64, fault error) error {
	msg := append(binary.BigEndian.AppendUint64(nil, uint64(count)), 0)
	if fault != nil {
		msg[numberSize] = 1
	}
	if err := s.qp.PostSend(transport.SendWR{Op: transport.Send, Buf: msg}); err != nil {
		return err
	}
	if fault != nil {
		_ = s.qp.Close() // delivers the answer, which an abort might not
	}
	return fault
}
