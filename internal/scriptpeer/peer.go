// Package scriptpeer is an iWARP peer for tests that does only what its script
// says, right or wrong. It is written from RFC 5040, 5041, 5044, 6581 and 7306
// and shares no code with the engine, so that one mistake cannot hide in both.
//
// It sends anything and accepts only what the RFCs let a sender produce:
//
//	p := scriptpeer.New(conn)
//	offer := &scriptpeer.Enhanced{PeerToPeer: true, WriteNop: true, IRD: 1, ORD: 1}
//	reply, err := p.Initiate(scriptpeer.Request(offer, nil))
//	err = p.Send(scriptpeer.Write(1, 0, nil), scriptpeer.Send(1, []byte("hello")))
//	term, err := p.RecvTerminate()
package scriptpeer

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"time"
)

// A Peer is one end of a connection. It buffers nothing, so Conn may be used
// directly between calls. One goroutine may send while another receives.
type Peer struct {
	Conn    net.Conn
	In, Out Stream
	Timeout time.Duration // bounds each call

	// Split, if not nil, is told how many bytes are left to write and says how
	// many of them the next write to Conn takes.
	Split func(left int) int
}

// New returns a Peer with CRCs on, markers off and a timeout of 20 seconds.
func New(conn net.Conn) *Peer {
	return &Peer{Conn: conn, In: Stream{CRC: true}, Out: Stream{CRC: true}, Timeout: 20 * time.Second}
}

// Initiate sends request, reads the reply and sets up the streams to match.
func (p *Peer) Initiate(request Frame) (reply Frame, err error) {
	if err := p.SendFrame(request); err != nil {
		return Frame{}, err
	}
	if reply, err = p.RecvFrame(); err != nil {
		return reply, err
	}
	p.Agree(request, reply)
	return reply, nil
}

// Respond reads a request, sends reply and sets up the streams to match.
func (p *Peer) Respond(reply Frame) (request Frame, err error) {
	if request, err = p.RecvFrame(); err != nil {
		return request, err
	}
	p.Agree(reply, request)
	return request, p.SendFrame(reply)
}

// Agree sets up the streams as the two start-up frames demand: CRCs if either
// asks, and markers towards each side that asks (RFC 5044, section 7.1.1).
func (p *Peer) Agree(sent, received Frame) {
	crc := sent.Has(FlagCRC) || received.Has(FlagCRC)
	p.In = Stream{CRC: crc, Markers: sent.Has(FlagMarkers)}
	p.Out = Stream{CRC: crc, Markers: received.Has(FlagMarkers)}
}

// SendFrame writes a start-up frame.
func (p *Peer) SendFrame(f Frame) error { return p.SendRaw(f.Bytes()) }

// RecvFrame reads a start-up frame.
func (p *Peer) RecvFrame() (Frame, error) { return ReadFrame(p.reader(p.Timeout)) }

// Encode returns the segments' FPDUs for the caller to send, and advances Out.
func (p *Peer) Encode(segments ...Segment) []byte {
	var b []byte
	for _, s := range segments {
		b = append(b, p.Out.Encode(s.Bytes(), Damage{})...)
	}
	return b
}

// Send writes the segments, each in an FPDU, all at once.
func (p *Peer) Send(segments ...Segment) error { return p.SendRaw(p.Encode(segments...)) }

// SendDamaged writes one segment in a damaged FPDU.
func (p *Peer) SendDamaged(s Segment, d Damage) error { return p.SendRaw(p.Out.Encode(s.Bytes(), d)) }

// SendRaw writes b as it is, without advancing Out.
func (p *Peer) SendRaw(b []byte) error {
	if err := p.Conn.SetWriteDeadline(time.Now().Add(p.Timeout)); err != nil {
		return err
	}
	for len(b) > 0 {
		n := len(b)
		if p.Split != nil {
			n = min(n, max(1, p.Split(n)))
		}
		if _, err := p.Conn.Write(b[:n]); err != nil {
			return err
		}
		b = b[n:]
	}
	return nil
}

// Recv reads one segment. It returns io.EOF if the other side closed in good
// order between two FPDUs.
func (p *Peer) Recv() (Segment, error) {
	ulpdu, err := p.In.Decode(p.reader(p.Timeout))
	if err != nil {
		return Segment{}, err
	}
	s, err := ParseSegment(ulpdu)
	if err == nil && (s.DDPVersion != 1 || s.RDMAPVersion != 1 || s.Reserved != 0) {
		err = fmt.Errorf("control bytes %x hold a wrong version or a reserved bit", ulpdu[:2])
	}
	return s, err
}

// RecvMessage reads segments up to one with the Last flag and returns them as
// one, with the size of each one's ULPDU. Each must repeat the header of the
// first and start where the one before ended (RFC 5041, sections 5.2 and 5.3).
func (p *Peer) RecvMessage() (whole Segment, sizes []int, err error) {
	for !whole.Last {
		s, err := p.Recv()
		if err != nil {
			return whole, sizes, err
		}
		want := whole
		if sizes == nil {
			want, whole = s, s
			whole.Payload = nil
		}
		want.Last, want.MO, want.TO = s.Last, uint32(len(whole.Payload)), whole.TO+uint64(len(whole.Payload))
		if !bytes.Equal(s.Header(), want.Header()) {
			return whole, sizes, fmt.Errorf("segment %d has header %x (%v), want %x", len(sizes), s.Header(), s, want.Header())
		}
		whole.Last, whole.Payload = s.Last, append(whole.Payload, s.Payload...)
		sizes = append(sizes, len(s.Header())+len(s.Payload))
	}
	return whole, sizes, nil
}

// RecvTerminate reads a Terminate, which must be the next message and must be
// followed by an orderly close (RFC 5040, section 5.4).
func (p *Peer) RecvTerminate() (Terminate, error) {
	s, err := p.Recv()
	if err != nil {
		return Terminate{}, fmt.Errorf("waiting for a Terminate: %w", err)
	}
	t, err := s.Terminate()
	if err != nil {
		return t, err
	}
	return t, p.ExpectClose()
}

// ExpectClose returns nil if the other side closes in good order without
// sending another byte.
func (p *Peer) ExpectClose() error { return p.expect("an orderly close", p.Timeout, io.EOF) }

// ExpectSilence returns nil if the other side neither sends nor closes for d.
func (p *Peer) ExpectSilence(d time.Duration) error {
	return p.expect("silence", d, os.ErrDeadlineExceeded)
}

func (p *Peer) expect(what string, d time.Duration, want error) error {
	b := make([]byte, 64)
	n, err := p.reader(d).Read(b)
	switch {
	case n > 0:
		return fmt.Errorf("got bytes %x, want %s", b[:n], what)
	case !errors.Is(err, want):
		return fmt.Errorf("want %s: %w", what, err)
	}
	return nil
}

// Reset closes a TCP connection with a reset, and any other plainly.
func (p *Peer) Reset() error {
	var err error
	if tcp, ok := p.Conn.(*net.TCPConn); ok {
		err = tcp.SetLinger(0)
	}
	return errors.Join(err, p.Conn.Close())
}

// reader returns Conn with a read deadline d from now.
func (p *Peer) reader(d time.Duration) io.Reader {
	_ = p.Conn.SetReadDeadline(time.Now().Add(d)) // fails only on a closed connection, which the read reports
	return p.Conn
}
