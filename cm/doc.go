// Package cm sets up RDMA connections over iWARP, as librdmacm does, on any
// host and without privilege.
//
// A [Manager] dials and listens. [Open] gives one that works in this process,
// and package client gives one that works through the warpcmd daemon. Either
// way the data never leaves this process and the kernel's TCP.
//
//	m, err := cm.Open(cm.Config{})
//	conn, err := m.Dial(ctx, "node2:7174", cm.Params{})
//	err = conn.Send(ctx, []byte("hello"))
//
// A server sees who is calling, and their private data, before it commits
// anything to them:
//
//	l, err := m.Listen(ctx, ":7174", cm.ListenConfig{})
//	req, err := l.Next(ctx)
//	conn, err := req.Accept(ctx, cm.Params{}) // or req.Reject(why)
//	msg, err := conn.RecvMessage(ctx)
//
// A context bounds the call that it is given to, never the connection or
// listener that the call returns. All types are safe for concurrent use. Errors
// are *cmerr.Error, except for the [io.EOF] that marks a peer's orderly close,
// and for [Manager.Close], which joins several.
//
// The handshake is MPA (RFC 5044) with the enhancements of RFC 6581.
package cm
