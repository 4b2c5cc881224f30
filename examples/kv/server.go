package main

import (
	"context"
	"errors"
	"log"

	"golang.org/x/sync/errgroup"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/transport"
)

// A server owns a table that every client may read. It has no code for GETs:
// the engine answers their Reads.
type server struct {
	table []byte
	pd    *transport.PD
	mr    *transport.MR
	cq    *transport.CQ // takes the completions of all clients
}

// serve runs until ctx ends or the listener fails.
func serve(ctx context.Context, l *cm.Listener) error {
	s := &server{table: make([]byte, slots*slotSize), pd: transport.NewPD(), cq: transport.NewCQ(64)}
	var err error
	if s.mr, err = s.pd.Register(s.table, transport.RemoteRead); err != nil {
		return err
	}
	defer s.mr.Close()

	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return s.complete(ctx) })
	g.Go(func() error {
		for {
			req, err := l.Next(ctx)
			if err != nil {
				return err
			}
			g.Go(func() error {
				if err := s.accept(ctx, req); err != nil {
					log.Print(err)
				}
				return nil
			})
		}
	})
	return g.Wait()
}

// accept connects a client, and tells it in the reply where the table is.
func (s *server) accept(ctx context.Context, req *cm.Request) error {
	// A client has one PUT under way at a time, so one buffer is enough. The
	// QP's context leads from a completion back to it.
	buf := make([]byte, slotSize)
	qp, err := s.pd.NewQP(transport.QPConfig{SendCQ: s.cq, RecvCQ: s.cq, Context: buf, ReportEnd: true})
	if err != nil {
		return err
	}
	if err := qp.PostRecv(transport.RecvWR{Buf: buf}); err != nil {
		return err
	}
	table, err := s.mr.Remote().MarshalBinary()
	if err != nil {
		return err
	}
	_, err = req.Accept(ctx, cm.Params{QP: qp, PrivateData: table})
	return err
}

// complete is the one goroutine that serves all clients' PUTs.
func (s *server) complete(ctx context.Context) error {
	done := make([]transport.Completion, 32)
	for {
		n, err := s.cq.Wait(ctx, done)
		if err != nil {
			return err
		}
		for _, c := range done[:n] {
			switch {
			case c.Op == transport.End:
				c.QP.Close()
			case c.Op == transport.Recv && c.Err == nil:
				if err := s.answer(c.QP, c.Len); err != nil {
					c.QP.Abort(err)
				}
			}
		}
	}
}

// answer carries out a PUT. The reply is empty, or says what went wrong.
func (s *server) answer(qp *transport.QP, n int) error {
	buf := qp.Context().([]byte)
	var reply []byte
	if err := s.put(buf[:n]); err != nil {
		reply = []byte(err.Error())
	}
	if err := qp.PostRecv(transport.RecvWR{Buf: buf}); err != nil {
		return err
	}
	return qp.PostSend(transport.SendWR{Op: transport.Send, Buf: reply})
}

func (s *server) put(slot []byte) error {
	key, _, err := decodeSlot(slot)
	if err != nil || key == "" {
		return errors.New("the request is malformed")
	}
	for probe := range maxProbes {
		// Only this goroutine changes the table, so it may read it directly.
		// Writing races with the clients' Reads, and so goes through the region.
		off := slotOffset(key, probe)
		if held, _, _ := decodeSlot(s.table[off : off+slotSize]); held == "" || held == key {
			_, err := s.mr.WriteAt(slot, int64(off))
			return err
		}
	}
	return errors.New("the table is full")
}
