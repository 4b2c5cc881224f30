// Package stream carries a byte stream over an RDMA connection, as a [net.Conn].
//
//	l, err := stream.Listen(ctx, m, ":7471", stream.Config{})
//	c, err := stream.Dial(ctx, m, "node2:7471", stream.Config{})
//
// It speaks the protocol that librdmacm's rsockets use on iWARP, so the peer may be
// a C program on Linux. Each side offers the other its receive buffers. A writer
// places bytes there with an RDMA Write, and then sends a message with their length.
// So bytes are sent only when the peer has room for them, and a reader may pause for
// as long as it likes.
//
// Every error but [io.EOF] is a [*net.OpError] that wraps a [*cmerr.Error].
package stream
