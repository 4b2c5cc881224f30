//go:build !linux

package namespace

// A Namespace is the whole host on this system.
type Namespace struct{}

// Current returns the only namespace.
func Current() *Namespace { return new(Namespace) }

// Close does nothing on this system.
func (*Namespace) Close() {}

// Do calls f.
func (*Namespace) Do(f func() error) error { return f() }
