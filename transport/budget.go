package transport

// A Budget bounds the memory that QPs take for speed, so that peers which stop reading or
// flood cannot make a process with many QPs hold much. A QP that is lent nothing still works,
// with 16 KiB to send, 64 KiB to receive, and 8 KiB for messages that have not been asked for.
//
// The methods run under a QP's lock: they must be quick, and must not call this package.
// Once a QP is closed and holds no message, it has returned all.
type Budget interface {
	// Borrow reports whether the QP may have n more bytes.
	Borrow(n int) bool
	// Return gives back n bytes.
	Return(n int)
}
