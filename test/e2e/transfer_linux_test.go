package e2e

import (
	"bytes"
	"context"
	"fmt"
	"io"
	"math/rand/v2"
	"strconv"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/internal/rig"
	"github.com/warpcm/warpcm/transport"
)

func TestMain(m *testing.M) {
	labtest.Roles(map[string]func([]string) error{"server": serve})
	labtest.Main(m)
}

func TestTwoDaemonsMove64MiBEachWay(t *testing.T) {
	for name, addr := range map[string]string{"IPv4": "192.0.2.2:7174", "IPv6": "[2001:db8::2]:7174"} {
		t.Run(name, func(t *testing.T) {
			labtest.Run(t, func(t *testing.T, self *labtest.Host) {
				peer := labtest.NewHost(t, "peer")
				labtest.Pair(self, peer, 1500)
				info := runJob(t, self, peer, addr, 64<<20)
				if info.Revision != 2 || info.Nop != cm.NopWrite || !info.CRC {
					t.Errorf("negotiated %+v, want revision 2, the Write nop and CRCs", info)
				}
				if got := info.Path.HardwareAddr.String(); got != "02:00:00:00:00:02" {
					t.Errorf("resolved the hardware address %s, want the peer's", got)
				}
			})
		})
	}
}

// runJob starts a daemon in each host and a server at addr in peer, connects to
// it, and moves size bytes each way by each operation.
func runJob(t *testing.T, self, peer *labtest.Host, addr string, size int) cm.Info {
	warpcmd := labtest.Build(t, "cmd/warpcmd")
	server := peer.Start(labtest.RoleCommand("server", rig.Daemon(t, peer, warpcmd), addr, strconv.Itoa(size)))
	m := rig.Manager(t, rig.Daemon(t, self, warpcmd))
	server.Await("listening")

	conn, err := m.Dial(rig.Context(t), addr, cm.Params{PrivateData: []byte("hello")})
	labtest.Check(t, err)
	if got := string(conn.PrivateData()); got != "hello to you" {
		t.Errorf("the reply's private data is %q", got)
	}
	labtest.Check(t, transfer(t.Context(), conn, size))
	labtest.Check(t, conn.Close())
	server.Succeed()
	return conn.Info()
}

// serve is the other half of runJob.
func serve(args []string) error {
	socket, addr := args[0], args[1]
	size, err := strconv.Atoi(args[2])
	if err != nil {
		return err
	}
	ctx := context.Background()
	m, err := client.Open(ctx, client.Config{Socket: socket})
	if err != nil {
		return err
	}
	defer m.Close()
	l, err := m.Listen(ctx, addr, cm.ListenConfig{})
	if err != nil {
		return err
	}
	fmt.Println("listening")
	req, err := l.Next(ctx)
	if err != nil {
		return err
	}
	conn, err := req.Accept(ctx, cm.Params{PrivateData: fmt.Appendf(nil, "%s to you", req.PrivateData())})
	if err != nil {
		return err
	}
	if err := transfer(ctx, conn, size); err != nil {
		return err
	}
	<-conn.Done()
	if err := conn.Err(); err != io.EOF { //nolint:errorlint // an orderly close is the bare value
		return fmt.Errorf("the connection ended with %w", err)
	}
	return nil
}

// An operation gives out to the peer, and fills in with what the peer gives.
// Both sides run it at once.
type operation func(ctx context.Context, conn *cm.Conn, out, in []byte) error

// transfer runs each operation on size bytes, and compares what arrives.
func transfer(ctx context.Context, conn *cm.Conn, size int) error {
	// Each side and operation sends the same random bytes from another offset.
	random, in := make([]byte, size+6), make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{}).Read(random)
	for i, op := range []struct {
		name string
		run  operation
	}{{"Send", bySend}, {"Write", byWrite}, {"Read", byRead}} {
		ours, theirs := random[2*i:][:size], random[2*i+1:][:size]
		if conn.Info().Passive {
			ours, theirs = theirs, ours
		}
		ctx, cancel := context.WithTimeout(ctx, labtest.Patience)
		err := op.run(ctx, conn, ours, in)
		cancel()
		if err != nil {
			return fmt.Errorf("%s: %w", op.name, err)
		}
		if !bytes.Equal(in, theirs) {
			return fmt.Errorf("%s: the bytes that arrived are not those that left", op.name)
		}
	}
	return nil
}

func bySend(ctx context.Context, conn *cm.Conn, out, in []byte) error {
	g, ctx := errgroup.WithContext(ctx)
	g.Go(func() error { return conn.Send(ctx, out) })
	g.Go(func() error {
		n, err := conn.Recv(ctx, in)
		if err == nil && n != len(in) {
			return fmt.Errorf("received %d bytes, want %d", n, len(in))
		}
		return err
	})
	return g.Wait()
}

func byWrite(ctx context.Context, conn *cm.Conn, out, in []byte) error {
	return share(ctx, conn, in, transport.RemoteWrite, func(r transport.Remote) error { return conn.Write(ctx, out, r) })
}

func byRead(ctx context.Context, conn *cm.Conn, out, in []byte) error {
	return share(ctx, conn, out, transport.RemoteRead, func(r transport.Remote) error { return conn.Read(ctx, in, r) })
}

// share opens buf to the peer, uses what the peer has opened, and waits until
// the peer has done the same.
func share(ctx context.Context, conn *cm.Conn, buf []byte, access transport.Access, use func(transport.Remote) error) error {
	mr, err := conn.QP().Register(buf, access)
	if err != nil {
		return err
	}
	defer mr.Close()
	ours, err := mr.Remote().MarshalBinary()
	if err != nil {
		return err
	}
	theirs := make([]byte, transport.RemoteSize)
	if err := bySend(ctx, conn, ours, theirs); err != nil {
		return err
	}
	var remote transport.Remote
	if err := remote.UnmarshalBinary(theirs); err != nil {
		return err
	}
	if err := use(remote); err != nil {
		return err
	}
	return bySend(ctx, conn, []byte{1}, []byte{0})
}
