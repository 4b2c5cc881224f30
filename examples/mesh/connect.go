package main

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
)

// When two ranks dial each other at once, the lower rank's connection wins. It
// rejects the other with this private data. A failed Dial leaves its QP as it
// was, so the higher rank accepts on the same QP, with its sends still queued.
const crossed = "crossed"

const (
	connectTimeout = 30 * time.Second      // how much later than this one a rank may start
	redialDelay    = 50 * time.Millisecond // between attempts until then
)

// connect connects p's QP, by dialling or by accepting.
func (w *mesh) connect(ctx context.Context, p *peer) error {
	ctx, cancel := context.WithTimeout(ctx, connectTimeout)
	defer cancel()
	// Without the nop, the side that accepted could not speak first.
	params := cm.Params{QP: p.qp, RequireNop: true, PrivateData: []byte(strconv.Itoa(w.rank))}
	if p.dialled {
		err := w.dial(ctx, w.addrs[p.rank], params)
		if e, ok := errors.AsType[*cmerr.Error](err); !ok || e.Reject == nil || string(e.Reject.PrivateData) != crossed {
			return err
		}
	}
	select {
	case req := <-p.request:
		_, err := req.Accept(ctx, params)
		return err
	case <-ctx.Done():
		return fmt.Errorf("its own connection never arrived: %w", ctx.Err())
	}
}

func (w *mesh) dial(ctx context.Context, addr string, params cm.Params) error {
	for {
		_, err := w.m.Dial(ctx, addr, params)
		if !errors.Is(err, cmerr.Refused) {
			return err
		}
		select {
		case <-time.After(redialDelay):
		case <-ctx.Done():
			return err
		}
	}
}

// serve answers other ranks' requests until ctx ends or the listener fails.
func (w *mesh) serve(ctx context.Context, l *cm.Listener) error {
	for {
		req, err := l.Next(ctx)
		if err != nil {
			return err
		}
		if why := w.admit(ctx, req); why != "" {
			_ = req.Reject([]byte(why)) // it fails only if the caller has gone
		}
	}
}

// admit passes a request on to connect, or returns the reason to reject it.
func (w *mesh) admit(ctx context.Context, req *cm.Request) (why string) {
	rank, err := strconv.Atoi(string(req.PrivateData()))
	if err != nil {
		return "the private data must be your rank"
	}
	p, err := w.peer(ctx, rank, false)
	switch {
	case err != nil:
		return err.Error()
	case p.qp.Err() != nil:
		return "your rank has been given up"
	case p.dialled && w.rank < rank:
		return crossed
	}
	select {
	case p.request <- req:
		return ""
	default:
		return "your rank is taken"
	}
}
