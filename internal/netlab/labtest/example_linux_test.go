package labtest_test

import (
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// TestHello is the example in docs/contributing.md.
func TestHello(t *testing.T) {
	labtest.Run(t, func(t *testing.T, self *labtest.Host) { // a new process, in an empty namespace
		labtest.CheckLeaks(t)
		peer := labtest.NewHost(t, "peer")
		labtest.Pair(self, peer, 1500) // 192.0.2.1 and 192.0.2.2, on eth0
		l := peer.Listen("192.0.2.2:7174")
		client := self.Dial("192.0.2.2:7174")
		server, err := l.Accept()
		labtest.Check(t, err)
		defer server.Close()
		if got, want := server.RemoteAddr().String(), client.LocalAddr().String(); got != want {
			t.Errorf("the peer was called by %s, want %s", got, want)
		}
	})
}
