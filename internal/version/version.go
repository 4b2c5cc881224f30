// Package version tells which version of warpcm a program was built from.
package version

import "runtime/debug"

// next is the release that the source is heading for. deploy/version reads this line.
const next = "0.1.0"

// stamped is set through the linker by "make build" and "make package".
var stamped string

// String returns the version that make gave the program, or else the one that
// Go recorded, as "go install" does. It is never empty, and has no spaces.
func String() string {
	if stamped != "" {
		return stamped
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return next + "~devel"
}
