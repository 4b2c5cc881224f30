package main

import (
	"context"
	"fmt"
	"log"
	"sync"
	"time"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/transport"
)

const (
	maxMessage = 1024
	sendDepth  = 64  // messages on their way to one rank
	recvDepth  = 256 // receive buffers, however many ranks there are
)

// A mesh is one rank's view of the job. All its connections share one CQ and
// one SRQ, and a rank that it never talks to costs nothing.
type mesh struct {
	m     *cm.Manager
	rank  int
	addrs []string // by rank

	pd      *transport.PD
	cq      *transport.CQ
	srq     *transport.SRQ
	buffers [recvDepth][maxMessage]byte // a receive's ID is its index

	mu    sync.Mutex // guards peers
	peers map[int]*peer
}

// A peer is another rank. Its QP exists, and takes sends, before it is
// connected.
type peer struct {
	rank    int
	qp      *transport.QP
	dialled bool             // this rank spoke first, as far as it knew
	request chan *cm.Request // the peer's own attempt, for connect to accept
	credits chan struct{}    // one for each send that has not completed
	left    bool             // it said goodbye; only next uses this
}

func newMesh(m *cm.Manager, rank int, addrs []string) (*mesh, error) {
	w := &mesh{m: m, rank: rank, addrs: addrs, pd: transport.NewPD(), cq: transport.NewCQ(recvDepth), peers: map[int]*peer{}}
	var err error
	if w.srq, err = w.pd.NewSRQ(recvDepth); err != nil {
		return nil, err
	}
	for id := range uint64(recvDepth) {
		if err := w.postRecv(id); err != nil {
			return nil, err
		}
	}
	return w, nil
}

func (w *mesh) postRecv(id uint64) error {
	return w.srq.PostRecv(transport.RecvWR{ID: id, Buf: w.buffers[id][:]})
}

// peer returns a rank's entry. The first call makes it and starts to connect.
func (w *mesh) peer(ctx context.Context, rank int, dial bool) (*peer, error) {
	if rank < 0 || rank >= len(w.addrs) || rank == w.rank {
		return nil, fmt.Errorf("rank %d has no peer %d: the job has ranks 0 to %d", w.rank, rank, len(w.addrs)-1)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	if p := w.peers[rank]; p != nil {
		return p, nil
	}
	p := &peer{rank: rank, dialled: dial, request: make(chan *cm.Request, 1), credits: make(chan struct{}, sendDepth)}
	var err error
	p.qp, err = w.pd.NewQP(transport.QPConfig{
		SendCQ: w.cq, RecvCQ: w.cq, SRQ: w.srq, SendDepth: sendDepth,
		Context:   p,           // leads from a completion to its rank
		ReportEnd: true,        // the CQ tells when the rank has gone
		RecvWait:  time.Minute, // an empty SRQ slows senders down, and does not cut them off
	})
	if err != nil {
		return nil, err
	}
	w.peers[rank] = p
	go func() {
		if err := w.connect(ctx, p); err != nil {
			p.qp.Abort(err) // so this too is reported on the CQ
		}
	}()
	return p, nil
}

// send queues a message, and connects if this is the first. It waits only while
// the queue is full, so another goroutine must be calling next.
func (w *mesh) send(ctx context.Context, rank int, text string) error {
	if text == "" || len(text) > maxMessage {
		return fmt.Errorf("a message has 1 to %d bytes, not %d", maxMessage, len(text))
	}
	p, err := w.peer(ctx, rank, true)
	if err != nil {
		return err
	}
	if p.qp.Err() != nil {
		return fmt.Errorf("rank %d has gone", rank)
	}
	select {
	case p.credits <- struct{}{}:
		return p.qp.PostSend(transport.SendWR{Op: transport.Send, Buf: []byte(text)})
	case <-ctx.Done():
		return ctx.Err()
	}
}

// News is a message from a rank or, if text is empty, the end of that rank.
type news struct {
	rank int
	text string
	died error // nil if the rank said goodbye
}

// next waits for news from any rank. Only one goroutine may call it.
func (w *mesh) next(ctx context.Context) (news, error) {
	var done [1]transport.Completion
	for {
		if _, err := w.cq.Wait(ctx, done[:]); err != nil {
			return news{}, err
		}
		c := done[0]
		p := c.QP.Context().(*peer)
		switch c.Op {
		case transport.Send:
			<-p.credits
		case transport.Recv:
			text := string(w.buffers[c.ID][:c.Len])
			// A flushed buffer goes back too, or each death would shrink the SRQ.
			if err := w.postRecv(c.ID); err != nil {
				return news{}, err
			}
			if c.Err == nil && text != "" {
				return news{rank: p.rank, text: text}, nil
			}
			p.left = p.left || c.Err == nil
		case transport.End:
			// The kernel closes a killed process's sockets in order, so c.Err
			// alone cannot tell a crash from an orderly exit.
			if p.left {
				return news{rank: p.rank}, nil
			}
			return news{rank: p.rank, died: c.Err}, nil
		}
	}
}

// leave delivers what is queued, says goodbye with an empty message, and
// closes every connection.
func (w *mesh) leave(ctx context.Context) {
	var wg sync.WaitGroup
	w.mu.Lock()
	for _, p := range w.peers {
		wg.Go(func() {
			_ = p.qp.Send(ctx, nil) // it fails only if the rank has gone already
			if err := p.qp.Close(); err != nil {
				log.Printf("rank %d may lack the last messages: %v", p.rank, err)
			}
		})
	}
	w.mu.Unlock()
	wg.Wait()
}
