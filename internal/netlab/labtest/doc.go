// Package labtest is package netlab for tests: failures end the test, and what
// a test makes is cleaned up when it ends.
//
// [Run] gives one test a network namespace of its own:
//
//	func TestDial(t *testing.T) {
//		labtest.Run(t, func(t *testing.T, self *labtest.Host) {
//			peer := labtest.NewHost(t, "peer")
//			labtest.Pair(self, peer, 1500) // 192.0.2.1 and 192.0.2.2, on eth0
//			l := peer.Listen("192.0.2.2:7174")
//			...
//		})
//	}
//
// [Main] gives one to a whole test binary. [Roles] and [RoleCommand] run parts
// of the test binary as processes, [Build] builds the project's commands, and
// [Host.Start] starts either in a host.
//
// A test that lacks a facility calls [Unavailable], never t.Skip. That,
// [Program], [Eventually] and [CheckLeaks] need no namespace.
package labtest
