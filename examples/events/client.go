package main

import (
	"context"
	"fmt"
	"net/netip"
	"time"

	"github.com/warpcm/warpcm/cm/rdmacm"
	"github.com/warpcm/warpcm/transport"
)

const resolveTimeout = 2 * time.Second

func client(ctx context.Context, id *rdmacm.ID, dst netip.AddrPort, messages []string) error {
	err := id.ResolveAddr(netip.AddrPort{}, dst, resolveTimeout)
	for err == nil {
		var ev rdmacm.Event
		if ev, err = id.Channel().GetEvent(ctx); err != nil {
			break
		}
		fmt.Println(ev.Type)
		switch ev.Type {
		case rdmacm.EventAddrResolved:
			err = id.ResolveRoute(resolveTimeout)
		case rdmacm.EventRouteResolved:
			if err = id.CreateQP(nil, transport.QPConfig{}); err == nil {
				err = id.Connect(&rdmacm.ConnParam{PrivateData: []byte(greeting)})
			}
		case rdmacm.EventEstablished:
			if err = talk(ctx, id, messages); err == nil {
				err = id.Disconnect()
			}
		case rdmacm.EventDisconnected:
			return ev.Err
		default:
			err = ev.Err
		}
	}
	return err
}

func talk(ctx context.Context, id *rdmacm.ID, messages []string) error {
	buf := make([]byte, maxMessage)
	for _, msg := range messages {
		if len(msg) > maxMessage {
			return fmt.Errorf("a message has %d bytes, and the limit is %d", len(msg), maxMessage)
		}
		if err := id.QP().PostRecv(transport.RecvWR{Buf: buf}); err != nil {
			return err
		}
		if err := id.QP().PostSend(transport.SendWR{Op: transport.Send, Buf: []byte(msg)}); err != nil {
			return err
		}
		if _, err := completion(ctx, id.SendCQ()); err != nil {
			return err
		}
		c, err := completion(ctx, id.RecvCQ())
		if err != nil {
			return err
		}
		fmt.Printf("echo: %q\n", buf[:c.Len])
	}
	return nil
}

// completion is rdma_get_send_comp and rdma_get_recv_comp.
func completion(ctx context.Context, cq *transport.CQ) (transport.Completion, error) {
	var done [1]transport.Completion
	if _, err := cq.Wait(ctx, done[:]); err != nil {
		return done[0], err
	}
	return done[0], done[0].Err
}
