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
