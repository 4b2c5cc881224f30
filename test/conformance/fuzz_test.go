package conformance

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	sp "github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

// The bits of FuzzReceive's first argument.
const (
	fuzzCRC      = 1 << iota
	fuzzMarkers  // in both directions
	fuzzRaw      // the input is the stream itself
	fuzzBlocking // the QP has no CQ, and holds early messages
	fuzzSocket   // the engine runs on a socket
)

// STags are random, so a script names them by these numbers.
const (
	aliasOpen     = 0xa11a5001 + iota // grants everything
	aliasOwn                          // the same, and the peer may invalidate it
	aliasReadOnly                     // must never change
	aliasOtherPD                      // must never change or be read
	aliasSink                         // of an outstanding Read
	aliasAtomic                       // the identifier of an outstanding FetchAdd
)

// script packs segments as FuzzReceive's input: ULPDUs, each after its length.
func script(segments ...sp.Segment) (b []byte) {
	for _, s := range segments {
		b = append(binary.BigEndian.AppendUint16(b, uint16(len(s.Bytes()))), s.Bytes()...)
	}
	return b
}

// FuzzReceive feeds the engine's receive path. Whatever arrives, the QP ends,
// sends only well-formed FPDUs with nothing after a Terminate, completes each
// request once and touches only what it granted.
func FuzzReceive(f *testing.F) {
	valid := []sp.Segment{
		sp.Write(aliasOpen, 8, junk(16)),
		readOf(aliasReadOnly, 0, targetSize),
		sp.AtomicRequest{Op: sp.CmpSwap, STag: aliasOwn, TO: 8, Mask: 0xff}.Segment(2),
		sp.Tagged(sp.OpReadResponse, aliasSink, 0, junk(targetSize)),
		sp.AtomicResponse{ID: aliasAtomic}.Segment(1),
		sp.Immediate(1, 7),
	}
	valid = append(valid, sp.SendInvalidate(2, aliasOwn, junk(40)).Split(16)...)
	for _, mode := range []byte{0, fuzzCRC | fuzzMarkers, fuzzBlocking, fuzzCRC | fuzzSocket} {
		f.Add(mode, script(valid...))
		f.Add(mode, script(sp.Write(aliasReadOnly, 0, junk(1))))
		f.Add(mode, script(readOf(aliasOtherPD, 0, 8)))
		f.Add(mode, script(sp.Send(1, junk(600))))
		f.Add(mode, script(sp.Terminate{Cause: sp.Cause{1, 2, 5}, DDPHeader: valid[0].Header()}.Segment()))
		raw := sp.Peer{Out: sp.Stream{CRC: mode&fuzzCRC != 0, Markers: mode&fuzzMarkers != 0}}
		f.Add(mode|fuzzRaw, raw.Encode(sp.Send(1, junk(9)), sp.Write(0, 0, nil), sp.Send(2, junk(600))))
	}
	l, err := listen() // one for all inputs, or a long run would use up the ports
	must(f, err)
	closeAtEnd(f, l)
	f.Fuzz(func(t *testing.T, mode byte, input []byte) {
		g := fuzzTarget(t, mode, l)
		secret := pattern(1, targetSize)
		aliases := map[uint32]uint32{aliasOpen: g.open(), aliasOwn: g.own()}
		g.buffers = nil // those above may change
		aliases[aliasReadOnly] = g.granting(transport.RemoteRead)
		aliases[aliasOtherPD] = register(t, transport.NewPD(), bytes.Clone(secret), allAccess).Remote().STag
		posted := 0
		if g.cq != nil {
			g.postRecv(1, targetSize)
			g.postRecv(2, targetSize)
			g.post(
				transport.SendWR{ID: 3, Op: transport.Read, Buf: guarded(t, targetSize), Remote: anywhere},
				transport.SendWR{ID: 4, Op: transport.FetchAdd, Remote: anywhere})
			aliases[aliasSink], aliases[aliasAtomic], posted = g.hearRead(1).SinkSTag, g.hearAtomic(2).ID, 4
		}
		for alias, value := range aliases {
			input = bytes.ReplaceAll(input, binary.BigEndian.AppendUint32(nil, alias), binary.BigEndian.AppendUint32(nil, value))
		}
		if mode&fuzzRaw == 0 {
			input = frame(&g.peer.Out, input)
		}

		sent := background(func() error {
			_ = g.peer.SendRaw(input) // the engine may hang up first
			return g.peer.Conn.(halfCloser).CloseWrite()
		})
		for terminated := false; ; {
			s, err := g.peer.Recv()
			if _, broken := errors.AsType[*net.OpError](err); broken || errors.Is(err, io.EOF) {
				break
			}
			if errors.Is(err, io.ErrUnexpectedEOF) {
				// Output is dropped when the peer ends the connection, and only then.
				if e, ok := errors.AsType[*cmerr.Error](g.ended()); ok && e.Terminate != nil && !e.Terminate.Remote {
					t.Fatalf("the output was cut short after %v", e)
				}
				break
			}
			must(t, err)
			if terminated || bytes.Contains(s.Payload, secret[:8]) && !bytes.Contains(input, secret[:8]) {
				t.Fatalf("%v follows a Terminate, or holds another PD's bytes", s)
			}
			if terminated = s.Opcode == sp.OpTerminate; terminated {
				_, err = s.Terminate()
				must(t, err)
			}
		}
		<-sent
		if g.ended() == nil {
			t.Error("the QP ended without a reason")
		}
		if !pristine(g.buffers[0]) {
			t.Errorf("a read-only region changed to %x", g.buffers[0])
		}
		completed := map[uint64]bool{}
		for range posted {
			completed[g.next().ID] = true
		}
		if len(completed) != posted {
			t.Errorf("only requests %v completed", completed)
		}
		if g.cq != nil {
			g.expectNone()
		}
	})
}

// frame turns a script into FPDUs.
func frame(out *sp.Stream, script []byte) (stream []byte) {
	for len(script) >= 2 {
		n := min(int(binary.BigEndian.Uint16(script)), len(script)-2)
		stream, script = append(stream, out.Encode(script[2:][:n], sp.Damage{})...), script[2+n:]
	}
	return stream
}

func fuzzTarget(t *testing.T, mode byte, l net.Listener) *target {
	// An input has at most 1 MiB, so early messages never apply back-pressure.
	config := transport.QPConfig{EarlyBytes: 64 << 20, CloseTimeout: patience}
	e := blocking
	if mode&fuzzBlocking == 0 {
		e, config.RecvWait = posting, -1
	}
	h := established()
	h.CRC, h.MarkersIn, h.MarkersOut = mode&fuzzCRC != 0, mode&fuzzMarkers != 0, mode&fuzzMarkers != 0
	if mode&fuzzSocket != 0 {
		near, far, err := connectTo(l)
		must(t, err)
		closeAtEnd(t, far)
		return &target{rig: e(t, nil, config).scriptOn(near, far, h)}
	}
	toEngine, fromPeer := net.Pipe()
	toPeer, fromEngine := net.Pipe()
	closeAtEnd(t, toEngine, fromEngine)
	return &target{rig: e(t, nil, config).scriptOn(duplex{fromPeer, toPeer}, duplex{fromEngine, toEngine}, h)}
}

// A duplex is a connection in memory whose directions close separately.
type duplex struct {
	net.Conn
	out net.Conn
}

func (d duplex) Write(b []byte) (int, error)        { return d.out.Write(b) }
func (d duplex) SetWriteDeadline(t time.Time) error { return d.out.SetWriteDeadline(t) }
func (d duplex) CloseWrite() error                  { return d.out.Close() }
func (d duplex) Close() error                       { return errors.Join(d.Conn.Close(), d.out.Close()) }
