//go:build !linux

package transport

// Elsewhere a mapping's rights are not known until an access faults.

func readOnly(*byte) bool { return false }

func checkMappings([]byte, Access) error { return nil }
