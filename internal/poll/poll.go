// Package poll watches the process's sockets, from the handshake to the close,
// and lets a goroutine that waits for one do its work.
//
// The sockets stay out of Go's netpoller, which would wake a thread of its own
// for every packet. Whoever can serve one most cheaply does:
//
//   - A caller that is about to block borrows the socket, or its group, and sleeps
//     in the kernel, so that a packet wakes just the thread that wants it.
//   - Otherwise the background does, one goroutine that sleeps in epoll_wait.
//   - While many parked callers are being woken, the background turns into a relay,
//     which Go's scheduler runs between them without a change of thread.
//
// A handler's own lock comes first in the lock order:
//
//	handler → Group → epoll → Source → bell
//	handler → keeper → Source
//
// Only Linux has sockets. Elsewhere a waiter can only park.
package poll

// A Readiness is a set of things that a socket is ready for.
type Readiness uint8

// The kinds of readiness.
const (
	Readable Readiness = 1 << iota
	Writable
	Hangup   // the peer has closed, or the connection has failed
	Spinning // only a guess, by a caller that has nothing else to do
)

// A Handler does a socket's work.
type Handler interface {
	// Ready is called for as long as the socket is ready in a way that is being
	// watched for. Calls may overlap, find nothing to do, or follow the close.
	Ready(Readiness)
}
