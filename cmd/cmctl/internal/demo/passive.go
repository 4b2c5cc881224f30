package demo

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"io"
	"net"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/transport"
)

// peer is the program on host b. It offers a region of two halves, speaks
// first, and then only answers questions about the region's contents: the
// Write and the Read need nothing from it.
func (cfg *Config) peer(ctx context.Context, ip string, tell func(news)) error {
	m, err := cfg.open(ctx, "b")
	if err != nil {
		return err
	}
	defer m.Close()

	memory := make([]byte, 2*transferSize)
	_, _ = rand.Read(memory[transferSize:]) // never fails
	pd := transport.NewPD()
	region, err := pd.Register(memory, transport.RemoteRead|transport.RemoteWrite)
	if err != nil {
		return err
	}
	description, err := region.Remote().MarshalBinary()
	if err != nil {
		return err
	}
	l, err := m.Listen(ctx, net.JoinHostPort(ip, "0"), cm.ListenConfig{})
	if err != nil {
		return err
	}
	tell(news{Addr: l.Addr().String()})
	req, err := l.Next(ctx)
	if err != nil {
		return err
	}
	conn, err := req.Accept(ctx, cm.Params{PD: pd, PrivateData: description})
	if err != nil {
		return err
	}
	if err := conn.Send(ctx, []byte("hello from b")); err != nil {
		return err
	}
	return answerDigests(ctx, conn, region)
}

func answerDigests(ctx context.Context, conn *cm.Conn, region *transport.MR) error {
	half, data := make([]byte, 1), make([]byte, transferSize)
	for {
		if _, err := conn.Recv(ctx, half); errors.Is(err, io.EOF) {
			return conn.Close()
		} else if err != nil {
			return err
		}
		if _, err := region.ReadAt(data, int64(half[0])*transferSize); err != nil {
			return err
		}
		digest := sha256.Sum256(data)
		if err := conn.Send(ctx, digest[:]); err != nil {
			return err
		}
	}
}
