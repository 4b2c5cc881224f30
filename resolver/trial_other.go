//go:build !linux

package resolver

// Only on Linux does the resolver learn anything from sockets of its own.

type trial struct{}

func (*Resolver) startTrial(*route, Query) *trial { return nil }
func (*trial) answered() bool                     { return false }
func (*trial) close()                             {}

func (*Resolver) readDefaults() (socketDefaults, bool) { return socketDefaults{}, false }
func (*Resolver) bindsForeignSource(Query) bool        { return false }
