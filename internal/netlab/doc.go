// Package netlab builds small networks out of Linux network namespaces, for
// tests and for the demo. It needs no other program, and no privilege where
// user namespaces are allowed. Tests use it through package labtest.
//
// A program first runs itself again under [Isolate]. The new process has an
// empty network namespace, which [Self] returns as a [Host]; all its
// goroutines and sockets live there. [NewHost] makes more hosts, [Veth] and
// [Host.AddBridge] join them, and [Host.Do] and [Host.Start] run code in them.
//
// Outside such a process the package refuses to work, so it cannot touch the
// machine's own network. The namespaces have no names and the processes die
// with their parent, so nothing is left behind, even after SIGKILL.
package netlab
