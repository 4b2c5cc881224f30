package rdmacm_test

import (
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/rdmacm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// The port space of rdma_cm has no TIME_WAIT, so C servers set no option.
func TestRestartedServerRebinds(t *testing.T) {
	bothWays(t, func(b bench) {
		active, passive := b.pair()
		b.ok(passive.Disconnect())
		b.expect(passive, rdmacm.EventDisconnected, nil)
		b.expect(active, rdmacm.EventDisconnected, nil)
		passive.Destroy()

		l := b.listen(passive.LocalAddr(), 0)
		b.fails(b.id().BindAddr(l.LocalAddr()), cmerr.InUse)
		b.dial(l.LocalAddr(), nil)
		b.request(l)
	})
}

func TestRedial(t *testing.T) {
	bothWays(t, func(b bench) {
		server := b.id()
		b.ok(server.BindAddr(loopback)) // which refuses until it listens
		dial := func(d time.Duration) *rdmacm.ID {
			id := b.id()
			b.ok(id.SetRedial(d))
			b.ok(b.route(id, server.LocalAddr()).Connect(nil))
			return id
		}
		patient := dial(labtest.Patience)
		b.expect(dial(20*time.Millisecond), rdmacm.EventRejected, cmerr.Refused)
		b.ok(server.Listen(0))
		request := b.request(server)
		equal(b, "the source", request.PeerAddr(), patient.LocalAddr())
		b.ok(request.Reject(nil))
		b.expect(patient, rdmacm.EventRejected, cmerr.Rejected)
		b.fails(b.id().SetRedial(-1), cmerr.Invalid)
	})
}
