package cm

import (
	"context"
	"net/netip"

	"github.com/warpcm/warpcm/transport"
)

// A Conn is an established connection: a queue pair, and the story of how it
// was connected. Its methods cover the blocking operations, and [Conn.QP] gives
// the rest.
//
// A live Conn must be closed, or else its queue pair or its manager. One that
// has ended holds nothing, but only its Close tells whether the peer has everything.
type Conn struct {
	qp   *transport.QP
	info Info
}

// QP returns the connection's queue pair, for registering memory, posting work
// and atomics. Closing one closes the other.
func (c *Conn) QP() *transport.QP { return c.qp }

// LocalAddr returns this end's TCP address.
func (c *Conn) LocalAddr() netip.AddrPort { return c.info.Local }

// RemoteAddr returns the peer's TCP address.
func (c *Conn) RemoteAddr() netip.AddrPort { return c.info.Remote }

// PrivateData returns what the peer sent with its request or reply.
func (c *Conn) PrivateData() []byte { return c.info.Peer.PrivateData }

// Info returns the connection's path, what was negotiated, and the time spent
// in each step.
func (c *Conn) Info() Info { return c.info }

// Inspect returns the connection's counters and queues, TCP's figures, and what the
// connection is waiting for. It never waits for the peer or the daemon.
func (c *Conn) Inspect() transport.Snapshot { return c.qp.Inspect() }

// Send sends b as one message. It returns when b may be used again, which says
// nothing about its arrival.
func (c *Conn) Send(ctx context.Context, b []byte) error { return c.qp.Send(ctx, b) }

// Recv waits for a message, places it in buf and returns its length. After the
// peer's orderly close it returns [io.EOF].
func (c *Conn) Recv(ctx context.Context, buf []byte) (int, error) { return c.qp.Recv(ctx, buf) }

// RecvMessage is like [Conn.Recv] but allocates the buffer, up to the queue
// pair's limit (16 MiB by default).
func (c *Conn) RecvMessage(ctx context.Context) ([]byte, error) { return c.qp.RecvMessage(ctx) }

// Write places b in the peer's registered memory. The peer is not told; a
// message sent afterwards arrives after the bytes.
func (c *Conn) Write(ctx context.Context, b []byte, to transport.Remote) error {
	return c.qp.Write(ctx, b, to)
}

// Read fills b from the peer's registered memory.
func (c *Conn) Read(ctx context.Context, b []byte, from transport.Remote) error {
	return c.qp.Read(ctx, b, from)
}

// Done returns a channel that is closed when the connection has ended, for
// whatever reason. [transport.QP.AfterEnd] does the same with a function.
func (c *Conn) Done() <-chan struct{} { return c.qp.Done() }

// Err returns nil while the connection lives, and then for ever the reason for
// its end: [io.EOF] if the peer closed it in order, cmerr.Closed if this side
// did, and otherwise the failure. The kernel may close in order for a process
// that was killed, so io.EOF does not prove that the peer meant to leave.
func (c *Conn) Err() error { return c.qp.Err() }

// Close ends the connection in order: it sends what is queued, and waits for
// the peer's close for at most the queue pair's CloseTimeout. If the peer has yet
// to show that it has had our nop, Close first waits up to 2 seconds for that.
//
// It may be called in any state and more than once. The first call returns an
// error if the peer may lack some of what was sent, and later ones return nil.
func (c *Conn) Close() error { return c.qp.Close() }
