package rdmacm_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"
	"time"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/rdmacm"
	"github.com/warpcm/warpcm/transport"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// A listener and a caller share one event channel and one loop.
func Example() {
	m, err := cm.Open(cm.Config{})
	check(err)
	defer m.Close()
	ch := rdmacm.CreateEventChannel()
	defer ch.Destroy()

	listener, err := rdmacm.CreateID(m, ch, nil)
	check(err)
	defer listener.Destroy()
	check(listener.BindAddr(netip.MustParseAddrPort("127.0.0.1:0")))
	check(listener.Listen(0))

	caller, err := rdmacm.CreateID(m, ch, nil)
	check(err)
	check(caller.ResolveAddr(netip.AddrPort{}, listener.LocalAddr(), 2*time.Second))

	for ended := 0; ended < 2; {
		ev := <-ch.Events()
		check(ev.Err)
		switch id := ev.ID; ev.Type {
		case rdmacm.EventAddrResolved:
			check(id.ResolveRoute(2 * time.Second))
		case rdmacm.EventRouteResolved:
			check(id.CreateQP(nil, transport.QPConfig{}))
			check(id.Connect(&rdmacm.ConnParam{PrivateData: []byte("hello")}))
		case rdmacm.EventConnectRequest:
			fmt.Printf("%v: %s\n", ev.Type, ev.Param.PrivateData)
			check(id.CreateQP(nil, transport.QPConfig{}))
			check(id.Accept(nil))
		case rdmacm.EventEstablished:
			check(id.Disconnect())
		case rdmacm.EventDisconnected:
			id.Destroy()
			ended++
		}
	}
	// Output: RDMA_CM_EVENT_CONNECT_REQUEST: hello
}

// Without a channel, each call waits for its outcome.
func ExampleCreateEP() {
	ctx := context.Background()
	m, err := cm.Open(cm.Config{})
	check(err)
	defer m.Close()

	res, err := rdmacm.GetAddrInfo(ctx, "127.0.0.1", "0", rdmacm.Hints{Passive: true})
	check(err)
	listener, err := rdmacm.CreateEP(m, res[0], nil, &transport.QPConfig{})
	check(err)
	defer listener.Destroy()
	check(listener.Listen(0))
	go func() {
		id, err := listener.GetRequest(ctx)
		check(err)
		defer id.Destroy()
		check(id.QP().PostSend(transport.SendWR{Op: transport.Send, Buf: []byte("welcome")}))
		check(id.Accept(nil))
	}()
	port := fmt.Sprint(listener.LocalAddr().Port())

	res, err = rdmacm.GetAddrInfo(ctx, "127.0.0.1", port, rdmacm.Hints{})
	check(err)
	id, err := rdmacm.CreateEP(m, res[0], nil, &transport.QPConfig{})
	check(err)
	defer id.Destroy()
	buf := make([]byte, 16)
	check(id.QP().PostRecv(transport.RecvWR{Buf: buf}))
	check(id.Connect(nil))
	var wc [1]transport.Completion
	_, err = id.RecvCQ().Wait(ctx, wc[:])
	check(err)
	check(wc[0].Err)
	fmt.Printf("%s\n", buf[:wc[0].Len])
	check(id.Disconnect())
	// Output: welcome
}
