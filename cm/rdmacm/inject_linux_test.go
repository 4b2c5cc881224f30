package rdmacm_test

import (
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/rdmacm"
)

func TestInject(t *testing.T) {
	bothWays(t, func(b bench) {
		l, id := b.listen(loopback, 0), b.id()
		id.Inject(time.Hour, nil)
		b.ok(id.ResolveAddr(none, l.LocalAddr(), time.Millisecond))
		b.expect(id, rdmacm.EventAddrError, cmerr.Timeout)

		id.Inject(time.Millisecond, nil)
		b.route(id, l.LocalAddr())
		id.Inject(0, cmerr.New(cmerr.Timeout, cmerr.PhaseTCP, "injected"))
		b.ok(id.Connect(nil))
		b.expect(id, rdmacm.EventUnreachable, cmerr.Timeout)
		b.quiet(l.Channel())

		active := b.dial(l.LocalAddr(), nil)
		passive := b.request(l)
		passive.Inject(0, cmerr.New(cmerr.Protocol, cmerr.PhaseHandshake, "injected"))
		b.ok(passive.Accept(nil))
		b.expect(passive, rdmacm.EventConnectError, cmerr.Protocol)
		b.expect(active, rdmacm.EventRejected, cmerr.Rejected)

		waiting := b.route(b.id(), l.LocalAddr())
		waiting.Inject(time.Hour, nil)
		b.ok(waiting.Connect(nil))
		waiting.Destroy() // it does not wait out the delay
	})
}
