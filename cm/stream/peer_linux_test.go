package stream_test

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/stream"
	"github.com/warpcm/warpcm/transport"
)

const (
	creditMessage = 4 << 29
	peerCredits   = 16
	peerBuffer    = 1000
	linuxFlags    = 2
)

// A peer is an rsockets client that does only what a test tells it to.
type peer struct {
	*rig
	conn          *cm.Conn
	memory        []byte           // its table, and then its one receive buffer
	table, buffer transport.Remote // the stream's
}

func helloOf(flags byte, table, buffer transport.Remote) []byte {
	b, _ := table.AppendBinary([]byte{1, flags, 0, peerCredits, 0, 0, 0, 0})
	b, _ = buffer.AppendBinary(b)
	return b
}

func (r *rig) scriptedPair(flags byte) (*peer, *stream.Conn) {
	p, pd, l := &peer{rig: r, memory: make([]byte, 32+peerBuffer)}, transport.NewPD(), r.listen(stream.Config{})
	defer l.Close()
	mr, err := pd.Register(p.memory, transport.RemoteWrite)
	r.ok(err)
	hello := helloOf(flags, mr.Remote().Slice(0, 2), mr.Remote().Slice(32, peerBuffer))
	p.conn, err = r.m.Dial(r.ctx, l.Addr().String(), cm.Params{PD: pd, PrivateData: hello})
	r.ok(err)
	reply := p.conn.PrivateData()
	if len(reply) != 40 || !bytes.Equal(reply[:8], []byte{1, 0, 4, 0, 0, 0, 0, 0}) {
		r.Fatalf("the reply has the private data %x", reply)
	}
	r.ok(errors.Join(p.table.UnmarshalBinary(reply[8:24]), p.buffer.UnmarshalBinary(reply[24:])))
	p.table.Length *= 16
	return p, r.accept(l)
}

// These two ignore errors, because the stream may have reset the connection.

func (p *peer) send(message uint32) {
	_ = p.conn.Send(p.ctx, binary.NativeEndian.AppendUint32(nil, message))
}

func (p *peer) announce(entry int, address uint64, key, length uint32) {
	order := binary.NativeEndian
	_ = p.conn.Write(p.ctx, order.AppendUint32(order.AppendUint32(order.AppendUint64(nil, address), key), length), p.table.Slice(16*entry, 16))
	p.send(creditMessage | peerCredits)
}

// next returns the stream's next message, or false if none comes in that time.
func (p *peer) next(within time.Duration) (uint32, bool) {
	ctx, cancel := context.WithTimeout(p.ctx, within)
	defer cancel()
	var message [4]byte
	_, err := p.conn.Recv(ctx, message[:])
	return binary.NativeEndian.Uint32(message[:]), err == nil
}

func TestPeerThatBreaksTheProtocol(t *testing.T) {
	for _, c := range []struct {
		code cmerr.Code
		text string
		act  func(p *peer)
	}{
		{cmerr.Protocol, "for 16385 bytes, and its receive buffer had room for 16384", func(p *peer) { p.send(uint32(p.buffer.Length) + 1) }},
		{cmerr.Protocol, "for 0 bytes", func(p *peer) { p.send(0) }},
		{cmerr.Protocol, "credit limit from 16 to 17", func(p *peer) { p.send(creditMessage | 17) }},
		{cmerr.Protocol, "credit limit from 16 to 15", func(p *peer) { p.send(creditMessage | 15) }},
		{cmerr.Protocol, "unknown message 0x20000001", func(p *peer) { p.send(1<<29 | 1) }},
		{cmerr.Protocol, "unknown message 0xe0000003", func(p *peer) { p.send(7<<29 | 3) }},
		{cmerr.Protocol, "a message of 3 bytes", func(p *peer) { _ = p.conn.Send(p.ctx, make([]byte, 3)) }},
		{cmerr.Protocol, "a message of 0 bytes", func(p *peer) { _, _ = p.conn.QP().Do(p.ctx, transport.SendWR{Op: transport.Immediate}) }},
		{cmerr.Protocol, "a receive buffer of 0 bytes", func(p *peer) { p.announce(1, 8, 1, 0) }},
		{cmerr.Protocol, "a receive buffer of 2 bytes at 0xffffffffffffffff", func(p *peer) { p.announce(1, math.MaxUint64, 1, 2) }},
		{cmerr.Protocol, "still in use", func(p *peer) { p.announce(1, 0, 1, 1); p.announce(0, 0, 1, 1) }},
		{cmerr.Terminated, "", func(p *peer) { _ = p.conn.Send(p.ctx, make([]byte, 5)) }},
		{cmerr.Terminated, "", func(p *peer) { p.table.Length += 16; p.announce(2, 0, 1, 1) }},
		{cmerr.Terminated, "", func(p *peer) { _ = p.conn.Read(p.ctx, make([]byte, 1), p.buffer) }},
		{cmerr.Reset, "cut short", func(p *peer) { p.conn.Close() }},
	} {
		t.Run(string(c.code)+" "+c.text, func(t *testing.T) {
			r := newRig(t)
			p, conn := r.scriptedPair(0)
			c.act(p)
			_, err := conn.Read(make([]byte, 1))
			r.fails(err, c.code, c.text)
			_, err = conn.Write(make([]byte, 1))
			r.fails(err, c.code, c.text)
			<-p.conn.Done()
		})
	}
}

func TestDataAfterAHalfCloseEndsTheStream(t *testing.T) {
	r := newRig(t)
	p, conn := r.scriptedPair(0)
	p.send(7<<29 | 2)
	p.send(1)
	<-conn.Done()
	r.fails(conn.Err(), cmerr.Protocol, "after the end of its stream")
}

func TestServerWithBadPrivateData(t *testing.T) {
	r, fine := newRig(t), transport.Remote{Length: 2}
	l, err := r.m.Listen(r.ctx, "127.0.0.1:0", cm.ListenConfig{})
	r.ok(err)
	changed := func(i int, b byte) []byte {
		hello := helloOf(0, fine, fine)
		hello[i] = b
		return hello
	}
	for text, reply := range map[string][]byte{
		"it has 39 bytes":           helloOf(0, fine, fine)[:39],
		"version 2":                 changed(0, 2),
		"another byte order":        changed(1, 1),
		"no credits":                changed(3, 0),
		"a table of 1 entries":      changed(23, 1),
		"a table of 2 entries":      helloOf(0, transport.Remote{Offset: math.MaxUint64 - 30, Length: 2}, fine),
		"receive buffer of 0 bytes": changed(39, 0),
	} {
		accepted := background(func() error {
			request, err := l.Next(r.ctx)
			if err == nil {
				_, _ = request.Accept(r.ctx, cm.Params{PrivateData: reply}) // the reset may come first
			}
			return err
		})
		_, err := stream.Dial(r.ctx, r.m, l.Addr().String(), stream.Config{})
		r.fails(err, cmerr.Protocol, text)
		r.ok(accepted())
	}
}

func TestAQuarterOfTheCreditsStayUnused(t *testing.T) {
	r := newRig(t)
	p, conn := r.scriptedPair(linuxFlags)
	data := noise(peerCredits)
	sent := r.fill(conn, data, 1)
	if sent != peerCredits*3/4 {
		t.Fatalf("%d data messages were sent on %d credits", sent, peerCredits)
	}
	for range sent {
		if message, ok := p.next(time.Minute); !ok || message != 1 {
			t.Fatalf("got the message %#x, want one for 1 byte", message)
		}
	}
	if got := p.memory[32:][:sent]; !bytes.Equal(got, data[:sent]) {
		t.Errorf("the peer's buffer has %x, want %x", got, data[:sent])
	}
	p.send(creditMessage | (peerCredits + 1))
	r.write(conn, data[:1])
}

func TestLinuxIsGrantedMoreOnlyWhenItHasRunOut(t *testing.T) {
	r := newRig(t)
	p, conn := r.scriptedPair(linuxFlags)
	p.send(uint32(p.buffer.Length) - 1)
	_, err := io.ReadFull(conn, make([]byte, p.buffer.Length-1))
	r.ok(err)
	if message, ok := p.next(100 * time.Millisecond); ok {
		t.Fatalf("got the message %#x while there was room left", message)
	}
	p.send(1)
	for range 2 { // one for each entry of the table
		if message, _ := p.next(time.Minute); message != creditMessage|(2+1024) {
			t.Fatalf("got the message %#x, want 1024 more credits", message)
		}
	}
	for range 1024 {
		p.send(1)
	}
	if message, _ := p.next(time.Minute); message != creditMessage|(2+2*1024) {
		t.Fatalf("got the message %#x, want 1024 more credits", message)
	}
}
