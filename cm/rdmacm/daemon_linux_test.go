package rdmacm_test

import (
	"net"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/rdmacm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/transport"
)

func TestDaemonRestart(t *testing.T) {
	b := newBench(t, true)
	self, _ := b.cable()
	active, passive := b.pair()
	l := b.listen(loopback, 0)
	caller := b.dial(l.LocalAddr(), nil)
	request := b.request(l)
	resolved, idle, bound := b.route(b.id(), l.LocalAddr()), b.id(), b.id()
	b.ok(bound.BindAddr(near))

	b.ok(b.daemon.Close())
	if ev, err := caller.Channel().GetEvent(b.ctx); err != nil || ev.Err == nil {
		t.Fatalf("an unfinished Connect gave %v, %v", ev.Type, err)
	}
	b.ok(idle.ResolveAddr(none, l.LocalAddr(), 0))
	b.expect(idle, rdmacm.EventAddrError, cmerr.NoDaemon)
	b.ok(request.Accept(nil))
	b.expect(request, rdmacm.EventConnectError, cmerr.NoDaemon)
	b.ok(passive.QP().PostRecv(transport.RecvWR{}))
	b.ok(active.QP().Send(b.ctx, nil))
	b.ok(b.completion(passive.RecvCQ()).Err)
	b.ok(self.Netlink.LinkDel(self.Link("eth0")))

	b.startDaemon(b.daemon.Socket())
	b.expect(bound, rdmacm.EventDeviceRemoval, cmerr.PortRemoved)
	labtest.Eventually(t, func() error {
		tcp, err := net.Dial("tcp", l.LocalAddr().String())
		if err == nil {
			tcp.Close()
		}
		return err
	})
	b.ok(resolved.Connect(nil))
	b.ok(b.request(l).Accept(nil))
	b.expect(resolved, rdmacm.EventEstablished, nil)
	b.quiet(active.Channel())
}
