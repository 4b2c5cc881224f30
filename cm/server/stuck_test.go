package server

import (
	"testing"
	"time"

	"github.com/warpcm/warpcm/transport"
)

func TestHowLongAWaitIsStuck(t *testing.T) {
	const long, brief = time.Minute, 300 * time.Millisecond
	for name, tt := range map[string]struct {
		wait   transport.Wait
		change func(*sample) // to the second of two samples that have been quiet for long
		want   time.Duration
	}{
		"no response":           {transport.WaitORD, func(*sample) {}, long},
		"responses come":        {transport.WaitORD, func(s *sample) { s.TCP.SinceReceived = brief }, 0},
		"a long round trip":     {transport.WaitResponse, func(s *sample) { s.TCP.SinceSent, s.TCP.RTT = 2*time.Second, time.Second }, 0},
		"the window moves":      {transport.WaitPeerWindow, func(s *sample) { s.TCP.SinceSent = brief }, 0},
		"only the input moves":  {transport.WaitPeerWindow, func(s *sample) { s.TCP.SinceReceived = brief }, long},
		"only the output moves": {transport.WaitReceive, func(s *sample) { s.Sent.Sends++; s.TCP.SinceSent = brief }, long},
		"a slow receiver":       {transport.WaitReceive, func(s *sample) { s.Received.Sends++ }, 0},
		"a slow client":         {transport.WaitClient, func(s *sample) { s.undelivered++ }, 0},
		"one loss":              {transport.WaitNetwork, func(s *sample) { s.TCP.Timeouts = 1 }, 0},
		"more losses":           {transport.WaitNetwork, func(s *sample) { s.TCP.Timeouts, s.TCP.SinceSent = 2, brief }, long},
		"a FIN on its way":      {transport.WaitPeerClose, func(s *sample) { s.TCP.Unacked = 1 }, 0},
		"a FIN just taken":      {transport.WaitPeerClose, func(s *sample) { s.TCP.SinceAck = brief }, 0},
		"a FIN taken long ago":  {transport.WaitPeerClose, func(*sample) {}, long},
		"no figures from TCP":   {transport.WaitORD, func(s *sample) { s.TCP = nil }, 0},
	} {
		var in inspection
		for range 2 {
			in.add(sample{Snapshot: transport.Snapshot{TCP: &transport.TCPStats{SinceSent: long, SinceReceived: long, SinceAck: long}}})
		}
		if tt.change(&in.latest); in.stuckFor(tt.wait) != tt.want {
			t.Errorf("%s: stuck for %v, want %v", name, in.stuckFor(tt.wait), tt.want)
		}
	}
}
