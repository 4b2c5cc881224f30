// Package local is the backend that does the work: it resolves, makes the TCP
// connection, exchanges the MPA request and reply, and sends or awaits the nop.
//
// The handshake is package mpa's state machine. This package moves bytes between
// that and a socket.
package local
