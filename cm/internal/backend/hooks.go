package backend

// Package cm sets these, to give its sibling packages what its public API
// should not hold. They use any, because this package cannot import cm.
var (
	// NewManager returns a *cm.Manager that owns b.
	NewManager func(b Backend) any
	// ListenerDone returns a channel that is closed once the *cm.Listener l has
	// been closed, by itself or with its manager.
	ListenerDone func(l any) <-chan struct{}
)
