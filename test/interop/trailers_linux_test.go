//go:build interop

package interop

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/internal/rig"
	"github.com/warpcm/warpcm/transport"
)

// TestLinuxFindsNoBadCRC sends what is likeliest to have a TCP segment end inside
// an FPDU's padding or CRC. siw takes such an FPDU for damaged, and ends the
// connection.
func TestLinuxFindsNoBadCRC(t *testing.T) {
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		g := boot(t, self, "stock")
		// Receive offload would join most segments again, and so hide most cuts.
		g.start(t, "/usr/bin/ip link set eth0 gro_max_size 1500")()
		for i, sizes := range [][]int{{1}, {2}, {3}, {1, 2, 3}} {
			name := strings.ReplaceAll(strings.Trim(fmt.Sprint(sizes), "[]"), " ", ",")
			t.Run("sends-of-"+name, func(t *testing.T) { g.testTinySends(t, uint16(7001+i), sizes) })
		}
		g.setMTU(t, 1450)
		t.Run("writes-at-mtu1450", func(t *testing.T) { g.testBulkWrites(t, 7000) })
	})
}

// A poster is a connection from the guest, on which Sends and Writes are posted.
type poster struct {
	*cm.Conn
	cq *transport.CQ
}

// acceptFrom runs a client in the guest, and takes its connection. The function
// that it returns is that of [guest.start].
func (g *guest) acceptFrom(t *testing.T, port uint16, command string, depth int) (poster, func() string) {
	ctx, cq := rig.Context(t), transport.NewCQ(0)
	qp, err := transport.NewPD().NewQP(transport.QPConfig{SendCQ: cq, SendDepth: depth})
	labtest.Check(t, err)
	l, err := rig.Manager(t, "").Listen(ctx, netip.AddrPortFrom(netip.MustParseAddr(ipv4+"1"), port).String(), cm.ListenConfig{})
	labtest.Check(t, err)
	wait := g.start(t, command)
	req, err := l.Next(ctx)
	labtest.Check(t, err)
	conn, err := req.Accept(ctx, cm.Params{QP: qp, SendFirst: true})
	labtest.Check(t, err)
	if !conn.Info().CRC {
		t.Fatal("the connection has no CRCs")
	}
	return poster{conn, cq}, wait
}

// pipeline posts all of wrs, and only then waits for them to complete.
func (p poster) pipeline(ctx context.Context, wrs []transport.SendWR) error {
	if err := p.QP().PostSend(wrs...); err != nil {
		return err
	}
	done := make([]transport.Completion, 1)
	for range wrs {
		if _, err := p.cq.Wait(ctx, done); err != nil || done[0].Err != nil {
			return errors.Join(err, done[0].Err)
		}
	}
	return nil
}

// testTinySends faces ucmatose's client. That prints success even after an error,
// but its replies leave only if its queue pair has taken every message.
func (g *guest) testTinySends(t *testing.T, port uint16, sizes []int) {
	const count = 10_000
	longest := slices.Max(sizes)
	conn, wait := g.acceptFrom(t, port, fmt.Sprintf("ucmatose -s %s1 -p %d -C %d -S %d", ipv4, port, count, longest), count)
	wrs := make([]transport.SendWR, count)
	for n := range wrs {
		wrs[n].Buf = []byte{byte(n), byte(n >> 8), 0xff}[:sizes[n%len(sizes)]]
	}
	labtest.Check(t, conn.pipeline(rig.Context(t), wrs))
	labtest.Check(t, receive(longest, count)(rig.Context(t), conn.Conn))
	labtest.Check(t, conn.Close())
	if !strings.Contains(wait(), "data transfers complete\n") {
		t.Error("Linux did not finish its transfers")
	}
}

// testBulkWrites serves rping's client, and overwrites its buffer many times
// before each true answer, which the client compares and prints.
func (g *guest) testBulkWrites(t *testing.T, port uint16) {
	const total, count, size, mostWrites = 256 << 20, 16, 65535, 1024
	conn, wait := g.acceptFrom(t, port, fmt.Sprintf("rping -c -a %s1 -p %d -C %d -S %d -v -V", ipv4, port, count, size), mostWrites)
	noise, text, goOn := make([]byte, size), make([]byte, size), make([]byte, transport.RemoteSize)
	source := rand.NewChaCha8([32]byte{})
	_, _ = source.Read(noise)
	random := rand.New(source)
	for n := range count {
		ctx := rig.Context(t)
		buffer := func() (r transport.Remote) {
			msg, err := conn.RecvMessage(ctx)
			if err != nil {
				t.Fatalf("ping %d: %v", n, err)
			}
			labtest.Check(t, r.UnmarshalBinary(msg))
			return r
		}
		labtest.Check(t, conn.Read(ctx, text, buffer()))
		labtest.Check(t, conn.Send(ctx, goOn))
		sink := buffer()
		var wrs []transport.SendWR
		for written := 0; written < total/count; written += len(wrs[len(wrs)-1].Buf) {
			wrs = append(wrs, transport.SendWR{Op: transport.Write, Buf: noise[random.IntN(size):], Remote: sink})
		}
		wrs = append(wrs, transport.SendWR{Op: transport.Write, Buf: text, Remote: sink}, transport.SendWR{Buf: goOn})
		if err := conn.pipeline(ctx, wrs); err != nil {
			t.Fatalf("ping %d: %v", n, err)
		}
	}
	labtest.Check(t, awaitClose(rig.Context(t), conn.Conn))
	out := wait()
	for n := range count {
		if !strings.Contains(out, "ping data: "+pingText(n, size)+"\n") {
			t.Errorf("Linux did not print the text of ping %d", n)
		}
	}
}
