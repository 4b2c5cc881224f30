package bench

import (
	"context"
	"time"

	"github.com/warpcm/warpcm/transport"
)

// maxWarmUp is the most time spent on samples that are thrown away while
// buffers, caches and the congestion window settle.
const maxWarmUp = 100 * time.Millisecond

// Latency repeats one operation at a time for the duration d. A sample is half
// the round trip for Send and Write, and the whole operation for Read. Every
// byte that comes back is compared, outside the timed span.
func (c Client) Latency(ctx context.Context, p Plan, d time.Duration, progress func(*Histogram, time.Duration)) (*Histogram, error) {
	p.Kind = Latency
	h := new(Histogram)
	return h, c.run(ctx, p, func(s *session) error {
		start, report := time.Now().Add(min(d/10, maxWarmUp)), ReportEvery
		for n := int64(0); ; n++ {
			sample, err := s.timeOne(n)
			if err != nil {
				return err
			}
			elapsed, interrupted := time.Since(start), ctx.Err() != nil
			if elapsed >= 0 || interrupted {
				h.Add(sample)
			}
			if elapsed >= d || interrupted {
				return nil
			}
			if elapsed >= report {
				progress(h, elapsed)
				report = elapsed + ReportEvery
			}
		}
	})
}

func (s *session) timeOne(n int64) (time.Duration, error) {
	in := s.buffer(0)
	if s.Op == Read {
		start := time.Now()
		err := s.qp.PostSend(transport.SendWR{Op: transport.Read, Buf: in, Remote: s.peer.Slice(shift(n), s.Size)})
		if err == nil {
			err = s.await(1)
		}
		if err != nil {
			return 0, err
		}
		return time.Since(start), s.pattern.check(n, in)
	}
	if err := s.expect(in); err != nil {
		return 0, err
	}
	start := time.Now()
	err := s.transmit(s.pattern.message(n))
	if err == nil {
		err = s.await(2)
	}
	if err != nil {
		return 0, err
	}
	return time.Since(start) / 2, s.pattern.check(n, in)
}

// echo is the server's side of a Send or Write run.
func (s *session) echo() error {
	// Sends arrive in two buffers by turns, so that a receive is posted while
	// the last echo is on its way. A Write always lands in the first.
	buffer := s.buffer
	if s.Op == Write {
		buffer = func(int64) []byte { return s.buffer(0) }
	}
	if err := s.expect(buffer(0)); err != nil {
		return err
	}
	for n, due := int64(0), 1; ; n, due = n+1, 2 {
		if err := s.await(due); err != nil {
			return err
		}
		if err := s.expect(buffer(n + 1)); err != nil {
			return err
		}
		if err := s.transmit(buffer(n)); err != nil {
			return err
		}
	}
}

// expect posts the receive for a message that arrives in buf.
func (s *session) expect(buf []byte) error {
	if s.Op == Write {
		buf = nil // the Write is announced by an empty Send
	}
	return s.qp.PostRecv(transport.RecvWR{Buf: buf})
}

// transmit posts msg so that it yields one completion here and one at the peer.
func (s *session) transmit(msg []byte) error {
	if s.Op == Send {
		return s.qp.PostSend(transport.SendWR{Op: transport.Send, Buf: msg})
	}
	return s.qp.PostSend(
		transport.SendWR{Op: transport.Write, Flags: transport.Unsignaled, Buf: msg, Remote: s.peer.Slice(0, s.Size)},
		transport.SendWR{Op: transport.Send})
}

// await waits for n completions.
func (s *session) await(n int) error {
	for n > 0 {
		done, err := s.wait()
		if err != nil {
			return err
		}
		n -= len(done)
	}
	return nil
}
