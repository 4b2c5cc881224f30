package transport

// A Wait is something that a connection is waiting for. Its value is the name that
// JSON output uses. More may be added.
type Wait string

// What a connection can wait for. [Wait.Explain] describes each.
const (
	WaitClient       Wait = "client" // from a daemon or from ReportWaits
	WaitPoll         Wait = "poll"
	WaitReceive      Wait = "receive"
	WaitRegion       Wait = "region"
	WaitNetwork      Wait = "network"
	WaitPeerWindow   Wait = "peer_window"
	WaitFirstMessage Wait = "first_message"
	WaitORD          Wait = "ord"
	WaitResponse     Wait = "response"
	WaitConfirmation Wait = "confirmation"
	WaitPeerClose    Wait = "peer_close"
)

var explanations = map[Wait]string{
	WaitClient:       "a client that is not reading: data has arrived, and the program that owns the connection is not taking it",
	WaitPoll:         "the program to poll its completion queue: the send queue is full of finished requests, so no more can be posted",
	WaitReceive:      "a receive that nobody posted: a message has arrived, and the program on this side has not asked for it",
	WaitRegion:       "a memory region: the program on this side is copying a region that the peer wants to read or write",
	WaitNetwork:      "the network: TCP is trying again and gets no answer, so packets are being lost or the peer's host has gone",
	WaitPeerWindow:   "the peer's window, in TCP or in a stream's buffer: the peer is not taking data as fast as this side sends it, so look at the connection there",
	WaitFirstMessage: "the peer's first message: the handshake had no nop, so the side that accepted may not send first",
	WaitORD:          "the ORD: as many Reads are outstanding as the handshake allows, and the next must wait until the peer answers one",
	WaitResponse:     "the peer's response to a Read or an atomic",
	WaitConfirmation: "the peer to confirm what was sent, which it does once it has posted a receive for each message",
	WaitPeerClose:    "the peer to close: this side has closed, and has sent everything",
}

// Explain says in plain words what w is. The text can follow "waiting for".
func (w Wait) Explain() string {
	if text, ok := explanations[w]; ok {
		return text
	}
	return string(w)
}

// Wait returns what TCP is waiting for: [WaitNetwork], [WaitPeerWindow], or "" for
// nothing. t may be nil.
func (t *TCPStats) Wait() Wait {
	// A live peer answers only one probe in half a second, and another may be on its way.
	const liveProbes = 2
	switch {
	case t == nil:
		return ""
	case t.Probes > liveProbes, t.Timeouts > 0 && t.PeerWindow != 0: // a peer with no room may drop what it had allowed
		return WaitNetwork
	case t.PeerWindow == 0 && t.Unacked > 0, t.PeerWindow >= 0 && t.Unsent > 0 && t.PeerWindow-t.Unacked < min(t.Unsent, t.MSS):
		return WaitPeerWindow
	default:
		return ""
	}
}

// waits lists what the QP is waiting for. tcp may be nil.
func (qp *QP) waits(tcp *TCPStats) (list []Wait) {
	core, stream := qp.core.Waits(), tcp.Wait()
	if tcp == nil && qp.io.link != nil && !qp.io.writable && qp.core.HasOutput() {
		stream = WaitPeerWindow // or the network, which such a stream does not tell apart
	}
	// A request keeps its place until its completion has been polled.
	unpolled := qp.sendSlots.used.Load() >= qp.sendSlots.depth && !qp.core.SendsPending()
	for _, w := range []struct {
		Wait
		holds bool
	}{
		{WaitPoll, unpolled},
		{WaitReceive, core.Receive},
		{WaitRegion, core.Region},
		{stream, stream != ""},
		{WaitFirstMessage, core.FirstMessage},
		{WaitORD, core.ORD},
		{WaitResponse, core.Response},
		{WaitConfirmation, core.Confirmation},
		{WaitPeerClose, core.PeerClose},
	} {
		if w.holds {
			list = append(list, w.Wait)
		}
	}
	return list
}
