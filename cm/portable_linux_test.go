//go:build portable

package cm_test

import (
	"flag"
	"strings"
	"testing"
)

// This file leaves out the tests that do not apply to the code for other systems.
func init() {
	testing.Init()
	_ = flag.Set("test.skip", "^Test("+strings.Join([]string{
		// These need the daemon.
		"AClientReturnsToItsDaemonsNamespace",
		"CloseWaitsForAWithdrawnRequest",
		"DaemonCrash",
		"LateHandOffIsHeld",
		// These need what only Linux's own resolver knows.
		"AConnectionEndsOnlyWhenNoPathCanRemain",
		"BindSaysWhyAnAddressIsOfNoUse",
		"DialSaysThatThePortHasNoCarrier",
		"EachStepHasItsOwnError",
		"OnlyALimitForResolvingOutlastsTCP",
		"PathAndResolution",
		"PathIsTrueUnderECMP",
		"PortRemovedBeforeTheReply",
		"StepsWithoutPrivilege",
		// These need raw sockets; docs/connections.md has the differences.
		"ASocketFromAnotherNamespaceHasNoPath",
		"AcceptAfterTheClientGaveUp",
		"AnAcceptedSocketsOwnMarkDecidesItsPort",
		"CostOfAConnection",
		"DeadPeer",
		"APausedPeerIsNotReading",
		"IdleConnectionsAreCheap",
		"PortRemovedBetweenBindAndListen",
		"PortsWithOddNames",
		"SilentCrowd",
		"SourceChangesDuringDial",
	}, "|")+")$")
}
