package stream_test

import (
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io"
	"net"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/stream"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestHalfClose(t *testing.T) {
	bothManagers(t, func(r *rig) {
		a, b := r.pair(stream.Config{})
		r.write(a, []byte("question"))
		r.ok(a.CloseWrite())
		r.ok(a.CloseWrite())
		_, err := a.Write([]byte("more"))
		r.fails(err, cmerr.Closed, "closed for writing")
		r.readToEOF(b, []byte("question"))
		r.write(b, []byte("answer"))
		r.ok(b.Close())
		r.readToEOF(a, []byte("answer"))
		r.ok(a.Close())
	})
}

func TestCallsAfterAClose(t *testing.T) {
	r := newRig(t)
	a, b := r.pair(smallest)
	reading := background(func() error { _, err := a.Read(make([]byte, 1)); return err })
	writing := background(func() error { _, err := a.Write(make([]byte, 1<<20)); return err })
	_, err := b.Read(make([]byte, 1))
	r.ok(err)
	r.ok(a.Close())
	for _, err := range []error{reading(), writing(), a.Close(), a.CloseWrite(), a.SetDeadline(time.Time{})} {
		if r.fails(err, cmerr.Closed, ""); !errors.Is(err, net.ErrClosed) {
			t.Errorf("%v does not match net.ErrClosed", err)
		}
	}
	r.ok(a.Shutdown(r.ctx))

	_, err = io.Copy(io.Discard, b)
	r.ok(err)
	_, err = b.Write([]byte("to nobody"))
	if r.fails(err, cmerr.Reset, "the peer has closed"); !errors.Is(err, syscall.EPIPE) {
		t.Errorf("%v does not match EPIPE", err)
	}
}

// The reader starts only when the connection is over, so no length of pause can matter.
func TestCloseDoesNotWaitForTheReader(t *testing.T) {
	bothManagers(t, func(r *rig) {
		data := noise(1 << 20)
		a, b := r.pair(stream.Config{})
		r.write(a, data)
		r.ok(b.Err())
		r.ok(a.Close())
		<-b.Done()
		r.fails(b.Err(), cmerr.Reset, "the peer has closed the stream")
		r.ok(r.m.Close())
		r.readToEOF(b, data)
	})
}

// Credits and goodbyes cross the peer's FIN here, which must not look like a loss.
func TestCrossingClosesLoseNothing(t *testing.T) {
	r := newRig(t)
	l := r.listen(smallest)
	for i := range 200 {
		data := noise(i * 61)
		finish := func(c *stream.Conn) error {
			wrote := background(func() error { return writeInPieces(c, data, 5000) })
			n, err := io.Copy(io.Discard, c)
			if err == nil && int(n) != len(data) {
				err = fmt.Errorf("read %d of %d bytes", n, len(data))
			}
			return errors.Join(err, wrote(), c.Close())
		}
		a, b := r.dial(l.Addr(), smallest), r.accept(l)
		far := background(func() error { return finish(b) })
		r.ok(errors.Join(finish(a), far()))
	}
	r.ok(r.m.Close())
}

func TestCutShortIsNeverEOF(t *testing.T) {
	for name, cut := range map[string]func(*cm.Manager, *stream.Conn){
		"Abort":         func(_ *cm.Manager, c *stream.Conn) { c.Abort() },
		"Manager.Close": func(m *cm.Manager, _ *stream.Conn) { m.Close() },
	} {
		t.Run(name, func(t *testing.T) {
			r := newRig(t)
			l := r.listen(stream.Config{})
			m, err := cm.Open(cm.Config{})
			r.ok(err)
			defer m.Close()
			a, err := stream.Dial(r.ctx, m, l.Addr().String(), stream.Config{})
			r.ok(err)
			b := r.accept(l)
			r.write(a, []byte("12"))
			_, err = b.Read(make([]byte, 1))
			r.ok(err)
			cut(m, a)
			<-b.Done()
			rest, err := io.ReadAll(b)
			if r.fails(err, cmerr.Reset, ""); string(rest) != "2" || !errors.Is(err, syscall.ECONNRESET) {
				t.Errorf("got %q and %v, want the byte that had arrived and ECONNRESET", rest, err)
			}
		})
	}
}

// writeAndExit sends args[1] bytes to args[0], and never closes its manager.
func writeAndExit(args []string) error {
	m, err := cm.Open(cm.Config{})
	if err != nil {
		return err
	}
	c, err := stream.Dial(context.Background(), m, args[0], stream.Config{})
	if err != nil {
		return err
	}
	size, _ := strconv.Atoi(args[1])
	if _, err := c.Write(noise(size)); err != nil {
		return err
	}
	return c.Close()
}

func TestExitRightAfterClose(t *testing.T) {
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		r, peer := newRig(t), labtest.NewHost(t, "peer")
		labtest.Pair(self, peer, 1500)
		peer.Run("tc", "qdisc", "add", "dev", "eth0", "root", "tbf", "rate", "80mbit", "burst", "32k", "latency", "50ms")
		l, err := stream.Listen(r.ctx, r.m, "192.0.2.1:0", stream.Config{})
		r.ok(err)
		defer l.Close()
		for _, size := range []int{0, 1, 3 << 20} {
			writer := peer.Start(labtest.RoleCommand("write and exit", l.Addr().String(), strconv.Itoa(size)))
			r.readToEOF(r.accept(l), noise(size))
			writer.Succeed()
		}
	})
}

// printDigest prints its address, and then the digest of one stream.
func printDigest([]string) error {
	m, err := cm.Open(cm.Config{})
	if err != nil {
		return err
	}
	defer m.Close()
	l, err := stream.Listen(context.Background(), m, "127.0.0.1:0", stream.Config{ReadBuffer: 64 << 20})
	if err != nil {
		return err
	}
	fmt.Println("listening on", l.Addr())
	c, err := l.Accept()
	if err != nil {
		return err
	}
	digest := sha256.New()
	_, err = io.Copy(digest, c)
	fmt.Printf("%x\n", digest.Sum(nil))
	return err
}

// A stopped process takes nothing from its socket, so Writes back up in the engine.
func TestStoppedPeer(t *testing.T) {
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		self.Sysctl("net.ipv4.tcp_rmem", "4096 65536 65536")
		self.Sysctl("net.ipv4.tcp_wmem", "4096 65536 65536")
		r, data := newRig(t), noise(16<<20)
		peer := self.Start(labtest.RoleCommand("digest"))
		address, err := net.ResolveTCPAddr("tcp", peer.Await(`listening on (\S+)\n`)[1])
		r.ok(err)
		c := r.dial(address, stream.Config{})
		const first = 4 << 20 // makes the peer's buffers grow beyond our WriteBuffer
		r.write(c, data[:first])

		r.ok(peer.Signal(syscall.SIGSTOP))
		total := first + r.fill(c, data[first:], 300_000)
		want := fmt.Sprintf("%x\n", sha256.Sum256(data[:total]))
		clear(data)
		brief, cancel := context.WithTimeout(r.ctx, 100*time.Millisecond)
		defer cancel()
		r.fails(c.Shutdown(brief), cmerr.Timeout, "yet to acknowledge")

		r.ok(peer.Signal(syscall.SIGCONT))
		r.ok(c.Shutdown(r.ctx))
		peer.Await(want)
		peer.Succeed()
	})
}

// The bytes have been acknowledged, but the end of the stream is lost on the way.
func TestCloseAwaitsTheEndOfTheStreamToo(t *testing.T) {
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		r := newRig(t)
		l := r.listen(stream.Config{})
		a, b := r.dial(l.Addr(), stream.Config{}), r.accept(l)
		r.write(a, []byte("x"))
		_, err := io.CopyN(b, b, 1)
		r.ok(err)
		_, err = a.Read(make([]byte, 1))
		r.ok(err)

		self.Nft(fmt.Sprintf("add table ip t; add chain ip t c { type filter hook input priority 0; tcp dport %d drop; }", l.Addr().(*net.TCPAddr).Port))
		brief, cancel := context.WithTimeout(r.ctx, 100*time.Millisecond)
		defer cancel()
		r.fails(a.Shutdown(brief), cmerr.Timeout, "yet to acknowledge")
		<-a.Done()
		r.fails(a.Err(), cmerr.Closed, "")
		a.Abort()
		r.fails(a.Shutdown(r.ctx), cmerr.Closed, "aborted")
		self.Nft("flush ruleset")
	})
}
