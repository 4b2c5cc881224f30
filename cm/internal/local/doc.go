// Package local is the backend that does the work: it resolves, makes the TCP
// connection, exchanges the MPA request and reply, and sends or awaits the nop.
//
// The handshake is a pure state machine (machine.go, negotiate.go, nop.go).
// Everything else moves bytes between it and a socket.
package local
