//go:build soak

package soak

import (
	"cmp"
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/transport"
)

var errAborted = cmerr.New(cmerr.Canceled, cmerr.PhaseData, "the session gave up, as planned")

// A session is one side of one connection, whose engine runs in this process.
type session struct {
	plan
	side   int
	random *rand.Rand
	qp     *transport.QP
	cq     *transport.CQ // nil if the session makes blocking calls
	region *transport.MR // a counter, then a slot for each round in flight
}

func newSession(p plan, side int) *session {
	s := &session{plan: p, side: side, random: rand.New(rand.NewPCG(^p.seed, uint64(side)))}
	config := transport.QPConfig{CloseTimeout: s.closeTimeout()}
	if s.random.IntN(2) == 0 {
		s.cq = transport.NewCQ(window)
		config.SendCQ, config.RecvCQ, config.ReportEnd, config.RecvWait = s.cq, s.cq, true, patience
	}
	var err error
	if s.qp, err = transport.NewPD().NewQP(config); err == nil {
		s.region, err = s.qp.Register(make([]byte, 8+window*largest), transport.RemoteRead|transport.RemoteWrite|transport.RemoteAtomic)
	}
	if err != nil {
		violated("making a QP: %v", err)
	}
	return s
}

func (s *session) closeTimeout() time.Duration {
	if s.seed&calm != 0 {
		return s.deadline
	}
	return closeTimeout
}

// release frees what the session holds, whether or not it was ever connected.
func (s *session) release() {
	defer watchdog("releasing a QP", 0)()
	err := s.region.Close()
	s.qp.Abort(errAborted)
	<-s.qp.Done()
	if s.cq != nil {
		err = errors.Join(err, s.cq.Close())
	}
	if err != nil {
		violated("session %#x: %v", s.seed, err)
	}
}

// params draws the connection's settings, and appends the region to hello.
func (s *session) params(hello []byte) cm.Params {
	privateData, err := s.region.Remote().AppendBinary(hello)
	if err != nil {
		violated("encoding a region: %v", err)
	}
	p := cm.Params{
		QP: s.qp, PrivateData: privateData, DeadPeerTimeout: deadPeer,
		NoCRC: s.random.IntN(3) == 0, Markers: s.random.IntN(4) == 0,
	}
	switch {
	case s.side == passive:
	case s.random.IntN(8) == 0:
		p.MaxRevision = 1
	default:
		p.Nop = oneOf(s.random, 0, cm.NopWrite, cm.NopRead, cm.NopSend, cm.NopNone)
		p.IRD, p.ORD = s.random.IntN(4), s.random.IntN(4)
	}
	return p
}

// requests returns a round's work requests. The Read's bytes go to sink.
func (s *session) requests(round int, remote transport.Remote, sink []byte) []transport.SendWR {
	id, data := uint64(round), s.written(s.side, round)
	send := transport.SendWR{ID: id, Op: transport.Send, Buf: s.message(s.side, round)}
	if remote.Length == 0 {
		return []transport.SendWR{send}
	}
	slot := remote.Slice(8+round%window*largest, len(data))
	return []transport.SendWR{
		{ID: id, Op: transport.Write, Buf: data, Remote: slot},
		{ID: id, Op: transport.Read, Buf: sink[:len(data)], Remote: slot},
		{ID: id, Op: transport.FetchAdd, Remote: remote.Slice(0, 8), Atomic: transport.Atomic{Value: 1}},
		send,
	}
}

// verify checks what a request that has succeeded brought back.
func (s *session) verify(wr transport.SendWR, c transport.Completion) {
	round := int(wr.ID)
	switch wr.Op {
	case transport.Read:
		s.check("the Read", round, wr.Buf, s.written(s.side, round))
	case transport.FetchAdd:
		s.checkCounter(round, c.Original)
	}
}

func (s *session) close(conn *cm.Conn) error {
	defer watchdog("Close", s.closeTimeout())()
	return conn.Close()
}

// call runs the session with blocking calls, each under a deadline.
func (s *session) call(conn *cm.Conn, remote transport.Remote) error {
	received := make(chan error, 1)
	go func() { received <- s.abortOn(s.receiveAll(conn)) }()
	sent := s.abortOn(s.sendAll(remote))
	return cmp.Or(sent, <-received, s.close(conn))
}

func (s *session) abortOn(err error) error {
	if excusable(err) != nil {
		s.qp.Abort(errAborted)
	}
	return err
}

func (s *session) sendAll(remote transport.Remote) error {
	sink := make([]byte, largest)
	for round := range s.rounds {
		if time.Sleep(s.think); round == s.abortAt[s.side] {
			return errAborted
		}
		for _, wr := range s.requests(round, remote, sink) {
			var c transport.Completion
			if err := timed("Do", s.deadline, func(ctx context.Context) (err error) {
				c, err = s.qp.Do(ctx, wr)
				return err
			}); err != nil {
				return err
			}
			s.verify(wr, c)
		}
	}
	return nil
}

// receiveAll tries again when a receive runs out of time, which must lose
// nothing, until the connection has been silent for too long.
func (s *session) receiveAll(conn *cm.Conn) error {
	buf := make([]byte, largest)
	for round := range s.rounds {
		var n int
		for silence := time.Now(); ; {
			err := timed("Recv", s.deadline, func(ctx context.Context) (err error) {
				n, err = conn.Recv(ctx, buf)
				return err
			})
			if err == nil {
				break
			}
			if !errors.Is(err, context.DeadlineExceeded) || conn.Err() != nil {
				return err
			}
			if time.Since(silence) > patience {
				violated("session %#x has neither progress nor an end", s.seed)
			}
			time.Sleep(time.Millisecond)
		}
		s.check("the message", round, buf[:n], s.message(1-s.side, round))
	}
	return nil
}

// A ledger holds the work requests that are posted and have not completed.
type ledger struct {
	*session
	sends          []transport.SendWR
	recvs          []transport.RecvWR
	sent, received int   // rounds
	failure        error // of the first request that failed
	failed         map[transport.Op]bool
	ends           int
}

// post runs the session with posted work, and accounts for every request.
func (s *session) post(conn *cm.Conn, remote transport.Remote) error {
	l := ledger{session: s, failed: map[transport.Op]bool{}}
	sinks, buffers := make([]byte, window*largest), make([]byte, window*largest)
	for posted, expected := 0, 0; l.ends == 0 && l.failure == nil && min(l.sent, l.received) < s.rounds; l.await() {
		for ; expected < min(s.rounds, l.received+window); expected++ {
			l.postRecv(transport.RecvWR{ID: uint64(expected), Buf: buffers[expected%window*largest:][:largest]})
		}
		for ; posted < min(s.rounds, l.sent+window); posted++ {
			if time.Sleep(s.think); posted == s.abortAt[s.side] {
				s.qp.Abort(errAborted)
			}
			l.postSend(s.requests(posted, remote, sinks[posted%window*largest:])...)
		}
	}
	whole, closed := min(l.sent, l.received) == s.rounds, s.close(conn)

	// What is posted after the end completes too, and then nothing more does.
	for l.ends == 0 {
		l.await()
	}
	l.postSend(transport.SendWR{ID: uint64(s.rounds), Op: transport.Send})
	l.postRecv(transport.RecvWR{ID: uint64(s.rounds)})
	for len(l.sends)+len(l.recvs) > 0 {
		l.await()
	}
	if extra := make([]transport.Completion, 1); l.ends != 1 || s.cq.Poll(extra) > 0 || conn.Err() == nil {
		violated("session %#x: %d End completions, then %+v; the connection says %v", s.seed, l.ends, extra, conn.Err())
	}
	if !whole {
		return conn.Err()
	}
	return closed
}

func (l *ledger) postSend(wrs ...transport.SendWR) {
	if err := l.qp.PostSend(wrs...); err != nil {
		violated("session %#x: PostSend: %v", l.seed, err)
	}
	l.sends = append(l.sends, wrs...)
}

func (l *ledger) postRecv(wr transport.RecvWR) {
	if err := l.qp.PostRecv(wr); err != nil {
		violated("session %#x: PostRecv: %v", l.seed, err)
	}
	l.recvs = append(l.recvs, wr)
}

// await books one completion, which must be for the oldest request of its queue.
func (l *ledger) await() {
	var one [1]transport.Completion
	if err := timed("Wait", patience, func(ctx context.Context) error {
		_, err := l.cq.Wait(ctx, one[:])
		return err
	}); err != nil {
		violated("session %#x has neither progress nor an end, with %d requests and %d receives posted: %v", l.seed, len(l.sends), len(l.recvs), err)
	}
	count(countCompleted, 1)
	c, queue := one[0], transport.Send
	switch {
	case c.Op == transport.End:
		l.ends++
		return
	case c.Op == transport.Recv && len(l.recvs) > 0 && c.ID == l.recvs[0].ID:
		if c.Err == nil {
			l.check("the message", l.received, l.recvs[0].Buf[:c.Len], l.message(1-l.side, l.received))
			l.received++
		}
		l.recvs, queue = l.recvs[1:], transport.Recv
	case len(l.sends) > 0 && c.Op == l.sends[0].Op && c.ID == l.sends[0].ID:
		if c.Err == nil {
			if l.verify(l.sends[0], c); c.Op == transport.Send {
				l.sent++
			}
		}
		l.sends = l.sends[1:]
	default:
		violated("session %#x: completion %+v is not for the oldest request of its queue", l.seed, c)
	}
	if c.Err == nil && (l.failed[queue] || l.ends > 0) {
		violated("session %#x: completion %+v succeeded after a failure or the end", l.seed, c)
	}
	l.failure, l.failed[queue] = cmp.Or(l.failure, c.Err), c.Err != nil
}
