package bench

import (
	"bytes"
	"context"
	"io"
	"net"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/transport"
)

// spoiler changes every occurrence of a few bytes on their way through.
type spoiler struct {
	io.Writer
	needle []byte
}

func (s spoiler) Write(b []byte) (int, error) {
	return s.Writer.Write(bytes.ReplaceAll(b, s.needle, make([]byte, len(s.needle))))
}

// spoiledClient returns a client whose one connection, without CRCs, passes
// through a spoiler each way.
func spoiledClient(t *testing.T, needle []byte) Client {
	var running sync.WaitGroup
	t.Cleanup(running.Wait)
	m, err := cm.Open(cm.Config{})
	labtest.Check(t, err)
	t.Cleanup(func() { m.Close() })
	l, err := m.Listen(t.Context(), "127.0.0.1:0", cm.ListenConfig{})
	labtest.Check(t, err)
	running.Go(func() {
		if req, err := l.Next(t.Context()); err == nil {
			_, _ = NewServer(64<<20, time.Minute).Serve(t.Context(), req, cm.Params{NoCRC: true})
		}
	})

	relay, err := net.Listen("tcp", "127.0.0.1:0")
	labtest.Check(t, err)
	t.Cleanup(func() { relay.Close() })
	server, err := net.Dial("tcp", l.Addr().String())
	labtest.Check(t, err)
	running.Go(func() {
		defer server.Close()
		client, err := relay.Accept()
		if err != nil {
			return
		}
		running.Go(func() {
			_, _ = io.Copy(spoiler{client, needle}, server)
			client.Close()
		})
		_, _ = io.Copy(spoiler{server, needle}, client)
	})
	return Client{Timeout: time.Minute, Dial: func(ctx context.Context, qp *transport.QP, data []byte) (*cm.Conn, error) {
		return m.Dial(ctx, relay.Addr().String(), cm.Params{QP: qp, PrivateData: data, NoCRC: true})
	}}
}

func TestDamagedDataFailsTheRun(t *testing.T) {
	const size = 4096
	needle := newPattern(size)[size-100:][:8] // every shift of the pattern has it
	for _, op := range []Op{Send, Write, Read} {
		plan := Plan{Op: op, Size: size}
		_, lat := spoiledClient(t, needle).Latency(t.Context(), plan, 20*time.Second, func(*Histogram, time.Duration) {})
		_, bw := spoiledClient(t, needle).Bandwidth(t.Context(), plan, 20*time.Second, func(Throughput) {})
		for kind, err := range map[Kind]error{Latency: lat, Bandwidth: bw} {
			if err == nil || !strings.Contains(err.Error(), "wrong contents") {
				t.Errorf("%s, %s: got %v", kind, op, err)
			}
		}
	}
}
