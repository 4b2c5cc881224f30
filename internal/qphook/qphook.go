// Package qphook gives package cm what the public API of package transport
// should not hold, because misuse would stop the engine.
package qphook

// An Observer follows a queue pair.
type Observer interface {
	// Ended is called once, with what the queue pair's Err returns. The queue pair
	// is locked meanwhile, so it must neither block nor use that.
	Ended(cause error)
}

// Observe is AfterEnd without the goroutine, for the one observer that a
// *transport.QP can have. Package transport sets it.
var Observe func(qp any, o Observer)
