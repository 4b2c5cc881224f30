package main

import (
	"context"
	"fmt"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/transport"
)

func writeServer(ctx context.Context, l *cm.Listener) {
	board := []byte("................")
	pd := transport.NewPD()
	mr, err := pd.Register(board, transport.RemoteWrite)
	check(err)
	defer mr.Close()
	where, err := mr.Remote().MarshalBinary()
	check(err)

	req, err := l.Next(ctx)
	check(err)
	conn, err := req.Accept(ctx, cm.Params{PD: pd, PrivateData: where})
	check(err)
	defer conn.Close()

	_, err = conn.RecvMessage(ctx) // the client's Writes were placed before this
	check(err)
	fmt.Printf("%s\n", board)
}

func writeClient(ctx context.Context, m *cm.Manager, addr string) {
	conn, board := connect(ctx, m, addr)
	defer conn.Close()
	check(conn.Write(ctx, []byte("RDMA"), board.Slice(2, 4)))
	check(conn.Write(ctx, []byte("Write"), board.Slice(9, 5)))
	check(conn.Send(ctx, []byte("done")))
}

// connect returns a connection, and the region that the server's reply names.
func connect(ctx context.Context, m *cm.Manager, addr string) (*cm.Conn, transport.Remote) {
	conn, err := m.Dial(ctx, addr, cm.Params{})
	check(err)
	var remote transport.Remote
	check(remote.UnmarshalBinary(conn.PrivateData()))
	return conn, remote
}
