//go:build !linux

package rpc

// There is no daemon on these systems, so no connection ever gets this far.

func rights(uintptr) []byte    { return nil }
func takeRights([]byte) Passed { return nil }

// DeviceOf returns 0: no socket is passed on this system.
func DeviceOf(Passed) int { return 0 }
