package transport

import (
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/internal/poll"
	"github.com/warpcm/warpcm/internal/rdmap"
	"github.com/warpcm/warpcm/internal/wire"
)

// A flood is a link that has empty Writes to read for as long as the test likes.
type flood struct {
	link
	fpdu                []byte
	read                int
	paused, full        bool
	muted, watchingRoom bool
}

func (f *flood) Read(b []byte) (int, error) {
	if f.paused {
		return 0, nil
	}
	for n := 0; n < len(b); {
		copied := copy(b[n:], f.fpdu[f.read%len(f.fpdu):])
		n, f.read = n+copied, f.read+copied
	}
	return len(b), nil
}

func (f *flood) write(b wire.Batch) (n int, blocked bool, err error) {
	if f.full {
		return 0, true, nil
	}
	return len(b.Rest()), false, nil
}

func (f *flood) Mute()               { f.muted, f.watchingRoom = true, false }
func (f *flood) Watch(writable bool) { f.muted, f.watchingRoom = false, writable }
func (*flood) Schedule(poll.Turn)    {}

func TestLinkIsMutedOnlyWhileNoEventIsNeeded(t *testing.T) {
	qp, err := NewPD().NewQP(QPConfig{SendCQ: NewCQ(0)})
	labtest.Check(t, err)
	f := &flood{fpdu: new(wire.Stream).AppendSegment(nil, &wire.Header{Opcode: wire.OpWrite, Last: true}, nil)}
	qp.io.link, qp.io.readable, qp.io.writable = f, true, true
	qp.core.Start(new(rdmap.Terms))
	turn := func() bool { return (*handler)(qp).Run(poll.Long) }

	if more := turn(); !more || !f.muted {
		t.Errorf("with input left: another turn is due: %v; muted: %v", more, f.muted)
	}

	f.full = true
	labtest.Check(t, qp.PostSend(SendWR{}))
	for range 2 {
		if turn(); !f.watchingRoom {
			t.Fatal("a blocked write would never hear of room, for as long as input lasts")
		}
	}

	f.full = false
	(*handler)(qp).Notify(poll.Writable)
	turn()
	f.paused = true
	if more := turn(); more || f.muted || qp.Stats().Sent.Bytes == 0 {
		t.Errorf("with no input left: another turn is due: %v; muted: %v; %+v", more, f.muted, qp.Stats())
	}
}
