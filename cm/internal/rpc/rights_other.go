//go:build !linux

package rpc

// There is no daemon on these systems, so no connection ever gets this far.

func rights(uintptr) []byte    { return nil }
func takeRights([]byte) Passed { return nil }
