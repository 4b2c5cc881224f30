package resolver

import (
	"fmt"
	"runtime"

	"github.com/vishvananda/netns"
)

// A namespace is the network namespace that a resolver was made in. Probe
// sockets are opened later and by other threads, and must not end up in
// another. The nil namespace, for a process without /proc, is every thread's.
type namespace struct{ handle netns.NsHandle }

func currentNamespace() *namespace {
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	handle, err := netns.Get()
	if err != nil {
		return nil
	}
	return &namespace{handle}
}

func (ns *namespace) close() {
	if ns != nil {
		_ = ns.handle.Close() // it was only read
	}
}

// do calls open on a thread that is in the namespace. It needs a privilege
// only if the process spans several, which took the same privilege to arrange.
func (ns *namespace) do(open func() error) error {
	if ns == nil {
		return open()
	}
	result := make(chan error, 1)
	go func() {
		runtime.LockOSThread()
		home, err := netns.Get()
		if err != nil {
			runtime.UnlockOSThread()
			result <- fmt.Errorf("finding this thread's network namespace: %w", err)
			return
		}
		away := !home.Equal(ns.handle)
		if away {
			err = netns.Set(ns.handle)
		}
		if err != nil {
			away, err = false, fmt.Errorf("entering the resolver's network namespace: %w", err)
		} else {
			err = open()
		}
		if !away || netns.Set(home) == nil { // otherwise the thread ends with this goroutine
			runtime.UnlockOSThread()
		}
		_ = home.Close()
		result <- err
	}()
	return <-result
}
