package transport

import (
	"github.com/warpcm/warpcm/internal/poll"
	"github.com/warpcm/warpcm/internal/tcpinfo"
	"github.com/warpcm/warpcm/internal/wire"
)

// fallbackMSS fits IPv6's smallest MTU, with TCP timestamps. It stands in where
// the real one cannot be had.
const fallbackMSS = 1208

// A link is a QP's stream. None of its methods waits for the network. It tells the
// QP, as a poll.Handler, when it has become ready.
type link interface {
	// These are for the one goroutine that runs the QP.

	// Read returns less than len(b) only if there is nothing more for now. It fails
	// with io.EOF or the connection's error.
	Read(b []byte) (int, error)
	// write takes some of the batch's rest. If it is blocked, nothing is to be
	// written until the link is reported writable.
	write(b wire.Batch) (n int, blocked bool, err error)
	// writeWithGaps is write for a batch that has gaps. It may take nothing although
	// it is not blocked, and is then given the same bytes by write.
	writeWithGaps(b wire.Batch) (n int, blocked bool, err error)
	// These three are as for a poll.Socket. Watch follows each blocked write.
	ReadBySpinner()
	Mute()
	Watch(writable bool)
	closeWrite()
	close(reset bool)

	// These are for any goroutine that has the QP's lock.

	// Schedule has the QP take a turn soon, on another goroutine.
	Schedule(poll.Turn)
	mss() int
	// unacked implements rdmap.Host.Unacked.
	unacked() (n int, exact bool)
	// peerNotReading implements rdmap.Host.PeerNotReading.
	peerNotReading() bool
	// tcpInfo reports false if the stream is not TCP, or the system does not tell.
	tcpInfo() (tcpinfo.Info, bool)
}
