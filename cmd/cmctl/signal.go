package main

import (
	"context"
	"os"
	"os/signal"
	"syscall"
	"time"
)

// sameSignal is how long further signals count as copies of the first.
// timeout(1), for one, signals both its child and the process group.
const sameSignal = 250 * time.Millisecond

// handleSignals returns a context that the first signal ends, which asks for a
// clean end. A later signal forces the exit.
func handleSignals() context.Context {
	signals := make(chan os.Signal, 1)
	signal.Notify(signals, os.Interrupt, syscall.SIGTERM)
	if !signal.Ignored(syscall.SIGHUP) { // as it is under nohup(1)
		signal.Notify(signals, syscall.SIGHUP)
	}
	// A closed pipe must end the command like any other lost output, and not
	// kill it before it has cleaned up.
	signal.Notify(make(chan os.Signal, 1), syscall.SIGPIPE)

	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		<-signals
		first := time.Now()
		cancel()
		for sig := range signals {
			if time.Since(first) >= sameSignal {
				process.force(sig)
			}
		}
	}()
	return ctx
}

// raise lets sig kill the process, so that a shell sees the cause. It returns
// if the signal is ignored or cannot be sent.
func raise(sig os.Signal) {
	signal.Reset(sig)
	if self, err := os.FindProcess(os.Getpid()); err == nil && self.Signal(sig) == nil {
		time.Sleep(time.Second) // another thread may be the one to take it
	}
}
