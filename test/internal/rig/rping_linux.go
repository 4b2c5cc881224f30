package rig

import (
	"strings"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// RpingExitRace reports whether output is that of an rping from rdma-core that
// came to its end, and then lost a race of its own, which can make its exit status
// 255: it frees its event channel without stopping the thread that reads it. Only
// its pings then show whether it succeeded.
func RpingExitRace(output string) bool {
	return strings.Contains(output, "rdma_get_cm_event: Bad file descriptor\n")
}

// Succeed is [labtest.Process.Succeed] for a program that may be that rping.
func Succeed(p *labtest.Process) string {
	if p.Exit() == 255 && RpingExitRace(p.Stderr()) {
		return p.Stdout()
	}
	return p.Succeed()
}
