package stream

import (
	"errors"
	"io"
	"net"
	"sync"
	"syscall"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/transport"
)

// receives is how many are posted. A message that finds none waits for one, so
// this need not match the credits.
const receives = 32

// A Conn is one end of a stream. It is a [net.Conn] whose addresses are
// [*net.TCPAddr], and it has no goroutine of its own. It must be closed.
type Conn struct {
	conn          *cm.Conn
	qp            *transport.QP
	local, remote net.Addr

	// Each of these is held for a whole Read or Write, and taken before mu. Whatever
	// ends the holder's wait also ends that of the calls behind it.
	reading sync.Mutex
	writing sync.Mutex
	sender  sender // guarded by writing

	closing sync.Once

	mu  sync.Mutex // guards the fields below
	in  inbound
	out outbound
	waits
	messages [receives][messageSize]byte // the memory of the receives

	readDeadline, writeDeadline deadline

	awaitingRoom                bool  // a Write waits for the peer to grant some
	writeClosed, closed         bool  // by this side
	peerWriteClosed, peerClosed bool  // as the peer has said
	ended                       error // why the connection is over, or nil
}

var _ net.Conn = (*Conn)(nil)

// newConn returns an unconnected stream, and the Params that connect it.
func newConn(cfg *Config) (*Conn, cm.Params, error) {
	c, p := &Conn{sender: sender{cq: transport.NewCQ(0), limit: cfg.WriteBuffer}}, cfg.Params
	c.initWaits()
	var err error
	c.qp, err = transport.NewPD().NewQP(transport.QPConfig{
		SendCQ: c.sender.cq, SendDepth: sendDepth,
		RecvCQ: c.cq, RecvDepth: receives, WaitForRecv: true, ReportEnd: true, Netpoll: true,
	})
	if err != nil {
		return nil, p, err
	}
	ours := hello{credits: ourCredits}
	if ours.table, err = c.out.init(c.qp); err != nil {
		return nil, p, err
	}
	if ours.buffer, err = c.in.init(c.qp, cfg.ReadBuffer); err != nil {
		return nil, p, err
	}
	var posts [receives]transport.RecvWR
	for i := range posts {
		posts[i] = c.receive(uint64(i))
	}
	p.QP, p.PrivateData = c.qp, ours.marshal()
	return c, p, c.qp.PostRecv(posts[:]...)
}

func (c *Conn) receive(id uint64) transport.RecvWR {
	return transport.RecvWR{ID: id, Buf: c.messages[id][:]}
}

// start begins the stream on its established connection.
func (c *Conn) start(conn *cm.Conn, peer *hello) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.conn, c.local, c.remote = conn, net.TCPAddrFromAddrPort(conn.LocalAddr()), net.TCPAddrFromAddrPort(conn.RemoteAddr())
	c.in.start(peer)
	c.out.start(peer)
	c.grant()
	c.watchInBackground()
	c.qp.ReportWaits(c.flowControlWaits)
}

// LocalAddr returns this end's TCP address.
func (c *Conn) LocalAddr() net.Addr { return c.local }

// RemoteAddr returns the peer's TCP address.
func (c *Conn) RemoteAddr() net.Addr { return c.remote }

// Info returns the connection's path, what was negotiated, and the time spent in each step.
func (c *Conn) Info() cm.Info { return c.conn.Info() }

// Inspect is [cm.Conn.Inspect] for the connection under the stream. A Write that has no room
// at the peer waits for transport.WaitPeerWindow, and a full read buffer for transport.WaitClient.
func (c *Conn) Inspect() transport.Snapshot { return c.qp.Inspect() }

func (c *Conn) flowControlWaits() (list []transport.Wait) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.in.unread > 0 && c.in.open == 0 && !c.closed {
		list = append(list, transport.WaitClient)
	}
	if c.awaitingRoom {
		list = append(list, transport.WaitPeerWindow)
	}
	return list
}

// Read returns the bytes that have arrived, and waits only if there are none. They all
// come before any failure of the connection. It returns [io.EOF] only if the peer has
// said that it writes no more; a stream that just stops is a cmerr.Reset error.
func (c *Conn) Read(b []byte) (int, error) {
	c.reading.Lock()
	defer c.reading.Unlock()
	c.mu.Lock()
	defer c.mu.Unlock()
	for {
		switch {
		case c.closed:
			return 0, c.opError("read", errClosed)
		case c.readDeadline.passed():
			return 0, c.opError("read", errDeadline)
		case c.in.unread > 0 || len(b) == 0:
			return c.copyOut(b), nil
		case c.peerWriteClosed:
			return 0, io.EOF
		case c.ended != nil:
			return 0, c.opError("read", c.ended)
		}
		c.awaitPeer()
	}
}

// copyOut moves unread bytes to b. It releases c.mu while it copies.
func (c *Conn) copyOut(b []byte) (total int) {
	for total < len(b) && c.in.unread > 0 {
		bytes := c.in.next()
		c.mu.Unlock()
		n := copy(b[total:], bytes)
		c.mu.Lock()
		c.in.consume(n)
		c.grant()
		total += n
	}
	return total
}

// handle acts on completions of the receive queue.
func (c *Conn) handle(completions []transport.Completion) {
	posts := c.posts[:0]
	for i := range completions {
		switch done := &completions[i]; {
		case c.ended != nil, done.Op != transport.End && done.Err != nil: // End follows, with the cause
		case done.Op == transport.End:
			c.handleEnd(done.Err)
		case done.Op != transport.Recv || done.Len != messageSize:
			c.fail(violation("it sent a message of %d bytes, not %d", done.Len, messageSize))
		default:
			c.fail(c.handleMessage(message(order.Uint32(c.messages[done.ID][:]))))
			posts = append(posts, c.receive(done.ID))
		}
	}
	if len(posts) > 0 && c.ended == nil {
		c.fail(c.qp.PostRecv(posts...))
		c.grant()
	}
}

func (c *Conn) handleMessage(m message) error {
	switch {
	case m.kind() == kindData && c.peerWriteClosed:
		return violation("it sent data after the end of its stream")
	case m.kind() == kindData:
		return c.in.arrived(m.value())
	case m.kind() == kindCredits:
		return c.out.credited(uint16(m))
	case m == halfClose:
		c.peerWriteClosed = true
	case m == disconnect:
		c.peerWriteClosed, c.peerClosed = true, true
	case m.kind() != kindIOMap && m != keepAlive:
		return violation("it sent the unknown message %#08x", uint32(m))
	}
	return nil
}

// grant gives the peer the buffers and credits that are due.
func (c *Conn) grant() {
	if !c.in.grantDue() || c.peerWriteClosed || c.closed || c.ended != nil {
		return
	}
	switch err := c.in.grant(); {
	case errors.Is(err, cmerr.Closed): // the QP has ended, and its last messages are still to be handled
	case errors.Is(err, cmerr.Limit):
		c.fail(violation("it used credits that have not been sent to it yet"))
	default:
		c.fail(err)
	}
}

// fail resets the connection, unless err is nil.
func (c *Conn) fail(err error) {
	if err != nil && c.ended == nil {
		c.ended = err
		c.qp.Abort(err)
		c.wake()
	}
}

// handleEnd notes why the QP has ended.
func (c *Conn) handleEnd(cause error) {
	switch {
	case !errors.Is(cause, io.EOF):
		c.ended = cause
	case c.peerClosed, c.peerWriteClosed && c.writeClosed: // Linux says no more after two half-closes
		c.ended, c.peerClosed = errPeerClosed, true
	default:
		c.ended = errCutShort
	}
}

var (
	errClosed      = cmerr.New(cmerr.Closed, cmerr.PhaseData, "%w", net.ErrClosed)
	errWriteClosed = cmerr.New(cmerr.Closed, cmerr.PhaseData, "the stream is closed for writing: %w", syscall.EPIPE)
	errPeerClosed  = cmerr.New(cmerr.Reset, cmerr.PhaseData, "the peer has closed the stream: %w", syscall.EPIPE)
	errCutShort    = cmerr.New(cmerr.Reset, cmerr.PhaseData,
		"the stream was cut short, as when the peer exits without closing it: %w", syscall.ECONNRESET)
)

// network is the Net of our errors.
const network = "rdma"

func (c *Conn) opError(op string, err error) error {
	return &net.OpError{Op: op, Net: network, Source: c.local, Addr: c.remote, Err: err}
}
