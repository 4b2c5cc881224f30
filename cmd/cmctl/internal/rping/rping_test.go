package rping

import (
	"errors"
	"net"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/transport"
)

func must[T any](v T, err error) T {
	if err != nil {
		panic(err)
	}
	return v
}

func connected(t *testing.T) (client, server *transport.QP) {
	l := must(net.Listen("tcp", "127.0.0.1:0"))
	defer l.Close()
	start := func(conn net.Conn, passive bool) *transport.QP {
		qp := must(transport.NewPD().NewQP(transport.QPConfig{}))
		if err := qp.Start(conn, transport.Handover{Passive: passive, CRC: true, IRD: 1, ORD: 1}); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { qp.Abort(net.ErrClosed) })
		return qp
	}
	return start(must(net.Dial("tcp", l.Addr().String())), false), start(must(l.Accept()), true)
}

// The texts are what rdma-core's rping -v prints.
func TestPayloadIsRdmaCores(t *testing.T) {
	for n, want := range map[int]string{
		0: "rdma-ping-0: ABCDEFGHIJKLMNOPQRSTUVWXYZ[\\]^_`abcdefghijklmnopqr\x00",
		1: "rdma-ping-1: BCDEFGHIJKLMNOPQRSTUVWXYZ[\\]^_`abcdefghijklmnopqrs\x00",
	} {
		if got := string(payload(n, DefaultSize)); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}

func TestPingsOfEverySize(t *testing.T) {
	for _, size := range []int{MinSize, DefaultSize, MaxSize} {
		client, server := connected(t)
		served, answered := make(chan error), 0
		go func() { served <- Serve(t.Context(), server, func([]byte) { answered++ }) }()
		c := must(NewClient(client, size, true))
		for range 60 {
			if text, err := c.Ping(t.Context()); err != nil || len(text) != size-1 {
				t.Fatalf("size %d: %d bytes came back, %v", size, len(text), err)
			}
		}
		if err := errors.Join(client.Close(), <-served); err != nil || answered != 60 {
			t.Errorf("size %d: %d answered, %v", size, answered, err)
		}
	}
}

func TestFaultyServer(t *testing.T) {
	for want, replies := range map[string][]int{
		"different data":             {16, 16}, // without having written anything
		"disconnected during ping 0": {16},
		"not rping":                  {5},
	} {
		client, server := connected(t)
		go func() {
			for _, size := range replies {
				_, _ = server.RecvMessage(t.Context())
				_ = server.Send(t.Context(), make([]byte, size))
			}
			_ = server.Close()
		}()
		if _, err := must(NewClient(client, DefaultSize, true)).Ping(t.Context()); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestServerRefusesAHugeBuffer(t *testing.T) {
	client, server := connected(t)
	if err := client.Send(t.Context(), must(transport.Remote{STag: 1, Length: 1 << 31}.MarshalBinary())); err != nil {
		t.Fatal(err)
	}
	if err := Serve(t.Context(), server, nil); !errors.Is(err, cmerr.Protocol) {
		t.Errorf("got %v, want a protocol error", err)
	}
}
