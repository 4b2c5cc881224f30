//go:build linux

package load

import (
	"context"
	"io"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestCheck(t *testing.T) {
	for _, c := range []struct {
		size int
		n    int64
		at   []int
	}{
		{64, 1, []int{0, 31, 63}},
		{wholeSize, 1, []int{0, 1000, wholeSize - 1}},
		{1 << 20, 1, []int{0, 5*sampleStride + 63, 1<<20 - 1}},
		{1 << 20, wholeEvery, []int{0, 1000, 1<<20 - 1000}},
	} {
		d := newData(Spec{Kind: Stream, Size: c.size})
		got := d.buffer(c.n)
		copy(got, d.message(c.n))
		labtest.Check(t, d.check(c.n, got))
		if d.check(c.n+int64(d.window), got) == nil || d.check(c.n, got[:c.size-1]) == nil {
			t.Errorf("size %d: a stale or short message passes", c.size)
		}
		for _, at := range c.at {
			got[at]++
			if d.check(c.n, got) == nil {
				t.Errorf("size %d, message %d: damage at %d passes", c.size, c.n, at)
			}
			got[at]--
		}
	}
}

func startDaemon(t *testing.T) (socket string) {
	s, err := server.Start(server.Config{Socket: filepath.Join(labtest.TempDir(t), "d.sock")})
	labtest.Check(t, err)
	t.Cleanup(func() { labtest.Check(t, s.Close()) })
	return s.Socket()
}

// The two ends disagree about one byte of the text, as if it had been damaged
// on the way.
func TestDamageFailsAWorkload(t *testing.T) {
	for _, spec := range []Spec{
		{Stack: TCP, Kind: Stream},
		{Stack: Streams, Kind: Stream},
		{Stack: Streams, Kind: HTTP, Parallel: 1},
		{Stack: Warpcm, Kind: Stream},
		{Stack: Warpcm, Kind: Stream, Op: Write},
		{Stack: Warpcm, Kind: Stream, Op: Read},
		{Stack: Warpcm, Kind: Latency, Op: Read, Calls: true},
		{Stack: Regions, Kind: Stream},
		{Stack: Regions, Kind: Stream, Op: Write},
		{Stack: Regions, Kind: Stream, Op: Read, InFlight: 16},
		{Stack: TCP, Kind: Passive, Parallel: 2},
		{Stack: Warpcm, Kind: Passive, Parallel: 2},
	} {
		spec.Size = 64
		t.Run(spec.String(), func(t *testing.T) {
			server := newEnd(Job{Spec: spec, Role: AsServer, Addr: "127.0.0.1:0"})
			defer server.fail(nil)
			server.text[server.textOffset(3)]++
			addr, err := server.open()
			labtest.Check(t, err)
			client := newEnd(Job{Spec: spec, Role: AsClient, Addr: addr})
			defer client.fail(nil)
			if spec.Stack == Regions {
				client.Socket = startDaemon(t)
			}
			_, err = client.open()
			labtest.Check(t, err)

			_, err = client.drive(labtest.Patience)
			if err != nil && spec.Op != Read && spec.Kind != Passive && spec.Kind != HTTP {
				<-server.ctx.Done()
				err = context.Cause(server.ctx)
			}
			if err == nil || !strings.Contains(err.Error(), "message 3, of 64 bytes, arrived damaged") {
				t.Errorf("got %v", err)
			}
		})
	}
}

func TestRoundTripsAreChecked(t *testing.T) {
	e := newEnd(Job{Spec: Spec{Kind: Latency, Size: 64}})
	_, err := e.pingPong(func(n int64) ([]byte, error) { return e.message(min(n, 5)), nil })(labtest.Patience)
	if err == nil || !strings.Contains(err.Error(), "message 6,") {
		t.Errorf("got %v", err)
	}
}

func TestWorkReportsAFailure(t *testing.T) {
	job := Job{Spec: Spec{Stack: TCP, Kind: Connect}, Role: AsClient, Addr: "127.0.0.1:1", Duration: time.Second}
	if err := Work(job, strings.NewReader("?"), io.Discard); err == nil {
		t.Error("an unknown command passes")
	}
}

var sink []byte

func TestMeterSeesUse(t *testing.T) {
	const count, size = 100, 1 << 20
	var m meter
	before := memoryInUse()
	m.start()
	for range count {
		sink = make([]byte, size)
	}
	sink = make([]byte, 16*size)
	if s, grown := m.stop(), memoryInUse()-before; s.Allocs < count || s.CPU <= 0 || grown < 8*size || grown > 32*size {
		t.Errorf("got %+v, and %d more bytes", s, grown)
	}
}
