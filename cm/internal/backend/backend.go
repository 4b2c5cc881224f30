// Package backend defines the one interface behind a cm.Manager.
//
// A backend resolves, connects, listens and shakes hands. What it yields is a
// [Link]: a socket and a hand-over, never a queue pair. Package local does the
// work, package client forwards the calls to the daemon, and package server
// serves them.
//
// These rules hold for every method:
//
//   - It is safe for concurrent use, and its errors are *cmerr.Error.
//   - A context bounds the call, never what the call returns.
//   - A [Socket] that is passed in belongs to the callee from then on, whether
//     the call succeeds or fails. Byte slices are not kept.
//   - Addresses are numeric. Package cm has already looked up the names.
//   - Callbacks must not block.
package backend

import (
	"context"
	"io"
	"net/netip"
	"syscall"

	"github.com/warpcm/warpcm/resolver"
	"github.com/warpcm/warpcm/routing"
)

// A Socket is a non-blocking TCP socket, such as an *os.File or a
// *net.TCPConn. Its options travel with it, so its addresses and state are
// never needed from the Go value.
type Socket interface {
	io.ReadWriteCloser
	syscall.Conn
}

// A Lent socket is one from Bind that a backend may use, and only seems to close.
type Lent struct {
	Socket
	Device string // as it was given to Bind
}

// Close does nothing.
func (Lent) Close() error { return nil }

// A Backend sets up connections.
type Backend interface {
	// Resolve finds the port, source address and next hop for dst.
	Resolve(ctx context.Context, dst netip.Addr, q resolver.Query) (resolver.Path, error)
	// Ports lists the local network ports.
	Ports(ctx context.Context) ([]routing.Port, error)
	// Neighbors lists the local cache beside the kernel's entries.
	Neighbors(ctx context.Context) ([]resolver.Neighbor, error)
	// FlushNeighbors drops addr from the local cache, or everything if addr
	// is the zero Addr. It returns the number of entries dropped.
	FlushNeighbors(ctx context.Context, addr netip.Addr) (int, error)
	// WatchPorts calls f for each change to a port, in order, until stop is
	// called or the backend is closed. It makes no round trip.
	WatchPorts(f func(resolver.PortEvent)) (stop func())

	// Bind claims a local address. It returns the bound socket, for
	// [ConnectSpec.Bound] or [ListenSpec.Bound], and keeps nothing.
	Bind(ctx context.Context, spec BindSpec) (Socket, netip.AddrPort, error)
	// Connect takes every step from the route to the nop. On failure the
	// Link holds only as much of Info as was learnt.
	//
	// An implementation that forwards the call should forward ctx's deadline
	// and wait briefly for the far side's error, which names the step.
	Connect(ctx context.Context, spec ConnectSpec) (Link, error)
	// Listen starts to accept requests.
	Listen(ctx context.Context, spec ListenSpec) (Listener, error)
	// Initiate is Connect on a socket that is already connected.
	Initiate(ctx context.Context, s Socket, offer Offer) (Link, error)
	// Respond awaits a request on a socket that is already connected.
	Respond(ctx context.Context, s Socket) (Request, error)

	// Registry returns the backend's registry, which hears of the removal of
	// ports and is shut by Close. The backend's user shares it.
	Registry() *Registry
	// Close ends all listeners, requests and calls with cmerr.Closed, and waits
	// as [Registry.Wait] does. It ends no link that was handed out.
	Close() error
}

// A Listener yields connection requests.
type Listener interface {
	// Addr returns the bound address.
	Addr() netip.AddrPort
	// Next waits for a request. Every error other than ctx's is final:
	// cmerr.Closed, or cmerr.PortRemoved if the listener was bound to a port
	// that is gone. A request counts against the backlog until it is answered
	// or expires, so a caller may drain Next into a queue of its own.
	Next(ctx context.Context) (Request, error)
	// Close frees the address and rejects the requests that Next has not
	// returned. Those that it has returned can still be answered.
	Close() error
}

// A Request is a valid MPA Request that awaits its one answer.
//
// An offer that fails its Check leaves the request unanswered. Any other
// call of Accept or Reject uses it up, and later ones fail with [Answered].
type Request interface {
	// Info describes the request.
	Info() RequestInfo
	// Accept sends the reply and awaits the nop, if there is to be one.
	Accept(ctx context.Context, offer Offer) (Link, error)
	// Reject sends a refusal with the offer's private data, IRD and ORD. It
	// does not wait for the peer.
	Reject(offer Offer) error
	// OnExpiry arranges one call of f if the request ends without an answer,
	// because its time ran out, its port vanished or the backend was closed.
	// Accept and Reject then return the same cause. If that has already
	// happened, f is called at once. It may be called more than once, for
	// different functions.
	OnExpiry(f func(cause error))
}
