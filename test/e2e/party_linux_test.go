package e2e

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/transport"
)

// A party is one end of a connection, which follows a script and records what
// it is told.
type party struct {
	script
	peer           *party
	manager        *cm.Manager
	conn           *cm.Conn
	sendCQ, recvCQ *transport.CQ
	srq            *transport.SRQ

	begun, gotAll, drained *latch // it has begun script.after Sends; has every message; will get no more

	sent      int // Sends that succeeded
	received  atomic.Int64
	behind    bool  // when it began to end, the peer had yet to take some of its messages
	discarded bool  // it began to end while it was still receiving
	verdict   error // of its first Close or the like
}

// A latch opens once, and stays open.
type latch struct {
	opened chan struct{}
	open   func()
}

func newLatch() *latch {
	c := make(chan struct{})
	return &latch{c, sync.OnceFunc(func() { close(c) })}
}

func (l *latch) isOpen() bool {
	select {
	case <-l.opened:
		return true
	default:
		return false
	}
}

func newParty(s script) *party {
	return &party{script: s, sendCQ: transport.NewCQ(0), begun: newLatch(), gotAll: newLatch(), drained: newLatch()}
}

func (p *party) newQP() (_ *transport.QP, err error) {
	pd := transport.NewPD()
	config := transport.QPConfig{SendCQ: p.sendCQ, EarlyBytes: p.earlyBytes, RecvWait: 20 * time.Second}
	if p.ending != byShutdown {
		config.CloseTimeout = p.limit
	}
	if p.intake != fromCalls {
		p.recvCQ = transport.NewCQ(0)
		config.RecvCQ, config.ReportEnd = p.recvCQ, true
	}
	if p.intake == fromSRQ {
		if p.srq, err = pd.NewSRQ(0); err != nil {
			return nil, err
		}
		config.SRQ = p.srq
	}
	return pd.NewQP(config)
}

// run returns the faults that one end can see alone. The end of the connection
// is none.
func (p *party) run(ctx context.Context) error {
	var g errgroup.Group
	g.Go(func() error {
		defer p.begun.open()
		switch {
		case p.answers:
			return nil
		case p.posts:
			return p.postSends(ctx)
		}
		return p.callSends(ctx)
	})
	g.Go(func() error {
		defer p.gotAll.open()
		defer p.drained.open()
		if len(p.peer.messages) == 0 {
			p.gotAll.open()
		}
		if p.intake == fromCalls {
			return p.callRecvs(ctx)
		}
		return p.postRecvs(ctx)
	})
	p.end(ctx)
	return g.Wait()
}

func (p *party) end(ctx context.Context) {
	if p.ending == byWaiting {
		<-p.drained.opened
	} else {
		<-p.begun.opened
		if p.calm {
			<-p.gotAll.opened
		}
		time.Sleep(p.delay)
	}
	p.discarded, p.behind = !p.drained.isOpen(), p.peer.received.Load() < int64(p.after)
	switch p.ending {
	case byClose, byWaiting:
		p.verdict = p.conn.Close()
	case byShutdown:
		ctx, cancel := context.WithTimeout(ctx, p.limit)
		defer cancel()
		p.verdict = p.conn.QP().Shutdown(ctx)
	case byManager:
		p.verdict = p.manager.Close()
	case byAbort:
		p.verdict = errors.New("aborted")
		p.conn.QP().Abort(nil)
	}
}

// each calls send for one message after another, until it fails.
func (p *party) each(send func(n int, msg []byte) error) error {
	for n, msg := range p.messages {
		if n == p.after {
			p.begun.open()
		}
		if err := send(n, msg); err != nil {
			return err
		}
		time.Sleep(p.sendGap)
	}
	p.begun.open()
	return nil
}

func (p *party) callSends(ctx context.Context) error {
	_ = p.each(func(_ int, msg []byte) error {
		err := p.conn.Send(ctx, msg)
		if err == nil {
			p.sent++
		}
		return err
	})
	return ctx.Err()
}

func (p *party) postSends(ctx context.Context) error {
	if err := p.each(func(n int, msg []byte) error {
		return p.conn.QP().PostSend(transport.SendWR{ID: uint64(n), Buf: msg})
	}); err != nil {
		return err
	}
	for n := range p.messages {
		c, err := nextCompletion(ctx, p.sendCQ)
		switch {
		case err != nil:
			return fmt.Errorf("Send %d never completed: %w", n, err)
		case c.ID != uint64(n):
			return fmt.Errorf("Send %d completed in the place of Send %d", c.ID, n)
		case c.Err == nil:
			if err := p.succeeded(n); err != nil {
				return err
			}
		}
	}
	return nil
}

func (p *party) succeeded(n int) error {
	if p.sent < n {
		return fmt.Errorf("Send %d succeeded after Send %d had failed", n, p.sent)
	}
	p.sent++
	return nil
}

func nextCompletion(ctx context.Context, cq *transport.CQ) (transport.Completion, error) {
	var done [1]transport.Completion
	_, err := cq.Wait(ctx, done[:])
	return done[0], err
}

// take checks that msg is the peer's next message, and answers it if the script says so.
func (p *party) take(ctx context.Context, msg []byte) error {
	n, want := int(p.received.Load()), p.peer.messages
	if n >= len(want) || !bytes.Equal(msg, want[n]) {
		return fmt.Errorf("message %d, of %d bytes, is not the one that was sent", n, len(msg))
	}
	if p.received.Add(1); n+1 == len(want) {
		p.gotAll.open()
	}
	time.Sleep(p.recvGap)
	if p.answers && n < len(p.messages) && p.conn.Send(ctx, p.messages[n]) == nil {
		return p.succeeded(n)
	}
	return nil
}

func (p *party) callRecvs(ctx context.Context) error {
	buf := make([]byte, longestMessage)
	for {
		n, err := p.conn.Recv(ctx, buf)
		if err != nil {
			return ctx.Err()
		}
		if err := p.take(ctx, buf[:n]); err != nil {
			return err
		}
	}
}

func (p *party) postRecvs(ctx context.Context) error {
	post := p.conn.QP().PostRecv
	if p.srq != nil {
		post = p.srq.PostRecv
	}
	wrs := make([]transport.RecvWR, p.depth)
	for i := range wrs {
		wrs[i] = transport.RecvWR{ID: uint64(i), Buf: make([]byte, longestMessage)}
	}
	if err := post(wrs...); err != nil {
		return err
	}
	for {
		c, err := nextCompletion(ctx, p.recvCQ)
		if err != nil || c.Op == transport.End {
			return err
		}
		if c.Err != nil {
			continue
		}
		if err := errors.Join(p.take(ctx, wrs[c.ID].Buf[:c.Len]), post(wrs[c.ID])); err != nil {
			return err
		}
	}
}
