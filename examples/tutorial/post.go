package main

import (
	"context"
	"fmt"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/transport"
)

func postClient(ctx context.Context, m *cm.Manager, addr string) {
	cq := transport.NewCQ(16)
	qp, err := transport.NewPD().NewQP(transport.QPConfig{SendCQ: cq})
	check(err)
	conn, err := m.Dial(ctx, addr, cm.Params{QP: qp})
	check(err)
	defer conn.Close()
	var months transport.Remote
	check(months.UnmarshalBinary(conn.PrivateData()))

	var bufs [3][3]byte
	for i := range bufs {
		check(qp.PostSend(transport.SendWR{
			ID: uint64(i), Op: transport.Read, Buf: bufs[i][:], Remote: months.Slice(6*i, 3),
		}))
	}
	done := make([]transport.Completion, 16)
	for left := len(bufs); left > 0; {
		n, err := cq.Wait(ctx, done)
		check(err)
		for _, c := range done[:n] {
			check(c.Err)
			fmt.Printf("%v %d: %s\n", c.Op, c.ID, bufs[c.ID])
		}
		left -= n
	}
}
