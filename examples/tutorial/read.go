package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/transport"
)

func readServer(ctx context.Context, l *cm.Listener) {
	pd := transport.NewPD()
	mr, err := pd.Register([]byte("JanFebMarAprMayJun"), transport.RemoteRead)
	check(err)
	defer mr.Close()
	where, err := mr.Remote().MarshalBinary()
	check(err)

	req, err := l.Next(ctx)
	check(err)
	conn, err := req.Accept(ctx, cm.Params{PD: pd, PrivateData: where})
	check(err)
	defer conn.Close()
	<-conn.Done() // there is nothing else to do
}

func readClient(ctx context.Context, m *cm.Manager, addr string) {
	conn, months := connect(ctx, m, addr)
	defer conn.Close()
	buf := make([]byte, 3)
	check(conn.Read(ctx, buf, months.Slice(9, 3)))
	fmt.Printf("%s\n", buf)
}

func deniedClient(ctx context.Context, m *cm.Manager, addr string) {
	conn, months := connect(ctx, m, addr)
	defer conn.Close()
	check(conn.Write(ctx, []byte("Dec"), months)) // it has only been sent
	<-conn.Done()
	if e, ok := errors.AsType[*cmerr.Error](conn.Err()); ok {
		fmt.Println(e.Code, e.Terminate)
	}
}
