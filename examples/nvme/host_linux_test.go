package main

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/examples/nvme/internal/host"
	"github.com/warpcm/warpcm/examples/nvme/internal/nvmf"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/transport"
)

func TestHostRefusesUnusableTargets(t *testing.T) {
	for want, change := range map[string]func(*fakeTarget){
		"is no reply":                func(f *fakeTarget) { f.reply = []byte("hello") },
		"target has room for no":     func(f *fakeTarget) { f.reply = nvmf.Reply{}.Bytes() },
		"requires authentication":    func(f *fakeTarget) { f.connectResult |= 1 << 17 },
		"lacks the NVM command set":  func(f *fakeTarget) { f.capabilities = 127 },
		"queues have room for no":    func(f *fakeTarget) { f.capabilities = nvmf.CAPCommandsNVM },
		"reports a fatal error":      func(f *fakeTarget) { f.status |= nvmf.CSTSFatal },
		"7 in Connect, and 8 in":     func(f *fakeTarget) { f.controller.ID++ },
		"no keyed descriptors":       func(f *fakeTarget) { f.controller.SGLs = nvmf.SGLSupported },
		"no keep-alive timer":        func(f *fakeTarget) { f.controller.KeepAliveUnit = 0 },
		"is not active":              func(f *fakeTarget) { f.namespace.Blocks = 0 },
		"has metadata":               func(f *fakeTarget) { f.namespace.Metadata = 8 },
		"has blocks of 2^0 bytes":    func(f *fakeTarget) { f.namespace.BlockShift = 0 },
		"has blocks of 2^255 bytes":  func(f *fakeTarget) { f.namespace.BlockShift = 255 },
		"which is more than 2^63":    func(f *fakeTarget) { f.namespace.Blocks = 1 << 54 },
		"to the transfer size, 8192": func(f *fakeTarget) { f.namespace.BlockShift, f.controller.MaxTransfer = 14, 1 },
	} {
		t.Run(want, func(t *testing.T) {
			f := startFake(t, change)
			c, err := f.tryConnect(t, host.Config{})
			if err == nil {
				_, err = c.Namespace(f.ctx, 1)
			}
			wantError(t, err, want)
		})
	}
}

func TestHostWorksOutLimits(t *testing.T) {
	const depth, transfer = 100, 1 << 20
	for _, tt := range []struct {
		change func(*fakeTarget)
		want   [3]int
	}{
		{nil, [3]int{depth, transfer, 0}},
		{func(f *fakeTarget) { f.capabilities = nvmf.CAPCommandsNVM | 3 }, [3]int{3, transfer, 0}},
		{func(f *fakeTarget) { f.controller.MaxCommands = 5 }, [3]int{5, transfer, 0}},
		{func(f *fakeTarget) { f.reply = nvmf.Reply{RecvSize: 2}.Bytes() }, [3]int{2, transfer, 0}},
		{func(f *fakeTarget) { f.controller.MaxTransfer = 255 }, [3]int{depth, transfer, 0}},
		{func(f *fakeTarget) { f.controller.MaxTransfer, f.capabilities = 1, f.capabilities|2<<nvmf.CAPPageShift }, [3]int{depth, 32 << 10, 0}},
		{func(f *fakeTarget) { f.controller.CapsuleSize = 0 }, [3]int{depth, transfer, 0}},
		{func(f *fakeTarget) { f.controller.CapsuleSize = 1<<32 - 1 }, [3]int{depth, transfer, transfer}},
		{func(f *fakeTarget) { f.controller.CapsuleSize, f.controller.CapsuleOffset = 260, 1 }, [3]int{depth, transfer, 0}},
		{func(f *fakeTarget) { f.controller.CapsuleSize, f.controller.SGLs = 260, nvmf.SGLKeyed }, [3]int{depth, transfer, 0}},
	} {
		c, _ := startFake(t, tt.change).connect(t, host.Config{Depth: depth, MaxTransfer: transfer})
		if got := [3]int{c.Limits.Depth, c.Limits.MaxTransfer, c.Limits.InCapsule}; got != tt.want {
			t.Errorf("the limits are %v, want %v", got, tt.want)
		}
		labtest.Check(t, c.Close())
	}
}

func TestHostFillsTheQueueWithFreshKeys(t *testing.T) {
	const depth, rounds, transfer, tail = 20, 3, 8192, 1024
	f := startFake(t, func(f *fakeTarget) {
		f.capabilities, f.controller.MaxTransfer, f.controller.CapsuleSize = nvmf.CAPCommandsNVM|depth, 1, (64+tail)/16
	})
	_, ns := f.connect(t, host.Config{})
	want := randomBytes(rounds*depth*transfer + tail)
	done := inBackground(func() error {
		_, err := ns.CopyFrom(f.ctx, bytes.NewReader(want), 0, 0)
		return err
	})

	got, keys := make([]byte, len(want)), map[uint32]bool{}
	for range rounds {
		var batch []fakeCommand
		for range depth { // none is answered until all have come
			c := await(t, f.lab, f.commands)
			if c.Data.Type != nvmf.KeyedInvalidate || c.Data.Length != transfer || keys[c.Data.Key] {
				t.Fatalf("the descriptor is %+v", c.Data)
			}
			labtest.Check(t, c.conn.Read(f.ctx, got[c.IO().Start*512:][:transfer], c.remote()))
			batch, keys[c.Data.Key] = append(batch, c), true
		}
		if len(f.commands) > 0 {
			t.Fatal("the host overran the queue")
		}
		for i := range batch {
			batch[depth-1-i].respond(nvmf.Success, 0)
		}
	}
	last := await(t, f.lab, f.commands)
	copy(got[last.IO().Start*512:], last.inCapsule)
	last.respond(nvmf.Success, 0)
	if labtest.Check(t, await(t, f.lab, done)); !bytes.Equal(got, want) {
		t.Error("the target got the wrong bytes")
	}
}

func TestHostRevokesKeys(t *testing.T) {
	for _, status := range []nvmf.Status{nvmf.Success, nvmf.InvalidNamespace} {
		f, buf := startFake(t, nil), make([]byte, 512)
		c, ns := f.connect(t, host.Config{})
		done := inBackground(func() error { return ns.Read(f.ctx, buf, 0) })
		read := await(t, f.lab, f.commands)
		read.respond(status, 0)
		if err := await(t, f.lab, done); (err == nil) != (status == nvmf.Success) || err != nil && !errors.Is(err, status) {
			t.Errorf("got %v, want %v", err, status)
		}
		read.do(transport.SendWR{Op: transport.Write, Buf: []byte("late"), Remote: read.remote()})
		if await(t, f.lab, c.Done()); !errors.Is(c.Err(), cmerr.Terminated) || buf[0] != 0 {
			t.Errorf("a Write after the response gave %v, and left %.4q", c.Err(), buf)
		}
	}
}

// Each case has a Read and a Write in flight, and must fail at least the Read.
func TestHostSurvivesMisbehaviour(t *testing.T) {
	response := func(c fakeCommand) []byte { return nvmf.Response{ID: c.ID}.Bytes() }
	for _, tt := range []struct {
		name, want string
		misbehave  func(read, write fakeCommand)
	}{
		{"short response", "a response has 15 bytes", func(r, _ fakeCommand) { r.do(transport.SendWR{Buf: response(r)[:15]}) }},
		{"long response", "Terminate", func(r, _ fakeCommand) { r.do(transport.SendWR{Buf: append(response(r), 0)}) }},
		{"unknown ID", "999, which is not in flight", func(r, _ fakeCommand) { r.ID = 999; r.respond(0, 0) }},
		{"two responses", "not in flight", func(_, w fakeCommand) { w.respond(0, 0); w.respond(0, 0) }},
		{"wrong key", "another command's key", func(r, w fakeCommand) {
			r.do(transport.SendWR{Op: transport.SendInvalidate, STag: w.Data.Key, Buf: response(r)})
		}},
		{"wrong direction", "Terminate", func(_, w fakeCommand) {
			w.do(transport.SendWR{Op: transport.Write, Buf: []byte{1}, Remote: w.remote()})
		}},
		{"too much data", "Terminate", func(r, _ fakeCommand) {
			r.Data.Length++
			r.do(transport.SendWR{Op: transport.Write, Buf: make([]byte, r.Data.Length), Remote: r.remote()})
		}},
		{"close", "the target closed the connection", func(r, _ fakeCommand) { r.conn.Close() }},
		{"reset", "reset", func(r, _ fakeCommand) { r.conn.QP().Abort(nil) }},
	} {
		t.Run(tt.name, func(t *testing.T) {
			labtest.CheckLeaks(t)
			f := startFake(t, nil)
			c, ns := f.connect(t, host.Config{})
			readDone := inBackground(func() error { return ns.Read(f.ctx, make([]byte, 512), 0) })
			read := await(t, f.lab, f.commands)
			writeDone := inBackground(func() error { return ns.Write(f.ctx, make([]byte, 512), 0, 0) })
			tt.misbehave(read, await(t, f.lab, f.commands))
			wantError(t, await(t, f.lab, readDone), tt.want)
			_ = await(t, f.lab, writeDone)
			wantError(t, ns.Flush(f.ctx), tt.want)
			wantError(t, c.Close(), tt.want)
		})
	}
}

func TestHostGivesUpOnSilence(t *testing.T) {
	t.Parallel()
	const limit = 200 * time.Millisecond
	for _, tt := range []struct {
		want   string
		change func(*fakeTarget)
		config host.Config
	}{
		{"no response within 200ms", nil, host.Config{Timeout: limit}},
		{"status is still 0x0", func(f *fakeTarget) { f.status = 0 }, host.Config{Timeout: limit}},
		{"Keep Alive: no response within 200ms", func(f *fakeTarget) { f.keepAlive = func(fakeCommand) {} }, host.Config{KeepAlive: limit}},
	} {
		f := startFake(t, tt.change)
		labtest.Eventually(t, func() error { // on a busy machine, an earlier step may run out of time
			c, err := f.tryConnect(t, tt.config)
			var ns *host.Namespace
			if err == nil {
				ns, err = c.Namespace(f.ctx, 1)
			}
			if err == nil {
				err = ns.Flush(f.ctx)
			}
			if err == nil || !strings.Contains(err.Error(), tt.want) {
				return fmt.Errorf("got the error %v, want %q", err, tt.want)
			}
			return nil
		})
	}
}
