//go:build !linux

package poll

// Help does nothing, since there are no sockets.
func Help() {}

// Spin does nothing.
func Spin() {}

// StopSpinning does nothing.
func StopSpinning() {}
