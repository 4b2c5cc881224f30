package conformance

import (
	"encoding/hex"
	"fmt"
	"io"
	"strings"
	"testing"
	"time"

	sp "github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

// The FPDUs with markers are figures 5 and 6 of RFC 5044.
func TestFPDUBytes(t *testing.T) {
	zeros := strings.Repeat("00", 24)
	onEachPath(t, func(t *testing.T, p path) {
		for _, tt := range []struct {
			markers bool
			at      transport.Position
			size    int
			wire    string
		}{
			{wire: "0012 4143 00000000 00000000 00000001 00000000 587be8c4"},
			{true, transport.Position{}, 24, "00000000 002a 4143 00000000 00000000 00000001 00000000" + zeros + "52239983"},
			{true, transport.Position{Offset: 492, Sends: 1}, 24, "002a 4143 00000000 00000000 00000002 00000000 00000014" + zeros + "84925898"},
		} {
			want, err := hex.DecodeString(strings.ReplaceAll(tt.wire, " ", ""))
			must(t, err)
			h := established()
			h.MarkersIn, h.MarkersOut, h.Sent, h.Received = tt.markers, tt.markers, tt.at, tt.at
			r := blocking(t, nil, transport.QPConfig{}).script(p, h)

			must(t, r.qp.Send(bounded(t), make([]byte, tt.size)))
			got := make([]byte, len(want))
			must(t, r.peer.Conn.SetReadDeadline(time.Now().Add(patience)))
			_, err = io.ReadFull(r.peer.Conn, got)
			must(t, err)
			wantBytes(t, "FPDU", got, want)

			must(t, r.peer.SendRaw(want))
			message, err := r.qp.RecvMessage(bounded(t))
			must(t, err)
			wantBytes(t, "message", message, make([]byte, tt.size))
		}
	})
}

func TestPadding(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := blocking(t, nil, transport.QPConfig{}).script(p, established())
		// Sizes fall, so that padding left unwritten would show earlier data.
		for size := 9; size >= 0; size-- {
			msn, data := r.sendMSN(), pattern(1, size)
			must(t, r.peer.SendDamaged(sp.Send(msn, data), sp.Damage{Pad: 0xff}))
			got, err := r.qp.RecvMessage(bounded(t))
			must(t, err)
			wantBytes(t, "message", got, data)

			must(t, r.qp.Send(bounded(t), data))
			r.hear(sp.Send(msn, data)) // the peer insists on zero padding
		}
	})
}

func TestCRCOff(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		h := established()
		h.CRC = false
		r := blocking(t, nil, transport.QPConfig{}).script(p, h)
		for _, size := range []int{0, 5, 60000} {
			msn, data := r.sendMSN(), pattern(2, size)
			must(t, r.peer.SendDamaged(sp.Send(msn, data), sp.Damage{CRC: 0xdeadbeef}))
			got, err := r.qp.RecvMessage(bounded(t))
			must(t, err)
			wantBytes(t, "message", got, data)

			must(t, r.qp.Send(bounded(t), data))
			r.hear(sp.Send(msn, data))
		}
	})
}

// The last four bytes come late, which tempts an engine to place the payload
// while it waits for them.
func TestBadCRCPlacesNothing(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		for _, size := range []int{1, 60000} {
			data := pattern(3, size)
			for name, target := range map[string]func(*rig, []byte) sp.Segment{
				"Write": func(r *rig, buf []byte) sp.Segment {
					return sp.Write(register(r.t, r.pd, buf, allAccess).Remote().STag, 0, data)
				},
				"Send": func(r *rig, buf []byte) sp.Segment {
					must(r.t, r.qp.PostRecv(transport.RecvWR{Buf: buf}))
					return sp.Send(1, data)
				},
				"ReadResponse": func(r *rig, buf []byte) sp.Segment {
					r.post(transport.SendWR{Op: transport.Read, Buf: buf, Remote: anywhere})
					return r.hearRead(1).Response(data)
				},
			} {
				t.Run(fmt.Sprint(name, size), func(t *testing.T) {
					r, buf := newRig(t, p), guarded(t, size)
					segment := target(r, buf)
					bad := r.peer.Out.Encode(segment.Bytes(), sp.Damage{CRC: 1 << 31})
					must(t, r.peer.SendRaw(bad[:len(bad)-4]))
					r.hearNothing()
					must(t, r.peer.SendRaw(append(bad[len(bad)-4:], r.peer.Encode(segment)...)))

					wantHeaders(t, r.terminated(sp.Cause{2, 0, 2}), nil, false)
					if !pristine(buf) {
						t.Error("bytes were placed")
					}
				})
			}
		}
	})
}

// Each message is four bytes longer than a multiple of 508 on the wire, so the
// 128 rounds start an FPDU at every possible distance from a marker.
func TestMarkersAtEveryOffset(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		for _, way := range []struct{ in, out bool }{{true, false}, {false, true}, {true, true}} {
			for _, size := range []int{488, 485, 488 + 3*508} {
				h := established()
				h.MarkersIn, h.MarkersOut = way.in, way.out
				r := blocking(t, nil, transport.QPConfig{}).script(p, h)
				ctx := bounded(t)
				for round := range uint64(128) {
					msn, data := r.sendMSN(), pattern(round, size)
					r.send(sp.Send(msn, data))
					got, err := r.qp.RecvMessage(ctx)
					must(t, err)
					wantBytes(t, "message", got, data)

					must(t, r.qp.Send(ctx, data))
					r.hear(sp.Send(msn, data))
				}
			}
		}
	})
}

func TestMarkersInLargeMessages(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		h := established()
		h.MarkersIn, h.MarkersOut = true, true
		// The offsets also pass 2^32, where a 32-bit count wraps.
		h.Sent.Offset, h.Received.Offset = 1<<32-4100, 1<<32-8200
		r := posting(t, nil, transport.QPConfig{}).script(p, h)
		data := pattern(4, 1<<20+3)
		stag := register(t, r.pd, guarded(t, len(data)), allAccess).Remote().STag

		read := sp.ReadRequest{SinkSTag: 7, Size: uint32(len(data)), SourceSTag: stag}
		r.send(append(sp.Write(stag, 0, data).Split(64768-sp.TaggedHeader), read.Segment(r.requestMSN()))...)
		r.hear(read.Response(data))
	})
}

func TestMarkerReservedBitsAreIgnored(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		h := established()
		h.MarkersIn = true
		r := blocking(t, nil, transport.QPConfig{}).script(p, h)
		data := pattern(5, 2000)
		must(t, r.peer.SendDamaged(sp.Send(1, data), sp.Damage{Marker: 0xffff0003}))
		got, err := r.qp.RecvMessage(bounded(t))
		must(t, err)
		wantBytes(t, "message", got, data)
	})
}

func TestMarkerMismatch(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		for _, offset := range []uint32{0, 500} { // a leading marker, and one inside the FPDU
			h := established()
			h.MarkersIn, h.Received.Offset = true, offset
			r := posting(t, nil, transport.QPConfig{}).script(p, h)
			buf := r.postRecv(1, 100)
			must(t, r.peer.SendDamaged(sp.Send(1, pattern(6, 100)), sp.Damage{Marker: 0x40}))
			wantHeaders(t, r.terminated(sp.Cause{2, 0, 3}), nil, false)
			if !pristine(buf) {
				t.Error("bytes were placed")
			}
		}
	})
}

func TestFPDUsSplitAnywhere(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		for _, markers := range []bool{false, true} {
			h := established()
			h.MarkersIn, h.Received.Offset = markers, 440
			r := posting(t, nil, transport.QPConfig{}).script(p, h)
			r.peer.Split = func(int) int {
				time.Sleep(100 * time.Microsecond) // lets the engine see each byte alone
				return 1
			}
			data := pattern(7, 61)
			stag := register(t, r.pd, guarded(t, len(data)), allAccess).Remote().STag
			buf := r.postRecv(1, len(data))
			read := sp.ReadRequest{SinkSTag: 7, Size: uint32(len(data)), SourceSTag: stag}

			r.send(sp.Write(stag, 0, data).Split(30)...)
			r.send(append(sp.Send(1, data).Split(30), read.Segment(1))...)
			r.expect(transport.Completion{ID: 1, Op: transport.Recv, Len: len(data)})
			wantBytes(t, "message", buf, data)
			r.hear(read.Response(data))
		}
	})
}

func TestReservedBitsAreIgnored(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := newRig(t, p)
		mr := register(t, r.pd, guarded(t, 3), allAccess)
		r.postRecv(1, 3)
		write, send := sp.Write(mr.Remote().STag, 0, []byte("abc")), sp.Send(1, []byte("def"))
		write.Reserved, send.Reserved = 0x3c30, 0x3c30
		r.send(write, send)
		r.expect(transport.Completion{ID: 1, Op: transport.Recv, Len: 3})
		wantBytes(t, "region", contents(t, mr), []byte("abc"))
	})
}
