package cm

import (
	"context"
	"net"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
)

// Initiate turns a TCP connection into an RDMA connection, as the active side.
// The two applications may have talked on it until now (RFC 5044, section
// 7.1.3), and must have read all that they wrote. The peer calls
// [Manager.Respond].
//
// tcp must be a *net.TCPConn that does not use Multipath TCP. Go's listeners
// allow that protocol, but use it only with a client that asks for it. tcp
// belongs to the manager from now on, its deadlines no longer count, and it is
// closed if Initiate fails. There is no second connection on which to fall back
// to revision 1. In all else Initiate is like [Manager.Dial].
func (m *Manager) Initiate(ctx context.Context, tcp net.Conn, p Params) (*Conn, error) {
	ctx, call := m.begin(ctx)
	defer call.End()
	socket, err := socketOf(tcp)
	if err != nil {
		return nil, err
	}
	if err := p.checkActive(); err != nil {
		_ = tcp.Close()
		return nil, err
	}
	link, err := m.backend.Initiate(ctx, socket, p.activeOffer())
	if err != nil {
		return nil, m.explain(err)
	}
	return m.establish(call, &link, &p)
}

// Respond is the passive side of [Manager.Initiate], and takes tcp on the same
// terms. It waits for the peer's request; without a deadline in ctx, for 30
// seconds. The request must be answered within another 30.
func (m *Manager) Respond(ctx context.Context, tcp net.Conn) (*Request, error) {
	ctx, call := m.begin(ctx)
	defer call.End()
	socket, err := socketOf(tcp)
	if err != nil {
		return nil, err
	}
	r, err := m.backend.Respond(ctx, socket)
	if err != nil {
		return nil, m.explain(err)
	}
	return &Request{manager: m, backend: r}, nil
}

// socketOf returns the socket that conn is, or closes conn. A wrapper will not
// do, because it may hold bytes or change them.
func socketOf(conn net.Conn) (backend.Socket, error) {
	switch tcp, ok := conn.(*net.TCPConn); {
	case tcp != nil:
		return tcp, nil
	case ok || conn == nil:
		return nil, cmerr.New(cmerr.Invalid, cmerr.PhaseTCP, "the TCP connection is nil")
	}
	_ = conn.Close()
	return nil, cmerr.New(cmerr.Invalid, cmerr.PhaseTCP, "a %T cannot carry RDMA: a *net.TCPConn is needed", conn)
}
