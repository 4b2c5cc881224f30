//go:build !unix

package rpc

import "os"

// There is no daemon on these systems, so no connection ever gets this far.

func rights(uintptr) []byte      { return nil }
func takeRights([]byte) *os.File { return nil }
