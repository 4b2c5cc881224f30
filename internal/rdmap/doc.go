// Package rdmap is the protocol state of one iWARP connection: RDMAP (RFC 5040
// and 7306) over DDP (RFC 5041) over MPA framing (RFC 5044).
//
// A [Conn] has no lock, socket, goroutine or clock. Its owner, the driver, calls
// one method at a time:
//
//	work      PostSend, AddRecv, Resume, CancelSend, CancelRecv ─┐
//	bytes in  InputSpace, Input, InputEnded, Hangup              │
//	bytes out Output, Wrote, OutputFailed                        ├─▶ Events
//	time      Deadline, Expire                                   │
//	ending    Close, CloseSend, GiveUp, Abort                   ─┘
//
// After each call the driver takes the [Event]s, which are all that a Conn ever
// tells it. What a Conn needs to know, it asks of its [Host]. An [Observer], if there
// is one, also sees each post and segment.
//
// The driver may make other calls while it reads into InputSpace or writes an
// Output, but it has only one read or write under way at a time. So it reports
// a write before it reads what answers it, and a Send completes before its reply.
package rdmap
