package cm_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/transport"
)

func must[T any](v T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return v
}

// The server speaks first, which peer-to-peer mode allows.
func Example() {
	ctx := context.Background()
	m := must(cm.Open(cm.Config{}))
	defer m.Close()

	l := must(m.Listen(ctx, "127.0.0.1:0", cm.ListenConfig{}))
	go func() {
		req := must(l.Next(ctx))
		conn := must(req.Accept(ctx, cm.Params{}))
		defer conn.Close()
		if err := conn.Send(ctx, append([]byte("hello, "), req.PrivateData()...)); err != nil {
			log.Fatal(err)
		}
	}()

	conn := must(m.Dial(ctx, l.Addr().String(), cm.Params{PrivateData: []byte("rank 3")}))
	defer conn.Close()
	fmt.Printf("%s\n", must(conn.RecvMessage(ctx)))
	fmt.Println("nop:", conn.Info().Nop)
	// Output:
	// hello, rank 3
	// nop: write
}

// The server puts a region's description in its reply, and the client reads the
// region while the server's program does nothing.
func ExampleConn_Read() {
	ctx := context.Background()
	m := must(cm.Open(cm.Config{}))
	defer m.Close()

	pd := transport.NewPD()
	mr := must(pd.Register([]byte("shared bytes"), transport.RemoteRead))
	defer mr.Close()
	l := must(m.Listen(ctx, "127.0.0.1:0", cm.ListenConfig{}))
	go func() {
		where := must(mr.Remote().MarshalBinary())
		must(must(l.Next(ctx)).Accept(ctx, cm.Params{PD: pd, PrivateData: where}))
	}()

	conn := must(m.Dial(ctx, l.Addr().String(), cm.Params{}))
	defer conn.Close()
	var remote transport.Remote
	if err := remote.UnmarshalBinary(conn.PrivateData()); err != nil {
		log.Fatal(err)
	}
	buf := make([]byte, remote.Length)
	if err := conn.Read(ctx, buf, remote); err != nil {
		log.Fatal(err)
	}
	fmt.Printf("%s\n", buf)
	// Output: shared bytes
}

func ExampleRequest_Reject() {
	ctx := context.Background()
	m := must(cm.Open(cm.Config{}))
	defer m.Close()

	l := must(m.Listen(ctx, "127.0.0.1:0", cm.ListenConfig{}))
	go func() {
		if err := must(l.Next(ctx)).Reject([]byte("try later")); err != nil {
			log.Fatal(err)
		}
	}()

	_, err := m.Dial(ctx, l.Addr().String(), cm.Params{})
	if e, ok := errors.AsType[*cmerr.Error](err); ok && e.Code == cmerr.Rejected {
		fmt.Printf("rejected: %s\n", e.Reject.PrivateData)
	}
	// Output: rejected: try later
}

// The client sends a message, and the server never asks for it.
func ExampleConn_Inspect() {
	ctx := context.Background()
	m := must(cm.Open(cm.Config{}))
	defer m.Close()

	l := must(m.Listen(ctx, "127.0.0.1:0", cm.ListenConfig{}))
	go func() {
		if err := must(m.Dial(ctx, l.Addr().String(), cm.Params{})).Send(ctx, []byte("hello")); err != nil {
			log.Fatal(err)
		}
	}()
	conn := must(must(l.Next(ctx)).Accept(ctx, cm.Params{}))
	for conn.QP().Stats().Received.Sends == 0 {
		time.Sleep(time.Millisecond)
	}

	s := conn.Inspect()
	fmt.Println(s.Received.Sends, "received,", s.Queues.HeldMessages, "held")
	for _, w := range s.Waits {
		fmt.Println("waiting for", w.Explain())
	}
	// Output:
	// 1 received, 1 held
	// waiting for a receive that nobody posted: a message has arrived, and the program on this side has not asked for it
}
