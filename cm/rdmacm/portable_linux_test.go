//go:build portable

package rdmacm_test

import (
	"flag"
	"strings"
	"testing"
)

// This file leaves out the tests that do not apply to the code for other systems.
func init() {
	testing.Init()
	_ = flag.Set("test.skip", "^Test("+strings.Join([]string{
		// This needs the daemon.
		"DaemonRestart",
		// These need what only Linux's own resolver knows.
		"AddrChangeAndDeviceRemoval",
		"ConnectedIDsOutliveTheirUplink",
		"ResolutionFailures",
		"ResolveAddrHonoursItsLimit",
	}, "|")+")$")
}
