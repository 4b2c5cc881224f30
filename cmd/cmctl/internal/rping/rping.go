// Package rping speaks the protocol of rdma-core's rping.
//
// Every message is 16 bytes. The client's describe a buffer, and the
// server's are zeros that mean "go on". One ping is:
//
//	client                         server
//	Send: the source buffer   →
//	                          ←    Read of all of it
//	                          ←    Send: go on
//	Send: the sink buffer     →
//	                          ←    Write of the text, up to its NUL
//	                          ←    Send: go on
package rping

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/transport"
)

// The sizes of a ping. The smallest holds the text's prefix with any 32-bit
// number, and the NUL.
const (
	MinSize     = len("rdma-ping-2147483647: ") + 1
	DefaultSize = 64
	MaxSize     = 65535
)

// A Client sends pings on one connection.
type Client struct {
	qp           *transport.QP
	source, sink []byte
	regions      [2]*transport.MR // of source and sink
	validate     bool
	sent         int
}

// NewClient registers two buffers of size bytes, from MinSize to MaxSize, with
// qp. With validate, a ping fails unless it comes back unchanged.
func NewClient(qp *transport.QP, size int, validate bool) (*Client, error) {
	c := &Client{qp: qp, source: make([]byte, size), sink: make([]byte, size), validate: validate}
	var err error
	if c.regions[0], err = qp.Register(c.source, transport.RemoteRead); err != nil {
		return nil, err
	}
	if c.regions[1], err = qp.Register(c.sink, transport.RemoteWrite); err != nil {
		return nil, err
	}
	return c, nil
}

// Ping sends the next ping and returns the text that came back.
func (c *Client) Ping(ctx context.Context) ([]byte, error) {
	// The buffers are reached through their regions, since a faulty server
	// could be using them at any time.
	want, got := payload(c.sent, len(c.source)), make([]byte, len(c.sink))
	if _, err := c.regions[0].WriteAt(want, 0); err != nil {
		return nil, err
	}
	if _, err := c.regions[1].WriteAt(got, 0); err != nil {
		return nil, err
	}
	for _, region := range c.regions {
		description, err := region.Remote().MarshalBinary()
		if err == nil {
			err = c.qp.Send(ctx, description)
		}
		if err == nil {
			_, err = receive(ctx, c.qp)
		}
		if err != nil {
			return nil, midPing(err, c.sent)
		}
	}
	if _, err := c.regions[1].ReadAt(got, 0); err != nil {
		return nil, err
	}
	if c.validate && !bytes.Equal(got, want) {
		return nil, cmerr.New(cmerr.Protocol, cmerr.PhaseData, "ping %d came back with different data", c.sent)
	}
	c.sent++
	text, _, _ := bytes.Cut(got, []byte{0})
	return text, nil
}

// payload returns ping number n: a prefix, the characters from 'A' to 'z' in
// a cycle that starts one later for each ping, and a NUL.
func payload(n, size int) []byte {
	const first, cycle = 'A', 'z' - 'A' + 1
	b := fmt.Appendf(make([]byte, 0, size), "rdma-ping-%d: ", n)
	for i := n; len(b) < size; i++ {
		b = append(b, byte(first+i%cycle))
	}
	b[size-1] = 0
	return b[:size]
}

// Serve answers pings until the client disconnects, which between pings is no
// error. It calls each with the text of every ping that it has answered.
func Serve(ctx context.Context, qp *transport.QP, each func(text []byte)) error {
	for n := 0; ; n++ {
		source, err := receive(ctx, qp)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		text, err := answer(ctx, qp, source)
		if err != nil {
			return midPing(err, n)
		}
		each(text)
	}
}

func answer(ctx context.Context, qp *transport.QP, source transport.Remote) ([]byte, error) {
	if source.Length > MaxSize {
		return nil, cmerr.New(cmerr.Protocol, cmerr.PhaseData, "the client offers %d bytes, and rping's limit is %d", source.Length, MaxSize)
	}
	buf, goOn := make([]byte, source.Length), make([]byte, transport.RemoteSize)
	if err := qp.Read(ctx, buf, source); err != nil {
		return nil, err
	}
	if err := qp.Send(ctx, goOn); err != nil {
		return nil, err
	}
	sink, err := receive(ctx, qp)
	if err != nil {
		return nil, err
	}
	text, _, _ := bytes.Cut(buf, []byte{0})
	if err := qp.Write(ctx, buf[:min(len(text)+1, len(buf))], sink); err != nil {
		return nil, err
	}
	return text, qp.Send(ctx, goOn)
}

func receive(ctx context.Context, qp *transport.QP) (transport.Remote, error) {
	var remote transport.Remote
	msg, err := qp.RecvMessage(ctx)
	if err != nil {
		return remote, err
	}
	if len(msg) != transport.RemoteSize {
		return remote, cmerr.New(cmerr.Protocol, cmerr.PhaseData,
			"the peer is not rping: it sent a message of %d bytes, and rping's have %d", len(msg), transport.RemoteSize)
	}
	return remote, remote.UnmarshalBinary(msg)
}

func midPing(err error, n int) error {
	if errors.Is(err, io.EOF) {
		return cmerr.New(cmerr.Closed, cmerr.PhaseData, "the peer disconnected during ping %d", n)
	}
	return cmerr.Wrap(err, cmerr.PhaseData, "ping %d", n)
}
