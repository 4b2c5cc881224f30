//go:build !linux

package trace

import "os"

// privileged reports whether the program has rights that whoever set its environment may lack.
func privileged() bool { return os.Getuid() != os.Geteuid() || os.Getgid() != os.Getegid() }

const openFlags = 0

var sameFile = os.SameFile
