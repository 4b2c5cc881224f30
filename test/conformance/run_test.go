package conformance

import (
	"fmt"
	"testing"

	sp "github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

// The engine takes a quicker way through equal segments that arrive together. A
// fault among them is caught all the same, and nothing from there on is placed.
func TestFaultAmidEqualSegments(t *testing.T) {
	const size, count, bad = 200, 12, 7
	data := pattern(5, size*count)
	messages := map[string]func(*rig, []byte) sp.Segment{
		"Write": func(r *rig, buf []byte) sp.Segment {
			mr, err := r.pd.RegisterAt(buf, allAccess, 1<<40)
			must(r.t, err)
			return sp.Write(mr.Remote().STag, 1<<40, data)
		},
		"Send": func(r *rig, buf []byte) sp.Segment {
			must(r.t, r.qp.PostRecv(transport.RecvWR{Bufs: [][]byte{buf[:size*3+1], nil, buf[size*3+1:]}}))
			return sp.Send(1, data)
		},
		"ReadResponse": func(r *rig, buf []byte) sp.Segment {
			r.post(transport.SendWR{Op: transport.Read, Buf: buf, Remote: anywhere})
			return r.hearRead(1).Response(data)
		},
	}
	faults := map[string]struct {
		room   int
		damage sp.Damage
		change func(*sp.Segment)
		causes map[string][]sp.Cause
	}{
		"CRC": {len(data), sp.Damage{CRC: 1}, func(*sp.Segment) {},
			map[string][]sp.Cause{"Write": {{2, 0, 2}}, "Send": {{2, 0, 2}}, "ReadResponse": {{2, 0, 2}}}},
		"NoRoom": {size*(bad+1) - 1, sp.Damage{}, func(*sp.Segment) {},
			map[string][]sp.Cause{"Write": {{1, 1, 1}}, "Send": {{1, 2, 5}}, "ReadResponse": {{1, 1, 1}}}},
		"Offset": {len(data), sp.Damage{}, func(s *sp.Segment) { s.MO, s.TO = s.MO+1, s.TO+1<<32 },
			map[string][]sp.Cause{"Write": {{1, 1, 1}}, "Send": {{1, 2, 4}}, "ReadResponse": {{1, 1, 1}}}},
		"Name": {len(data), sp.Damage{}, func(s *sp.Segment) { s.MSN, s.STag = s.MSN+1, s.STag^1 },
			map[string][]sp.Cause{"Write": {{1, 1, 0}}, "Send": {{1, 2, 3}, {1, 2, 2}}, "ReadResponse": {{1, 1, 0}}}},
	}
	onEachPath(t, func(t *testing.T, p path) {
		for kind, message := range messages {
			for name, fault := range faults {
				t.Run(fmt.Sprint(kind, name), func(t *testing.T) {
					r, buf := newRig(t, p), guarded(t, fault.room)
					var stream []byte
					for i, s := range message(r, buf).Split(size) {
						var damage sp.Damage
						if i == bad {
							damage = fault.damage
							fault.change(&s)
						}
						stream = append(stream, r.peer.Out.Encode(s.Bytes(), damage)...)
					}
					must(t, r.peer.SendRaw(stream))
					r.terminated(fault.causes[kind]...)
					wantBytes(t, "the sound segments", buf[:size*bad], data[:size*bad])
					if !pristine(buf[size*bad:]) {
						t.Error("bytes were placed from the fault on")
					}
				})
			}
		}
	})
}

// It has another quick way for short Sends that arrive together.
func TestFaultAmidShortSends(t *testing.T) {
	const size, count, bad = 30, 8, 5
	onEachPath(t, func(t *testing.T, p path) {
		for name, fault := range map[string]struct {
			room, skip int
			damage     sp.Damage
			causes     []sp.Cause
		}{
			"CRC":    {size, 0, sp.Damage{CRC: 1}, []sp.Cause{{2, 0, 2}}},
			"NoRoom": {size - 1, 0, sp.Damage{}, []sp.Cause{{1, 2, 5}}},
			"MSN":    {size, 1, sp.Damage{}, []sp.Cause{{1, 2, 3}, {1, 2, 2}}},
		} {
			t.Run(name, func(t *testing.T) {
				r, buf, data := newRig(t, p), guarded(t, size*count), pattern(5, size*count)
				var stream []byte
				for i := range count {
					room, msn, damage := size, i+1, sp.Damage{}
					if i == bad {
						room, msn, damage = fault.room, msn+fault.skip, fault.damage
					}
					must(t, r.qp.PostRecv(transport.RecvWR{Buf: buf[i*size:][:room]}))
					stream = append(stream, r.peer.Out.Encode(sp.Send(uint32(msn), data[i*size:][:size]).Bytes(), damage)...)
				}
				must(t, r.peer.SendRaw(stream))
				r.terminated(fault.causes...)
				wantBytes(t, "the sound messages", buf[:size*bad], data[:size*bad])
				if got := r.qp.Stats().Received.Sends; got != bad || !pristine(buf[size*bad:]) {
					t.Errorf("%d Sends were counted, of %d before the fault, or bytes were placed from there on", got, bad)
				}
			})
		}
	})
}

func TestBurstIsSentInOrderAndCounted(t *testing.T) {
	const count = 150
	onEachPath(t, func(t *testing.T, p path) {
		r := newRig(t, p)
		burst := make([]transport.SendWR, count)
		for i := range burst {
			if burst[i].Buf = pattern(uint64(i), i+1); i%3 == 0 {
				burst[i].Op, burst[i].Remote = transport.Write, anywhere.Slice(i, i+1)
			}
		}
		must(t, r.qp.PostSend(burst...))
		for i, wr := range burst {
			want := sp.Send(uint32(i-i/3), wr.Buf)
			if wr.Op == transport.Write {
				want = sp.Write(wr.Remote.STag, wr.Remote.Offset, wr.Buf)
			}
			wantBytes(t, fmt.Sprint("segment ", i), r.recv().Bytes(), want.Bytes())
		}
		if got := r.qp.Stats().Sent; got.FPDUs != count || got.Writes != count/3 || got.Sends != count-count/3 {
			t.Errorf("counted %+v, for %d messages of which a third are Writes", got, count)
		}
	})
}
