package cm

import (
	"context"
	"net"
	"reflect"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/internal/backend"
	"github.com/warpcm/warpcm/cm/internal/local"
)

// Initiate turns a connection into an RDMA connection, as the active side. The
// two applications may have talked on it until now (RFC 5044, section 7.1.3), and
// must have read all that they wrote. The peer calls [Manager.Respond].
//
// conn is any reliable stream of bytes whose Close ends a blocked Read or Write:
// TCP, TLS, a tunnel or a net.Pipe. It belongs to the manager from now on, its
// deadlines no longer count, and it is closed if Initiate fails. There is no second
// connection on which to fall back to revision 1. In all else Initiate is like
// [Manager.Dial].
//
// Only a *net.TCPConn has an [Info.Path], or is known to a daemon. Any other conn
// stays in this process, and its addresses are zero unless they are IP's.
// [Params.DeadPeerTimeout] holds for it if it has a NetConn method that leads to a
// *net.TCPConn, as a *tls.Conn has.
func (m *Manager) Initiate(ctx context.Context, conn net.Conn, p Params) (*Conn, error) {
	ctx, call := m.begin(ctx)
	defer call.End()
	socket, err := socketOf(conn)
	if err != nil {
		return nil, err
	}
	if err := p.checkActive(); err != nil {
		_ = conn.Close()
		return nil, err
	}
	var link backend.Link
	if socket != nil {
		link, err = m.backend.Initiate(ctx, socket, p.activeOffer())
	} else {
		link, err = m.streams.InitiateStream(ctx, conn, p.activeOffer())
	}
	if err != nil {
		return nil, call.TraceFailure(&link.Info, false, "", m.explain(err))
	}
	return m.establish(call, &link, &p)
}

// Respond is the passive side of [Manager.Initiate], and takes conn on the same
// terms. It waits for the peer's request; without a deadline in ctx, for 30
// seconds. The request must be answered within another 30.
func (m *Manager) Respond(ctx context.Context, conn net.Conn) (*Request, error) {
	ctx, call := m.begin(ctx)
	defer call.End()
	socket, err := socketOf(conn)
	if err != nil {
		return nil, err
	}
	var r backend.Request
	if socket != nil {
		r, err = m.backend.Respond(ctx, socket)
	} else {
		r, err = m.streams.RespondStream(ctx, conn)
	}
	if err != nil {
		return nil, call.TraceFailure(&backend.Info{}, true, "", m.explain(err))
	}
	return &Request{manager: m, backend: r}, nil
}

// socketOf returns the plain TCP socket that conn is, or nil. A wrapper is not one,
// because it may hold bytes or change them.
func socketOf(conn net.Conn) (backend.Socket, error) {
	if v := reflect.ValueOf(conn); conn == nil || v.Kind() == reflect.Pointer && v.IsNil() {
		return nil, cmerr.New(cmerr.Invalid, cmerr.PhaseTCP, "the connection is nil")
	}
	if tcp, ok := conn.(*net.TCPConn); ok && local.IsSocket(tcp) {
		return tcp, nil
	}
	return nil, nil
}
