package client_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"slices"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// acceptorRole accepts and closes connections, by plain TCP and through a daemon.
func acceptorRole(args []string) error {
	ctx := context.Background()
	m, err := client.Open(ctx, client.Config{Socket: args[0]})
	if err != nil {
		return err
	}
	l, err := m.Listen(ctx, "127.0.0.1:0", cm.ListenConfig{})
	if err != nil {
		return err
	}
	var plain net.ListenConfig
	plain.SetMultipathTCP(false)
	tcp, err := plain.Listen(ctx, "tcp", "127.0.0.1:0")
	if err != nil {
		return err
	}
	fmt.Println("rdma", l.Addr(), "tcp", tcp.Addr(), "ready")
	go func() {
		for conn, err := tcp.Accept(); err == nil; conn, err = tcp.Accept() {
			go conn.Close()
		}
	}()
	for {
		req, err := l.Next(ctx)
		if err != nil {
			return err
		}
		go func() {
			if conn, err := req.Accept(ctx, cm.Params{}); err == nil {
				conn.Close()
			}
		}()
	}
}

// BenchmarkSetUp compares the rate of connections through two daemons, 16 at
// once, with plain TCP's. Each iteration is a short run of both, and a
// connection counts when the dialer has seen the other side close it.
func BenchmarkSetUp(b *testing.B) {
	near, far := newRig(b), newRig(b)
	addrs := labtest.Self(b).Start(labtest.RoleCommand("acceptor", far.cfg.Socket)).Await(`rdma (\S+) tcp (\S+) ready`)
	m, ctx := near.manager(), b.Context()
	rate := func(count int64, one func() error) float64 {
		var (
			g    errgroup.Group
			made atomic.Int64
		)
		start := time.Now()
		for range 16 {
			g.Go(func() (err error) {
				for err == nil && made.Add(1) <= count {
					err = one()
				}
				return err
			})
		}
		labtest.Check(b, g.Wait())
		return float64(count) / time.Since(start).Seconds()
	}
	var rates, ratios []float64
	for b.Loop() {
		tcp := rate(3000, func() error {
			conn, err := net.Dial("tcp", addrs[2])
			if err != nil {
				return err
			}
			defer conn.Close()
			return errorOf(io.Copy(io.Discard, io.LimitReader(conn, 1)))
		})
		rdma := rate(1000, func() error {
			conn, err := m.Dial(ctx, addrs[1], cm.Params{})
			if err != nil {
				return err
			}
			<-conn.Done()
			return conn.Close()
		})
		rates, ratios = append(rates, rdma), append(ratios, rdma/tcp)
	}
	median := func(v []float64) float64 { slices.Sort(v); return v[len(v)/2] }
	b.ReportMetric(median(rates), "conns/s")
	b.ReportMetric(median(ratios), "of-tcp")
}
