package main

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sync/errgroup"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/transport"
)

func TestMain(m *testing.M) {
	labtest.Roles(map[string]func([]string) error{"kv": run})
	labtest.Main(m)
}

func start(t *testing.T, args ...string) *labtest.Process {
	return labtest.Self(t).Start(labtest.RoleCommand("kv", args...))
}

func startServer(t *testing.T) (*labtest.Process, string) {
	p := start(t, "serve", "127.0.0.1:0")
	return p, p.Await(`listening on (\S+)\n`)[1]
}

func connect(t *testing.T, addrs ...string) (context.Context, *client) {
	ctx, cancel := context.WithTimeout(t.Context(), labtest.Patience)
	t.Cleanup(cancel)
	m, err := cm.Open(cm.Config{})
	labtest.Check(t, err)
	t.Cleanup(func() { m.Close() })
	c, err := dial(ctx, m, addrs)
	labtest.Check(t, err)
	return ctx, c
}

func TestCommands(t *testing.T) {
	server, addr := startServer(t)
	start(t, "put", addr, "colour", "red").Succeed()
	start(t, "put", addr, "colour", "teal").Succeed()
	want := "\"colour\" = \"teal\"\n\"shape\" is not set\n"
	if got := start(t, "get", addr, "colour", "shape").Succeed(); got != want {
		t.Errorf("get printed %q, want %q", got, want)
	}
	if p := start(t, "put", addr, "k", strings.Repeat("x", slotSize)); p.Exit() == 0 || !strings.Contains(p.Stderr(), "limit is 2040") {
		t.Errorf("an oversized put said %q", p.Stderr())
	}
	labtest.Check(t, server.Signal(os.Interrupt))
	server.Succeed()
}

func TestGetsAreReadsFromEveryShard(t *testing.T) {
	_, a := startServer(t)
	_, b := startServer(t)
	ctx, c := connect(t, a, b)
	want := make(map[string]string)
	for i := range 1000 {
		key, value := fmt.Sprint("key", i), strings.Repeat("v", i)
		want[key] = value
		labtest.Check(t, c.put(ctx, key, value))
	}
	got, err := c.get(ctx, append(slices.Collect(maps.Keys(want)), "absent", "")...)
	labtest.Check(t, err)
	if !maps.Equal(got, want) {
		t.Errorf("got %d values that differ from the %d that were put", len(got), len(want))
	}
	var sends uint64
	for _, s := range c.shards {
		sent := s.conn.QP().Stats().Sent
		if sent.Sends == 0 || sent.Reads < sent.Sends {
			t.Errorf("%v got %d PUTs and %d Reads", s.conn.RemoteAddr(), sent.Sends, sent.Reads)
		}
		sends += sent.Sends
	}
	if sends != 1000 {
		t.Errorf("%d messages were sent, want only the 1000 PUTs", sends)
	}
}

// At this MTU a slot is several segments, so a Read can tear.
func TestGetNeverMixesTwoPuts(t *testing.T) {
	peer := labtest.NewHost(t, "server")
	self := labtest.Self(t)
	labtest.Pair(self, peer, 1280)
	defer func() { labtest.Check(t, self.Netlink.LinkDel(self.Link("eth0"))) }()
	addr := peer.Start(labtest.RoleCommand("kv", "serve", "192.0.2.2:0")).Await(`listening on (\S+)\n`)[1]
	ctx, writer := connect(t, addr)
	_, reader := connect(t, addr)
	version := func(b byte) string { return strings.Repeat(string(b), 2000) }
	labtest.Check(t, writer.put(ctx, "k", version('a')))

	var g errgroup.Group
	g.Go(func() error {
		for i := range 1000 {
			if err := writer.put(ctx, "k", version('a'+byte(i%26))); err != nil {
				return err
			}
		}
		return nil
	})
	for range 1000 {
		got, err := reader.get(ctx, "k")
		labtest.Check(t, err)
		if v := got["k"]; v == "" || v != version(v[0]) {
			t.Fatalf("got %q", v)
		}
	}
	labtest.Check(t, g.Wait())
}

func TestTornSlotIsReadAgain(t *testing.T) {
	older, _ := encodeSlot("k", "aaaaaaaa")
	newer, _ := encodeSlot("k", "bbbbbbbb")
	l := lookup{key: "k"}
	copy(l.slot[:], older)
	copy(l.slot[:], newer[:12])
	found := map[string]string{}
	for range maxTorn {
		if over, err := l.advance(found); over || err != nil || l.probe != 0 {
			t.Fatalf("a torn slot gave %v, %v and probe %d", over, err, l.probe)
		}
	}
	if _, err := l.advance(found); !errors.Is(err, errTorn) || len(found) > 0 {
		t.Errorf("a damaged slot gave %v and %v", err, found)
	}
}

func TestFullTableLosesNothing(t *testing.T) {
	_, addr := startServer(t)
	ctx, c := connect(t, addr)
	var keys []string
	for i := 0; len(keys) <= maxProbes; i++ {
		if key := fmt.Sprint(i); slotOffset(key, 0) == (slots-1)*slotSize {
			keys = append(keys, key)
		}
	}
	for _, key := range keys[:maxProbes] {
		labtest.Check(t, c.put(ctx, key, "v"))
	}
	if err := c.put(ctx, keys[maxProbes], "v"); err == nil || !strings.Contains(err.Error(), "full") {
		t.Errorf("one key too many: %v", err)
	}
	if got, err := c.get(ctx, keys...); err != nil || len(got) != maxProbes {
		t.Errorf("got %d keys and %v, want %d", len(got), err, maxProbes)
	}
}

func TestGetFailsWhenTheServerDies(t *testing.T) {
	server, addr := startServer(t)
	ctx, c := connect(t, addr)
	server.Kill()
	if _, err := c.get(ctx, "k"); !errors.Is(err, transport.ErrFlushed) {
		t.Errorf("got %v, want a flushed Read", err)
	}
}

func FuzzDecodeSlot(f *testing.F) {
	good, _ := encodeSlot("key", "value")
	f.Add(good)
	f.Add(good[:9])
	f.Add(make([]byte, slotSize))
	f.Fuzz(func(t *testing.T, b []byte) {
		b = b[:min(len(b), slotSize)]
		if key, value, err := decodeSlot(b); err == nil && key != "" {
			if again, err := encodeSlot(key, value); err != nil || !strings.HasPrefix(string(b), string(again)) {
				t.Errorf("%x was encoded again as %x, %v", b, again, err)
			}
		}
	})
}
