package rdmacm_test

import (
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/rdmacm"
)

func TestFullListenerHearsOfItsManagersClose(t *testing.T) {
	bothWays(t, func(b bench) {
		l := b.listen(loopback, 1)
		b.dial(l.LocalAddr(), nil)
		b.request(l)
		b.ok(b.m.Close())
		b.expect(l, rdmacm.EventDeviceRemoval, cmerr.Closed)
	})
}

func TestAcceptNilGrantsThePeersDepths(t *testing.T) {
	bothWays(t, func(b bench) {
		l := b.listen(loopback, 0)
		for _, asked := range []cm.Params{{IRD: 255, ORD: 1000}, {IRD: 3, ORD: cm.NoReads}} {
			var conn *cm.Conn
			dialed := make(chan error)
			go func() {
				var err error
				conn, err = b.m.Dial(b.ctx, l.LocalAddr().String(), asked)
				dialed <- err
			}()
			b.ok(b.request(l).Accept(nil))
			b.ok(<-dialed)
			equal(b, "the IRD granted", conn.Info().Peer.IRD, max(asked.ORD, 0))
			equal(b, "the ORD taken", conn.Info().Peer.ORD, asked.IRD)
		}
	})
}
