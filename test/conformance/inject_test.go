package conformance

import (
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	sp "github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

func TestDelayHoldsARequestAndThoseBehindIt(t *testing.T) {
	onEachPath(t, func(t *testing.T, p path) {
		r := newRig(t, p)
		r.post(transport.SendWR{ID: 1, Delay: time.Millisecond}, transport.SendWR{ID: 2, Delay: time.Hour}, transport.SendWR{ID: 3})
		r.hear(sp.Send(1, nil))
		r.expect(transport.Completion{ID: 1, Op: transport.Send})
		r.hearNothing()
		r.expectNone()
		r.qp.Cut()
		r.expect(
			transport.Completion{ID: 2, Op: transport.Send, Err: transport.ErrFlushedFirst},
			transport.Completion{ID: 3, Op: transport.Send, Err: transport.ErrFlushed},
		)
		wantErr(t, "the end", r.ended(), transport.ErrCut)
	})
}

func TestCutInPlaceOfARequest(t *testing.T) {
	a, b := pair(t, socketPath, posting)
	b.postRecv(1, 8)
	b.postRecv(2, 8)
	a.post(transport.SendWR{ID: 1, Flags: transport.Confirm}, transport.SendWR{ID: 2, Fail: transport.ErrCut}, transport.SendWR{ID: 3})
	a.expect(
		transport.Completion{ID: 1, Op: transport.Send},
		transport.Completion{ID: 2, Op: transport.Send, Err: transport.ErrCut},
		transport.Completion{ID: 3, Op: transport.Send, Err: transport.ErrFlushed},
	)
	b.expect(transport.Completion{ID: 1, Op: transport.Recv}, transport.Completion{ID: 2, Op: transport.Recv, Err: transport.ErrFlushed})
	wantErr(t, "the peer's end", b.ended(), cmerr.Reset)
}

func TestFencedConfirmedWriteWaitsForEarlierOnes(t *testing.T) {
	r := newRig(t, socketPath)
	fenced := confirmedWrite(2)
	fenced.Flags |= transport.Fence
	r.post(confirmedWrite(1), fenced)
	r.hear(heardWrite)
	first := r.hearRead(1)
	r.hearNothing()
	r.send(first.Response(nil))
	r.expect(wrote(1))
	r.hear(heardWrite)
	r.send(r.hearRead(2).Response(nil))
	r.expect(wrote(2))
}
