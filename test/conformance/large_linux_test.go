package conformance

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
	sp "github.com/warpcm/warpcm/internal/scriptpeer"
	"github.com/warpcm/warpcm/transport"
)

const largeMULPDU = 64766

// largeRig connects an end to a scripted peer, with large segments.
func largeRig(t *testing.T, e *end, host *labtest.Host, crc bool) *rig {
	h := established()
	h.LargeSegments, h.CRC = true, crc
	near, far := socketsIn(t, host)
	return e.scriptOn(near, far, h)
}

// At the second MTU, and for the odd sizes, a batch needs records and so is copied.
func TestLargeSegments(t *testing.T) {
	t.Parallel()
	data := pattern(3, 9<<20)
	for _, mtu := range []int{1500, 1451} {
		r := largeRig(t, posting(t, nil, transport.QPConfig{}), hostWithMTU(t, mtu), true)
		r.wantSegments(largeMULPDU)
		for _, size := range []int{16<<10 - 4, 16 << 10, 16<<10 + 1, 64748, 64749, 64752, 64756, 100_002, 1 << 20, len(data)} {
			for _, wr := range []transport.SendWR{
				{Buf: data[:size]},
				{Op: transport.Write, Buf: data[:size], Remote: anywhere},
				{Bufs: [][]byte{data[:size/3], nil, data[size/3 : size]}},
			} {
				r.post(wr)
				got, sizes, err := r.peer.RecvMessage()
				must(t, err)
				must(t, r.next().Err)
				wantBytes(t, fmt.Sprintf("%d bytes at MTU %d", size, mtu), got.Payload, data[:size])
				if len(sizes) > 1 && slices.Min(sizes[:len(sizes)-1]) != largeMULPDU {
					t.Errorf("%d bytes came in ULPDUs of %v", size, sizes)
				}
			}
		}
		buf := r.postRecv(1, 60_000)
		r.send(sp.Send(1, data[:len(buf)]))
		r.expect(transport.Completion{ID: 1, Op: transport.Recv, Len: len(buf)})
		wantBytes(t, "the peer's message", buf, data[:len(buf)])
	}
}

// The peer reads nothing until a Send has timed out. Each buffer is overwritten as soon as
// its call returns, and yet every Send that succeeded arrives intact.
func TestLargeSegmentsGiveTheBufferBack(t *testing.T) {
	t.Parallel()
	r := largeRig(t, blocking(t, nil, transport.QPConfig{}), hostWithMTU(t, 1500), true)
	const size = 60_000 // one FPDU, so that a Send is never cut short
	sent := 0
	for buf := make([]byte, size); sent < 1000; sent++ {
		copy(buf, pattern(uint64(sent), size))
		ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
		err := r.qp.Send(ctx, buf)
		cancel()
		if clear(buf); err != nil {
			break
		}
	}
	if sent == 0 || sent == 1000 {
		t.Fatalf("%d Sends succeeded", sent)
	}
	for i := range sent {
		got, _, err := r.peer.RecvMessage()
		must(t, err)
		wantBytes(t, fmt.Sprint("message ", i), got.Payload, pattern(uint64(i), size))
	}
}

// Without a CRC, the first to touch the memory is the kernel.
func TestMemoryFaultInALargeSegment(t *testing.T) {
	t.Parallel()
	for _, crc := range []bool{true, false} {
		r := largeRig(t, blocking(t, nil, transport.QPConfig{}), hostWithMTU(t, 1500), crc)
		memory, truncate := mappedFile(t, 512<<10)
		truncate()
		if err := r.qp.Send(bounded(t), memory); err == nil || !strings.Contains(r.ended().Error(), "memory fault") {
			t.Errorf("CRC %v: Send gave %v, and the connection ended with %v", crc, err, r.ended())
		}
	}
}
