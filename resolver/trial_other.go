//go:build !linux

package resolver

// Only on Linux does the resolver learn anything from sockets of its own.

type trial struct{}

func (*Resolver) startTrial(*route, Query) *trial { return nil }
func (*trial) answered() bool                     { return false }
func (*trial) close()                             {}

func (*Resolver) socketDefaults() (device string, mark uint32) { return "", 0 }
func (*Resolver) bindsForeignSource(Query) bool                { return false }
