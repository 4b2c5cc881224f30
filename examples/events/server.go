package main

import (
	"context"
	"fmt"
	"log"
	"net/netip"

	"github.com/warpcm/warpcm/cm/rdmacm"
	"github.com/warpcm/warpcm/transport"
)

func server(ctx context.Context, listener *rdmacm.ID, addr netip.AddrPort) error {
	if err := listener.BindAddr(addr); err != nil {
		return err
	}
	if err := listener.Listen(0); err != nil {
		return err
	}
	fmt.Println("listening on", listener.LocalAddr())

	cq := transport.NewCQ(64)
	done := make([]transport.Completion, 16)
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-cq.Notify(false):
			for _, c := range done[:cq.Poll(done)] {
				if err := echo(c); err != nil {
					c.QP.Abort(err)
				}
			}
		case ev := <-listener.Channel().Events():
			if ev.ID == listener && ev.Err != nil {
				return ev.Err
			}
			handle(ev, cq)
		}
	}
}

func handle(ev rdmacm.Event, cq *transport.CQ) {
	fmt.Println(ev.Type, ev.ID.PeerAddr())
	switch ev.Type {
	case rdmacm.EventConnectRequest:
		if err := accept(ev, cq); err != nil {
			log.Print(err)
			ev.ID.Destroy()
		}
	case rdmacm.EventDisconnected, rdmacm.EventDeviceRemoval,
		rdmacm.EventRejected, rdmacm.EventUnreachable, rdmacm.EventConnectError:
		if ev.Err != nil {
			log.Print(ev.Err)
		}
		ev.ID.Destroy()
	}
}

func accept(ev rdmacm.Event, cq *transport.CQ) error {
	id := ev.ID
	if string(ev.Param.PrivateData) != greeting {
		if err := id.Reject([]byte("this server speaks " + greeting)); err != nil {
			return err
		}
		return fmt.Errorf("rejected %v, which sent %q", id.PeerAddr(), ev.Param.PrivateData)
	}
	buf := make([]byte, maxMessage)
	if err := id.CreateQP(nil, transport.QPConfig{SendCQ: cq, RecvCQ: cq, Context: buf}); err != nil {
		return err
	}
	if err := id.QP().PostRecv(transport.RecvWR{Buf: buf}); err != nil {
		return err
	}
	return id.Accept(nil)
}

// echo sends a message back. Inline frees the buffer for the next one at once.
func echo(c transport.Completion) error {
	if c.Err != nil || c.Op != transport.Recv {
		return nil // a failure is also an event, and is reported there
	}
	buf := c.QP.Context().([]byte)
	if err := c.QP.PostSend(transport.SendWR{Op: transport.Send, Flags: transport.Inline, Buf: buf[:c.Len]}); err != nil {
		return err
	}
	return c.QP.PostRecv(transport.RecvWR{Buf: buf})
}
