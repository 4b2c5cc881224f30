// Package routing asks the Linux kernel about routes, ports and neighbours,
// and reports when they change. It holds all of warpcm's netlink code.
//
// It keeps no copy of any table and none of the kernel's routing logic: every
// answer is the kernel's at the time of the call. Package resolver adds the
// cache and the probes, and is what most programs want.
//
// A [Kernel] or a [Monitor] stays in the network namespace of the thread that
// opened it. Only writing to the neighbour table needs a privilege. Every error
// is a *cmerr.Error. On other systems than Linux the package compiles, and
// [Open] and [Watch] fail with an error that matches [errors.ErrUnsupported].
package routing
