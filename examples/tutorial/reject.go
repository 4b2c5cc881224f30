package main

import (
	"context"
	"errors"
	"fmt"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
)

func rejectServer(ctx context.Context, l *cm.Listener) {
	req, err := l.Next(ctx)
	check(err)
	if string(req.PrivateData()) != "v2" {
		check(req.Reject([]byte("this server speaks v2")))
		return
	}
	conn, err := req.Accept(ctx, cm.Params{})
	check(err)
	conn.Close()
}

func rejectClient(ctx context.Context, m *cm.Manager, addr string) {
	conn, err := m.Dial(ctx, addr, cm.Params{PrivateData: []byte("v1")})
	if e, ok := errors.AsType[*cmerr.Error](err); ok && e.Code == cmerr.Rejected {
		fmt.Printf("%s in the %s: %q\n", e.Code, e.Phase, e.Reject.PrivateData)
		return
	}
	check(err)
	conn.Close()
}
