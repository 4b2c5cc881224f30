//go:build !linux

package poll

import "context"

type poller struct{}

func (*poller) wake() {}

// Lead returns at once.
func Lead(context.Context, *Flag, any) {}

// Help does nothing, since there are no sockets.
func Help() {}

// Spin does nothing.
func Spin() {}

// StopSpinning does nothing.
func StopSpinning() {}
