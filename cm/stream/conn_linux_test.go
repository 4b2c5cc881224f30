package stream_test

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"sync"
	"testing"
	"time"

	"golang.org/x/net/nettest"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/stream"
)

var smallest = stream.Config{ReadBuffer: 4 << 10, WriteBuffer: 4 << 10}

func TestConnContract(t *testing.T) {
	bothManagers(t, func(r *rig) {
		for name, cfg := range map[string]stream.Config{"default": {}, "smallest": smallest} {
			r.Run(name, func(t *testing.T) {
				l := r.listen(cfg)
				nettest.TestConn(t, func() (c1, c2 net.Conn, stop func(), err error) {
					if c1, err = stream.Dial(r.ctx, r.m, l.Addr().String(), cfg); err == nil {
						c2, err = l.Accept()
					}
					return c1, c2, func() { c1.Close(); c2.Close() }, err
				})
			})
		}
	})
}

// writeInPieces overwrites its buffer after each Write, as callers may.
func writeInPieces(c *stream.Conn, data []byte, longest int) error {
	buf := make([]byte, longest)
	for len(data) > 0 {
		n := copy(buf[:1+rand.N(longest)], data)
		if _, err := c.Write(buf[:n]); err != nil {
			return err
		}
		clear(buf[:n])
		data = data[n:]
	}
	return c.CloseWrite()
}

func TestBothDirectionsAtOnce(t *testing.T) {
	for _, c := range []struct {
		cfg           stream.Config
		size, longest int
	}{
		{stream.Config{}, 12 << 20, 1 << 20},
		{stream.Config{}, 150_000, 3}, // the 16-bit count of messages wraps
		{smallest, 1 << 20, 10_000},
		{stream.Config{ReadBuffer: 100_001, WriteBuffer: 5003, Params: cm.Params{NoCRC: true}}, 2 << 20, 70_000},
	} {
		t.Run(fmt.Sprint(c.size, " by ", c.longest), func(t *testing.T) {
			r, data := newRig(t), noise(c.size)
			a, b := r.pair(c.cfg)
			wrote := background(func() error { return writeInPieces(a, data, c.longest) })
			echoed := background(func() error {
				_, err := io.Copy(b, b)
				return cmp.Or(err, b.Close())
			})
			r.readToEOF(a, data)
			r.ok(errors.Join(wrote(), echoed(), a.Close()))
		})
	}
}

func TestConcurrentWritesStayWhole(t *testing.T) {
	const writers, size = 4, 50_000
	r := newRig(t)
	a, b := r.pair(smallest)
	var all sync.WaitGroup
	defer all.Wait()
	for i := range writers {
		all.Go(func() { _, _ = a.Write(bytes.Repeat([]byte{byte(i)}, size)) })
	}
	record := make([]byte, size)
	for range writers {
		_, err := io.ReadFull(b, record)
		r.ok(err)
		if n := bytes.Count(record, record[:1]); n != size {
			t.Fatalf("only %d of a Write's %d bytes came together", n, size)
		}
	}
}

// fill writes data until the peer has no more room, and returns how much was accepted.
func (r *rig) fill(c *stream.Conn, data []byte, piece int) (total int) {
	for {
		r.ok(c.SetWriteDeadline(time.Now().Add(200 * time.Millisecond)))
		n, err := c.Write(data[total:min(total+piece, len(data))])
		if total += n; total == len(data) {
			r.Fatalf("all %d bytes were accepted, though nobody reads", total)
		}
		if err != nil && n == 0 {
			r.fails(err, cmerr.Timeout, "i/o timeout")
			r.ok(c.SetWriteDeadline(time.Time{}))
			return total
		}
	}
}

func TestPausedReaderHoldsUpOnlyItsWriter(t *testing.T) {
	const buffer = 256 << 10
	for _, piece := range []int{20, 1 << 20} { // the first needs many times the credits of a new stream
		t.Run(fmt.Sprint(piece), func(t *testing.T) {
			r, data := newRig(t), noise(1<<20)
			cfg := stream.Config{ReadBuffer: buffer, Params: cm.Params{DeadPeerTimeout: time.Second}}
			a, b := r.pair(cfg)
			accepted := 0
			for accepted <= buffer/2 && r.ctx.Err() == nil { // a busy machine can make fill stop early
				accepted += r.fill(a, data[accepted:], piece)
			}
			if accepted <= buffer/2 || accepted > buffer {
				t.Fatalf("a reader with a buffer of %d bytes took %d", buffer, accepted)
			}
			rest := background(func() error { return writeInPieces(a, data[accepted:], 1<<16) })
			if piece > buffer {
				time.Sleep(2 * cfg.Params.DeadPeerTimeout)
			}

			r.write(b, []byte("the other direction"))
			r.ok(b.CloseWrite())
			r.readToEOF(a, []byte("the other direction"))
			r.readToEOF(b, data)
			r.ok(rest())
		})
	}
}

func TestDeadlinesLeaveTheStreamUsable(t *testing.T) {
	r := newRig(t)
	a, b := r.pair(stream.Config{})
	for _, wait := range []time.Duration{-time.Hour, 10 * time.Millisecond} {
		r.ok(a.SetReadDeadline(time.Now().Add(wait)))
		_, err := a.Read(make([]byte, 1))
		r.fails(err, cmerr.Timeout, "i/o timeout")
		e := err.(*net.OpError) //nolint:errorlint // as net/http asserts it
		if !errors.Is(err, os.ErrDeadlineExceeded) || !e.Timeout() || !e.Temporary() || e.Op != "read" {
			t.Errorf("%#v is not like package net's error for a deadline", e)
		}
	}
	r.ok(a.SetReadDeadline(time.Time{}))
	r.write(b, []byte("late"))
	r.ok(b.Close())
	r.readToEOF(a, []byte("late"))
}

func TestMemoryIsBounded(t *testing.T) {
	const streams, buffer = 50, 256 << 10
	heap := func() int {
		runtime.GC()
		runtime.GC() // the first only ages the pools
		var stats runtime.MemStats
		runtime.ReadMemStats(&stats)
		return int(stats.HeapAlloc)
	}
	r, data := newRig(t), noise(2*buffer)
	l, before := r.listen(stream.Config{ReadBuffer: buffer}), heap()
	// share divides the heap's growth by n. It gives borrowed buffers time to come back if that is over limit.
	share := func(n, limit int) int {
		each := (heap() - before) / n
		for end := time.Now().Add(2 * time.Second); each > limit && time.Now().Before(end); {
			each = (heap() - before) / n
		}
		return each
	}
	var dialled, accepted []*stream.Conn
	for range streams {
		dialled = append(dialled, r.dial(l.Addr(), stream.Config{}))
		accepted = append(accepted, r.accept(l))
	}
	const fresh = 72 << 10 // as the manual says
	if each := share(2*streams, fresh); each > fresh {
		t.Errorf("a new stream takes %d bytes, want at most %d", each, fresh)
	}
	for i := range streams {
		wrote := background(func() error { _, err := dialled[i].Write(data); return err })
		_, err := io.CopyN(io.Discard, accepted[i], int64(len(data)))
		r.ok(errors.Join(err, wrote()))
	}
	if each := share(streams, buffer+2*fresh); each > buffer+2*fresh {
		t.Errorf("two ends of a used stream take %d bytes, with a ReadBuffer of %d at the one that read", each, buffer)
	}
	runtime.KeepAlive(data)
}

func TestBadConfig(t *testing.T) {
	r := newRig(t)
	for text, cfg := range map[string]stream.Config{
		"ReadBuffer is -1":       {ReadBuffer: -1},
		"WriteBuffer 4095":       {WriteBuffer: 4095},
		"from 4 KiB to 1 GiB":    {ReadBuffer: 1<<30 + 1},
		"must leave them unset":  {Params: cm.Params{PrivateData: []byte("x")}},
		"IRD 100000 is out of r": {Params: cm.Params{IRD: 100_000}},
	} {
		_, err := stream.Dial(r.ctx, r.m, "127.0.0.1:1", cfg)
		r.fails(err, cmerr.Invalid, text)
		_, err = stream.Listen(r.ctx, r.m, "127.0.0.1:0", cfg)
		r.fails(err, cmerr.Invalid, text)
	}
}
