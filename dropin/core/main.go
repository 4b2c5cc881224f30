//go:build dropin

// Core is the Go half of the C libraries, built as libwarpcm-core.so. It puts the
// verbs, rdma_cm objects and rsockets of a C program on packages transport, rdmacm and
// stream. core.h is its contract with the C half, and docs/dropin.md is the manual.
package main

// #cgo CFLAGS: -D_GNU_SOURCE
// #cgo LDFLAGS: -Wl,--wrap=pthread_create
// #include "callbacks.h"
import "C"

import (
	"context"
	"os"
)

func main() {}

// These are set by coreStart, and never change.
var (
	settings struct {
		socket, device       string
		ports                [2]int
		confirmSends         bool
		embedded, iwarp, log bool
	}
	verbsCallbacks *C.struct_warpcm_verbs_callbacks
)

//export coreStart
func coreStart(s *C.struct_warpcm_settings, callbacks *C.struct_warpcm_verbs_callbacks) C.int {
	settings.socket, settings.device = C.GoString(s.socket), C.GoString(s.device)
	settings.embedded, settings.iwarp, settings.log = bool(s.embedded), bool(s.iwarp), bool(s.log)
	settings.ports, settings.confirmSends = [2]int{int(s.low_port), int(s.high_port)}, bool(s.confirm_sends)
	verbsCallbacks = callbacks

	if s.low_port < 0 {
		return result("loading the core", invalid("WARPCM_TCP_PORTS must be LOW-HIGH, from 1 to 65535, such as 40000-40099"))
	}

	// The runtime opens its poller at first need, and ends the process if it has no
	// descriptor then. The loader has just made sure of some.
	r, w, err := os.Pipe()
	if err == nil {
		r.Close()
		w.Close()
		err = startFaults(C.GoString(s.fail))
	}
	return result("loading the core", err)
}

//export attachThread
func attachThread() {}

//export coreFinish
func coreFinish() C.int {
	finishSockets()
	ctx, cancel := context.WithTimeout(context.Background(), maxLinger)
	defer cancel()
	for _, qp := range qps.objects.Range {
		qp.(*queuePair).direct.Load().linger(ctx)
		qp.(*queuePair).pauseBeforeClose()
		defer (*qp.(*queuePair).logEnd.Load())() // the goroutine that would do this may never get to run
	}
	if m := openManager.Load(); m != nil {
		return result("exit", m.Close())
	}
	return 0
}

// logf writes a line if WARPCM_LOG is set.
func logf(format string, args ...any) {
	if settings.log {
		printf(format, args...)
	}
}
