package transport_test

import (
	"context"
	"fmt"
	"log"
	"net"

	"github.com/warpcm/warpcm/transport"
)

// join stands in for package cm, which is what connects a QP in a real program.
func join(a, b *transport.QP) {
	near, far := net.Pipe()
	check(a.Start(near, transport.Handover{CRC: true, IRD: 128, ORD: 128}))
	check(b.Start(far, transport.Handover{CRC: true, IRD: 128, ORD: 128, Passive: true}))
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// The server says where its memory is, and then does nothing while the client reads it.
func Example() {
	ctx := context.Background()
	client, err := transport.NewPD().NewQP(transport.QPConfig{})
	check(err)
	server, err := transport.NewPD().NewQP(transport.QPConfig{})
	check(err)
	join(client, server)
	defer client.Close()

	region, err := server.Register([]byte("hello, world"), transport.RemoteRead)
	check(err)
	advert, err := region.Remote().MarshalBinary()
	check(err)
	check(server.Send(ctx, advert))

	message, err := client.RecvMessage(ctx)
	check(err)
	var remote transport.Remote
	check(remote.UnmarshalBinary(message))
	word := make([]byte, 5)
	check(client.Read(ctx, word, remote.Slice(7, 5)))
	fmt.Printf("%s\n", word)
	// Output: world
}

// A chain posts a Write and the Send that announces it with one system call.
func ExampleQP_PostSend() {
	cq := transport.NewCQ(16)
	writer, err := transport.NewPD().NewQP(transport.QPConfig{SendCQ: cq})
	check(err)
	target, err := transport.NewPD().NewQP(transport.QPConfig{RecvCQ: cq})
	check(err)
	memory, notice := make([]byte, 4), make([]byte, 16)
	region, err := target.PD().Register(memory, transport.RemoteWrite)
	check(err)
	check(target.PostRecv(transport.RecvWR{ID: 1, Buf: notice}))
	join(writer, target)
	defer writer.Close()

	check(writer.PostSend(
		transport.SendWR{Op: transport.Write, Buf: []byte("data"), Remote: region.Remote(), Flags: transport.Unsignaled},
		transport.SendWR{Op: transport.Send, Buf: []byte("written"), Flags: transport.Unsignaled},
	))

	completions := make([]transport.Completion, 16)
	n, err := cq.Wait(context.Background(), completions)
	check(err)
	for _, c := range completions[:n] {
		check(c.Err)
		fmt.Printf("%v %d: %s, so memory holds %q\n", c.Op, c.ID, notice[:c.Len], memory)
	}
	// Output: Recv 1: written, so memory holds "data"
}
