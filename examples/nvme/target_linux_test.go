package main

import (
	"bytes"
	"errors"
	"fmt"
	"log/slog"
	"strings"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/examples/nvme/internal/host"
	"github.com/warpcm/warpcm/examples/nvme/internal/nvmf"
	"github.com/warpcm/warpcm/examples/nvme/internal/target"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

var (
	keepAlive  = nvmf.Command{Opcode: nvmf.OpKeepAlive}
	flush      = nvmf.Command{Opcode: nvmf.OpFlush, Namespace: 1}
	readBlock  = nvmf.IO{Blocks: 1}.Command(nvmf.OpRead, 1)
	writeBlock = nvmf.IO{Blocks: 1}.Command(nvmf.OpWrite, 1)
)

func rejection(err error) nvmf.Rejection {
	if e, ok := errors.AsType[*cmerr.Error](err); ok && e.Reject != nil {
		return nvmf.ParseRejection(e.Reject.PrivateData)
	}
	return 0
}

func TestTargetChecksPrivateData(t *testing.T) {
	l, good := startTarget(t, target.Config{}), nvmf.Request{RecvSize: 32, SendSize: 31}
	for _, tt := range []struct {
		request nvmf.Request
		params  cm.Params
		want    nvmf.Rejection
	}{
		{good, cm.Params{PrivateData: []byte{}}, nvmf.RejectLength},
		{good, cm.Params{PrivateData: good.Bytes()[:31]}, nvmf.RejectLength},
		{good, cm.Params{PrivateData: append([]byte{1}, good.Bytes()[1:]...)}, nvmf.RejectFormat},
		{good, cm.Params{IRD: cm.NoReads}, nvmf.RejectIRD},
		{nvmf.Request{Queue: 5, RecvSize: 32, SendSize: 31}, cm.Params{}, nvmf.RejectQueue},
		{nvmf.Request{RecvSize: 1}, cm.Params{}, nvmf.RejectSendSize},
		{nvmf.Request{RecvSize: 33, SendSize: 32}, cm.Params{}, nvmf.RejectSendSize},
		{nvmf.Request{Queue: 1, RecvSize: 129, SendSize: 128}, cm.Params{}, nvmf.RejectSendSize},
		{nvmf.Request{RecvSize: 30, SendSize: 31}, cm.Params{}, nvmf.RejectRecvSize},
	} {
		if _, err := l.dialRaw(tt.request, tt.params); rejection(err) != tt.want {
			t.Errorf("%+v: got %v, want %v", tt.request, err, tt.want)
		}
	}
}

func TestTargetChecksConnect(t *testing.T) {
	l := startTarget(t, target.Config{})
	admin, id := l.rawController(t, 0)
	_, otherID := l.rawController(t, 0)
	admin.want(nvmf.Success, nvmf.Command{Opcode: nvmf.OpSetFeatures, CDW10: nvmf.FeatureQueues, CDW11: 9<<16 | 1}, nil)

	type fields struct {
		nvmf.Connect
		nvmf.ConnectData
	}
	for queue, controller := range []uint16{nvmf.NewController, id} {
		q, good := l.raw(t, uint16(queue), id), fields{nvmf.Connect{Queue: uint16(queue), Size: 31}, identity(controller)}
		refused := func(param uint64, change func(*fields)) {
			t.Helper()
			f := good
			change(&f)
			if r := q.want(nvmf.ConnectInvalidParam, f.Command(), f.Bytes()); r.Result != param || !r.DoNotRetry {
				t.Errorf("%+v: got %+v, want the parameter %#x", f, r, param)
			}
		}
		refused(nvmf.ParamQueue, func(f *fields) { f.Queue++ })
		refused(nvmf.ParamSize, func(f *fields) { f.Size = 0 })
		refused(nvmf.ParamSize, func(f *fields) { f.Size = 32 })
		refused(nvmf.ParamSubsystem, func(f *fields) { f.Subsystem += "2" })
		refused(nvmf.ParamHost, func(f *fields) { f.Host = "" })
		refused(nvmf.ParamHost, func(f *fields) { f.Host = "\x1b[2J" })
		refused(nvmf.ParamHost, func(f *fields) { f.Host = strings.Repeat("x", 256) })
		refused(nvmf.ParamController, func(f *fields) { f.Controller = 99 })
		refused(nvmf.ParamController, func(f *fields) { f.Controller = otherID })
		if queue > 0 {
			refused(nvmf.ParamHost, func(f *fields) { f.Host = "another" })
			refused(nvmf.ParamHostID, func(f *fields) { f.HostID[15]++ })
		}
		q.want(nvmf.ConnectBadFormat, nvmf.Connect{Format: 1}.Command(), good.Bytes())
		q.want(nvmf.InvalidSGLLength, good.Command(), good.Bytes()[1:])
		q.want(nvmf.SequenceError, keepAlive, nil)
		q.want(nvmf.SequenceError, readBlock, make([]byte, 512))
		if r := q.want(nvmf.Success, good.Command(), good.Bytes()); r.Head != 1 || r.Queue != good.Queue {
			t.Errorf("the response to Connect is %+v", r)
		}
		q.want(nvmf.SequenceError, good.Command(), good.Bytes())
	}

	// Queue 1 is now taken, and only two were granted.
	l.raw(t, 1, id).want(nvmf.SequenceError, nvmf.Connect{Queue: 1, Size: 1}.Command(), identity(id).Bytes())
	l.raw(t, 3, id).want(nvmf.ConnectInvalidParam, nvmf.Connect{Queue: 3, Size: 1}.Command(), identity(id).Bytes())
	l.raw(t, 2, 0).want(nvmf.Success, nvmf.Connect{Queue: 2, Size: 1}.Command(), identity(id).Bytes())
}

func TestTargetChecksState(t *testing.T) {
	l := startTarget(t, target.Config{})
	admin, id := l.rawController(t, 0)
	for _, step := range [][2]uint64{{0, 0}, {enable | nvmf.CCShutdownNormal, nvmf.CSTSShutdownComplete}} {
		io := l.rawIO(t, id, 1)
		if status := admin.configure(step[0]); status != step[1] {
			t.Errorf("CC %#x gave CSTS %#x, want %#x", step[0], status, step[1])
		}
		await(t, l, io.conn.Done())
		admin.want(nvmf.SequenceError, keepAlive, nil)
		l.raw(t, 1, id).want(nvmf.SequenceError, nvmf.Connect{Queue: 1, Size: 1}.Command(), identity(id).Bytes())
		admin.configure(0)
		if status := admin.configure(enable | 1<<nvmf.CCPageShift); status != nvmf.CSTSFatal {
			t.Errorf("a page size that CAP does not offer gave CSTS %#x", status)
		}
		admin.configure(0)
		admin.configure(enable)
	}
	io := l.rawIO(t, id, 1)
	admin.conn.Close()
	await(t, l, io.conn.Done())
}

func TestTargetChecksAdminCommands(t *testing.T) {
	l := startTarget(t, target.Config{})
	q, id := l.rawController(t, 0)
	identify := func(what, namespace uint32) nvmf.Command {
		return nvmf.Command{Opcode: nvmf.OpIdentify, CDW10: what, Namespace: namespace}
	}
	features := func(cdw10, cdw11 uint32) nvmf.Command {
		return nvmf.Command{Opcode: nvmf.OpSetFeatures, CDW10: cdw10, CDW11: cdw11}
	}
	event := nvmf.Command{Opcode: nvmf.OpAsyncEvent}
	for _, tt := range []struct {
		want    nvmf.Status
		command nvmf.Command
		length  int
	}{
		{nvmf.InvalidOpcode, readBlock, 512},
		{nvmf.InvalidOpcode, nvmf.Property{}.Command(5), 0},
		{nvmf.InvalidField, nvmf.Property{Offset: nvmf.PropCAP}.Command(nvmf.FabricsPropertyGet), 0},
		{nvmf.InvalidField, nvmf.Property{Offset: nvmf.PropCC, Width: 1}.Command(nvmf.FabricsPropertyGet), 0},
		{nvmf.InvalidField, nvmf.Property{Offset: 0x1000}.Command(nvmf.FabricsPropertyGet), 0},
		{nvmf.InvalidField, nvmf.Property{Offset: nvmf.PropCSTS}.Command(nvmf.FabricsPropertySet), 0},
		{nvmf.InvalidSGLLength, nvmf.Property{Offset: nvmf.PropVS}.Command(nvmf.FabricsPropertyGet), 1},
		{nvmf.InvalidField, identify(0x55, 0), 4096},
		{nvmf.InvalidSGLLength, identify(nvmf.IdentifyController, 0), 4095},
		{nvmf.InvalidNamespace, identify(nvmf.IdentifyNamespace, 2), 4096},
		{nvmf.InvalidNamespace, identify(nvmf.IdentifyNamespaceIDs, 0), 4096},
		{nvmf.InvalidNamespace, identify(nvmf.IdentifyNamespaceList, nvmf.AllNamespaces), 4096},
		{nvmf.InvalidField, features(1, 0), 0},
		{nvmf.InvalidField, features(nvmf.FeatureQueues, 0xffff), 0},
		{nvmf.FeatureNotSaveable, features(nvmf.FeatureQueues|1<<31, 0), 0},
		{nvmf.InvalidSGLLength, features(nvmf.FeatureQueues, 0), 1},
		{nvmf.InvalidSGLLength, keepAlive, 1},
		{nvmf.InvalidSGLLength, event, 1},
	} {
		q.want(tt.want, tt.command, make([]byte, tt.length))
	}
	if r := q.want(nvmf.Success, features(nvmf.FeatureQueues, 99<<16|99), nil); r.Result != 3<<16|3 {
		t.Errorf("asking for 100 queues gave %#x, want 4 of each kind", r.Result)
	}
	l.rawIO(t, id, 4)
	q.want(nvmf.SequenceError, features(nvmf.FeatureQueues, 0), nil)
	labtest.Check(t, q.conn.Send(l.ctx, q.prepare(event, nil).Bytes()))
	q.want(nvmf.TooManyAsyncEvents, event, nil)
	q.want(nvmf.Success, keepAlive, nil)
}

func TestTargetChecksIO(t *testing.T) {
	const blocks = diskSize / 512
	l := startTarget(t, target.Config{})
	_, id := l.rawController(t, 0)
	q, block := l.rawIO(t, id, 1), make([]byte, 512)
	l.file.intercept(func(call string) error {
		t.Errorf("a bad command led to a %s", call)
		return nil
	})

	for _, opcode := range []uint8{nvmf.OpRead, nvmf.OpWrite} {
		for io, want := range map[nvmf.IO]nvmf.Status{
			{Start: blocks, Blocks: 1}:     nvmf.OutOfRange,
			{Start: blocks - 1, Blocks: 2}: nvmf.OutOfRange,
			{Start: 1<<64 - 1, Blocks: 2}:  nvmf.OutOfRange, // the sum wraps
			{Start: 1 << 55, Blocks: 1}:    nvmf.OutOfRange, // the offset in bytes wraps
			{Blocks: 257}:                  nvmf.InvalidField,
			{Blocks: 1, Flags: 1 << 13}:    nvmf.InvalidField,
		} {
			q.want(want, io.Command(opcode, 1), make([]byte, io.Blocks*512))
		}
		one := nvmf.IO{Blocks: 1, Flags: nvmf.FUA}
		for _, namespace := range []uint32{0, 2, nvmf.AllNamespaces} {
			q.want(nvmf.InvalidNamespace, one.Command(opcode, namespace), block)
		}
		for _, length := range []int{0, 511, 513} {
			q.want(nvmf.InvalidSGLLength, one.Command(opcode, 1), make([]byte, length))
		}
	}
	q.want(nvmf.InvalidNamespace, nvmf.Command{Opcode: nvmf.OpFlush, Namespace: 2}, nil)
	q.want(nvmf.InvalidSGLLength, flush, block)
	q.want(nvmf.InvalidOpcode, keepAlive, nil)
	q.want(nvmf.InvalidOpcode, nvmf.Property{Offset: nvmf.PropCC}.Command(nvmf.FabricsPropertySet), nil)

	inCapsule := func(offset uint64, length uint32) func(*nvmf.Command) {
		return func(c *nvmf.Command) { c.Data = nvmf.Descriptor{Type: nvmf.InCapsule, Address: offset, Length: length} }
	}
	for _, tt := range []struct {
		want    nvmf.Status
		command nvmf.Command
		change  func(*nvmf.Command)
		data    []byte
	}{
		{nvmf.InvalidField, writeBlock, func(c *nvmf.Command) { c.Flags = 0 }, nil},
		{nvmf.InvalidField, writeBlock, func(c *nvmf.Command) { c.Flags |= 1 }, nil},
		{nvmf.InvalidField, writeBlock, func(c *nvmf.Command) { c.Data.Address = 1<<64 - 1 }, nil},
		{nvmf.InvalidField, writeBlock, func(*nvmf.Command) {}, block},
		{nvmf.InvalidSGLType, writeBlock, func(c *nvmf.Command) { c.Data.Type = 0x41 }, nil},
		{nvmf.InvalidSGLType, readBlock, inCapsule(0, 512), block},
		{nvmf.InvalidSGLLength, writeBlock, inCapsule(0, 512), block[1:]},
		{nvmf.InvalidSGLLength, writeBlock, inCapsule(1, 512), block},
		{nvmf.InvalidSGLLength, writeBlock, inCapsule(0, 1<<24|512), block},
		{nvmf.InvalidSGLOffset, writeBlock, inCapsule(1<<64-512, 512), block},
	} {
		c := q.prepare(tt.command, block)
		tt.change(&c)
		q.wantExactly(tt.want, c, tt.data)
	}

	l.file.intercept(nil)
	c, capsule := q.prepare(writeBlock, nil), randomBytes(600)
	inCapsule(88, 512)(&c)
	q.wantExactly(nvmf.Success, c, capsule)
	if q.want(nvmf.Success, readBlock, block); !bytes.Equal(block, capsule[88:]) {
		t.Error("in-capsule data at an offset was not written")
	}
}

func TestTargetEndsBrokenQueues(t *testing.T) {
	l := startTarget(t, target.Config{})
	admin, id := l.rawController(t, 0)
	before, _ := l.file.contents()
	badKey := writeBlock
	badKey.Flags, badKey.Data = nvmf.FlagSGL, nvmf.Descriptor{Type: nvmf.Keyed, Length: 512, Key: 1}
	for i, capsule := range [][]byte{nil, make([]byte, 63), make([]byte, 64+4097), badKey.Bytes()} {
		if r, _, err := l.rawIO(t, id, uint16(i+1)).exchange(capsule); err == nil || l.ctx.Err() != nil {
			t.Errorf("a capsule of %d bytes gave %+v and %v", len(capsule), r, err)
		}
	}
	admin.want(nvmf.Success, keepAlive, nil)
	if after, _ := l.file.contents(); !bytes.Equal(after, before) {
		t.Error("the file has changed")
	}
}

func TestTargetIsBounded(t *testing.T) {
	l := startTarget(t, target.Config{MaxControllers: 1})
	first, _ := l.connect(t, host.Config{})
	if _, err := l.tryConnect(t, host.Config{}); !errors.Is(err, nvmf.ConnectBusy) {
		t.Errorf("a second controller gave %v", err)
	}

	// One controller may have five connections, and the first has two.
	var idle []*cm.Conn
	labtest.Eventually(t, func() error {
		if conn, err := l.dialRaw(nvmf.Request{RecvSize: 2, SendSize: 1}, cm.Params{}); err == nil {
			idle = append(idle, conn)
		}
		if len(idle) < 3 {
			return fmt.Errorf("only %d connections were accepted", len(idle))
		}
		return nil
	})
	_, err := l.tryConnect(t, host.Config{})
	wantError(t, err, "rejected queue 0: no resources (reject reason 6)")

	for _, conn := range idle {
		conn.Close()
	}
	labtest.Check(t, first.Close())
	labtest.Eventually(t, func() error {
		_, err := l.tryConnect(t, host.Config{})
		return err
	})
}

// The data of the keyed writes arrives behind capsules that no worker is free to take.
func TestTargetTakesAFullQueue(t *testing.T) {
	const workers, depth = 32, 127
	l := startTarget(t, target.Config{})
	_, id := l.rawController(t, 0)
	conn, err := l.dialRaw(nvmf.Request{Queue: 1, RecvSize: depth + 1, SendSize: depth}, cm.Params{})
	labtest.Check(t, err)
	q, want := &rawQueue{l, t, conn}, randomBytes(depth*4096)
	q.want(nvmf.Success, nvmf.Connect{Queue: 1, Size: depth}.Command(), identity(id).Bytes())

	_, release := l.file.hold(t, "sync")
	for i := range depth {
		data := want[i*4096:][:4096]
		c := q.prepare(nvmf.IO{Start: uint64(i * 8), Blocks: 8, Flags: nvmf.FUA}.Command(nvmf.OpWrite, 1), data)
		if c.ID = uint16(i); i/workers == 1 {
			data = nil
		} else {
			c.Data = nvmf.Descriptor{Type: nvmf.InCapsule, Length: 4096}
		}
		labtest.Check(t, conn.Send(l.ctx, append(c.Bytes(), data...)))
	}
	release()
	for range depth {
		_, err := conn.RecvMessage(l.ctx)
		labtest.Check(t, err)
	}
	if _, durable := l.file.contents(); !bytes.HasPrefix(durable, want) {
		t.Error("the file has the wrong bytes")
	}
}

func TestTargetDropsAQueueThatNeverConnects(t *testing.T) {
	l := startTarget(t, target.Config{Timeout: 50 * time.Millisecond})
	await(t, l, l.raw(t, 0, 0).conn.Done())
}

// FuzzTarget sends a capsule to each kind of queue. Its key, if it has one, is valid.
func FuzzTarget(f *testing.F) {
	for _, c := range []nvmf.Command{
		keepAlive, flush, readBlock, writeBlock, nvmf.Connect{Size: 1}.Command(), {Opcode: nvmf.OpSetFeatures, CDW10: nvmf.FeatureQueues},
		{Opcode: nvmf.OpIdentify, Namespace: 1}, nvmf.Property{Offset: nvmf.PropCC}.Command(nvmf.FabricsPropertySet),
	} {
		for _, length := range []uint32{0, 512, 1024, 4096} {
			c.Flags, c.Data = nvmf.FlagSGL, nvmf.Descriptor{Type: nvmf.KeyedInvalidate, Length: length}
			f.Add(c.Bytes())
		}
		c.Data = nvmf.Descriptor{Type: nvmf.InCapsule, Length: 1024}
		f.Add(append(c.Bytes(), identity(nvmf.NewController).Bytes()...))
	}
	f.Fuzz(func(t *testing.T, capsule []byte) {
		c, inCapsule, err := nvmf.ParseCapsule(capsule)
		if err != nil || len(inCapsule) > 4096 || c.Opcode == nvmf.OpAsyncEvent {
			return // these get no response
		}
		l := startTarget(t, target.Config{Size: 16 << 10, Log: slog.New(slog.DiscardHandler)})
		before, _ := l.file.contents()
		admin, id := l.rawController(t, 0)
		wrote := false
		for _, q := range []*rawQueue{l.raw(t, 0, 0), l.rawIO(t, id, 1), admin} {
			if c.Data.Type != nvmf.InCapsule {
				valid := q.prepare(c, make([]byte, min(c.Data.Length, 16<<10))).Data
				c.Data.Address, c.Data.Key = valid.Address, valid.Key
			}
			r, _, err := q.exchange(append(c.Bytes(), inCapsule...))
			if err != nil || r.ID != c.ID {
				t.Fatalf("%+v gave %+v and %v", c, r, err)
			}
			wrote = wrote || c.Opcode == nvmf.OpWrite && r.Status == nvmf.Success
		}
		if after, _ := l.file.contents(); !wrote && !bytes.Equal(after, before) {
			t.Errorf("%+v changed the file", c)
		}
	})
}
