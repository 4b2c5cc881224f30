package rdmacm_test

import (
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/rdmacm"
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
