// Package mpa is the MPA handshake (RFC 5044, section 7.1, as enhanced by RFC
// 6581) as a pure state machine. It has no socket, clock, lock or goroutine.
//
// A driver gives a [Machine] its role and then repeats three things: it writes
// [Machine.Output], reads into [Machine.Buffer], and reports what happened. The
// machine never asks for a byte past the handshake, so the stream can go to an
// engine with nothing buffered. [Terms] is what that engine must know.
//
// Package wire encodes the frames. This package decides what goes in them.
package mpa
