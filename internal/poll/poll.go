// Package poll watches the process's sockets, and decides who does their work.
//
// The sockets are in an epoll set, and work is done in turns. A socket that is ready
// gets a short turn from whoever watches the set. That is the dispatcher goroutine,
// unless a caller that would otherwise block stands in for it ([Lead]), or one that
// polls gets there first ([Help]). If the turn leaves work, the socket joins the
// backlog, where up to GOMAXPROCS workers give out long turns in rotation.
//
//	epoll ─▶ ready queue ─ short turn ─▶ backlog ─ long turn ─┐
//	Schedule ──▲                            ▲─────────────────┘
//
// A socket's owner may choose another [Mode] of watching it. No lock of this package
// is held during a turn. Only Linux has sockets.
package poll

import "errors"

// A Readiness is a set of things that a socket has become ready for.
type Readiness uint32

// The kinds of readiness.
const (
	Readable Readiness = 1 << iota
	Writable
	Hangup // the peer has closed, or the connection has failed
)

// A Mode says who watches a socket.
type Mode uint8

// The modes.
const (
	Default Mode = iota // the dispatcher, or a caller of Lead
	Busy                // callers of Spin, and otherwise as for Default
	Netpoll             // Go's netpoller; Lead is of no use
)

// A Turn bounds the work that a handler does at once.
type Turn uint8

// The lengths of a turn.
const (
	Short Turn = iota // about one system call each way, and no waiting for a lock
	Long              // about a megabyte each way
)

// A Handler does a socket's work. Calls may overlap, find nothing to do, or follow
// the close.
type Handler interface {
	// Notify says what the socket has become ready for, and does no work. It is not
	// repeated: the socket stays ready until a read or write finds that it is not.
	Notify(Readiness)
	// Run takes a turn, and reports whether work is left.
	Run(Turn) (more bool)
	// Serves reports whether a caller that gave [Lead] this owner waits for its work.
	Serves(owner any) bool
}

// A Task is work on a socket that takes turns with the peer.
type Task interface {
	// Step does what it can without blocking, and returns what it must wait for
	// next, or 0 when it is finished.
	Step() Readiness
}

// A Descriptor is a syscall.RawConn that cannot wait.
type Descriptor int

// Control calls f with the descriptor.
func (d Descriptor) Control(f func(uintptr)) error { f(uintptr(d)); return nil }

// Read is not supported.
func (Descriptor) Read(func(uintptr) bool) error { return errors.ErrUnsupported }

// Write is not supported.
func (Descriptor) Write(func(uintptr) bool) error { return errors.ErrUnsupported }
