//go:build !linux

package rpc

import "syscall"

// There is no daemon on these systems, so no connection ever gets this far.

func sendRights(uintptr, []byte, uintptr) error { return nil }
func takeRights([]byte) Passed                  { return nil }

// DeviceOf returns 0: no socket is passed on this system.
func DeviceOf(syscall.Conn) int { return 0 }

// DefaultDevice returns "": this system has no VRFs.
func DefaultDevice() string { return "" }
