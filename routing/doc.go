// Package routing asks the operating system about routes, ports and neighbours,
// and reports when they change. It holds all of warpcm's netlink code, and its
// calls of Windows' IP Helper.
//
// It keeps no copy of any table: every answer is the system's at the time of
// the call. Package resolver adds the cache and the probes, picks the best
// source of answers that the system allows, and is what most programs want.
//
// A [Kernel] or a [Monitor] stays in the network namespace of the thread that
// opened it. Only writing to the neighbour table needs a privilege. Every error
// is a *cmerr.Error.
//
// On other systems than Linux and Windows, [Open] and [Watch] fail with an error
// that matches [errors.ErrUnsupported]. [PortablePorts] and [PortableRoute] work
// everywhere, and tell less.
package routing
