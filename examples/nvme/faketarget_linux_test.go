package main

import (
	"sync"
	"testing"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/examples/nvme/internal/nvmf"
	"github.com/warpcm/warpcm/transport"
)

// A fakeTarget claims what a test tells it to, and leaves I/O commands to the test.
type fakeTarget struct {
	*lab
	reply         []byte
	connectResult uint64
	capabilities  uint64
	status        uint64 // CSTS, before a shutdown
	controller    nvmf.ControllerInfo
	namespace     nvmf.NamespaceInfo
	keepAlive     func(fakeCommand)
	commands      chan fakeCommand // of the I/O queue
}

// A fakeCommand is one that a fakeTarget has received. Its methods ignore errors,
// which the host sees.
type fakeCommand struct {
	nvmf.Command
	inCapsule []byte
	target    *fakeTarget
	conn      *cm.Conn
}

func (c fakeCommand) remote() transport.Remote {
	return transport.Remote{STag: c.Data.Key, Offset: c.Data.Address, Length: uint64(c.Data.Length)}
}

func (c fakeCommand) do(wr transport.SendWR) { _, _ = c.conn.QP().Do(c.target.ctx, wr) }

// respond answers with a plain Send, which leaves the key valid.
func (c fakeCommand) respond(status nvmf.Status, result uint64) {
	c.do(transport.SendWR{Buf: nvmf.Response{ID: c.ID, Status: status, Result: result}.Bytes()})
}

func startFake(t *testing.T, change func(*fakeTarget)) *fakeTarget {
	f := &fakeTarget{
		lab: newLab(t), reply: nvmf.Reply{RecvSize: 128}.Bytes(), connectResult: 7, capabilities: nvmf.CAPCommandsNVM | 127, status: nvmf.CSTSReady,
		controller: nvmf.ControllerInfo{ID: 7, KeepAliveUnit: 1, SGLs: nvmf.SGLKeyed | nvmf.SGLInCapsule, CapsuleSize: 4},
		namespace:  nvmf.NamespaceInfo{Blocks: diskSize / 512, BlockShift: 9},
		keepAlive:  func(c fakeCommand) { c.respond(nvmf.Success, 0) },
		commands:   make(chan fakeCommand, 1024),
	}
	if change != nil {
		change(f)
	}
	var wg sync.WaitGroup
	t.Cleanup(wg.Wait)
	wg.Go(func() {
		for {
			req, err := f.listener.Next(f.ctx)
			if err != nil {
				return
			}
			if conn, err := req.Accept(f.ctx, cm.Params{PrivateData: f.reply}); err == nil {
				wg.Go(func() { f.serve(conn) })
			}
		}
	})
	return f
}

func (f *fakeTarget) serve(conn *cm.Conn) {
	defer conn.Close()
	request, _ := nvmf.ParseRequest(conn.PrivateData())
	for status := f.status; ; {
		capsule, err := conn.RecvMessage(f.ctx)
		if err != nil {
			return
		}
		c := fakeCommand{target: f, conn: conn}
		c.Command, c.inCapsule, _ = nvmf.ParseCapsule(capsule)
		switch fabrics := c.Opcode == nvmf.OpFabrics; {
		case fabrics && c.FabricsType() == nvmf.FabricsConnect:
			c.respond(nvmf.Success, f.connectResult)
		case fabrics && c.Property().Offset == nvmf.PropCAP:
			c.respond(nvmf.Success, f.capabilities)
		case fabrics:
			if c.Property().Value&nvmf.CCShutdown != 0 {
				status = nvmf.CSTSShutdownComplete
			}
			c.respond(nvmf.Success, status)
		case request.Queue != 0:
			f.commands <- c
		case c.Opcode == nvmf.OpKeepAlive:
			f.keepAlive(c)
		case c.Opcode == nvmf.OpIdentify:
			data := f.namespace.Bytes()
			if c.CDW10 == nvmf.IdentifyController {
				data = f.controller.Bytes()
			}
			c.do(transport.SendWR{Op: transport.Write, Buf: data, Remote: c.remote()})
			fallthrough
		default:
			c.respond(nvmf.Success, 0)
		}
	}
}
