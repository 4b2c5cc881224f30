// Package transport is an iWARP engine: it moves Sends, RDMA Writes, RDMA Reads
// and atomics over a TCP socket (RFC 5040, 5041, 5044 and 7306). It resolves
// and dials nothing; package cm connects a [QP].
//
// The objects are those of the verbs API. A [PD] groups the memory that peers
// may reach ([MR]) with the connections that may reach it ([QP]). Local buffers
// are plain byte slices and need no registration. Work is either posted, and
// reported on a [CQ], or done by a call that blocks, such as [QP.Send]. Both
// kinds share a QP's queues, and every method is safe for concurrent use.
//
// Nothing has to be polled for a peer's Write or Read to complete. A server that
// offers its memory needs no more than this:
//
//	mr, err := pd.Register(table, transport.RemoteRead)
//	advert, err := mr.Remote().MarshalBinary()
//	conn, err := request.Accept(ctx, cm.Params{PD: pd, PrivateData: advert})
//
// and its client:
//
//	var table transport.Remote
//	err := table.UnmarshalBinary(conn.PrivateData())
//	err = conn.Read(ctx, row, table.Slice(offset, len(row)))
//
// # Memory
//
// A posted buffer belongs to the engine from the post until its completion has
// been polled. For an unsignalled request that means the completion of any
// later request on the same send queue. A blocking call's buffer belongs to the
// engine until the call returns, whatever it returns.
//
// For registered bytes, in the terms of the Go memory model:
//
//   - What the owner did before registering, or before posting a message,
//     happens before any access that the peer makes in answer to it.
//   - A peer's Write is placed before any later Send or immediate from that peer
//     on the same QP is received. So is a Read or an atomic that the peer saw
//     complete before it sent the message.
//   - Every access happens before [MR.Invalidate], [MR.Rekey] or [MR.Close]
//     returns, and before the completion that reports an invalidation.
//
// Bytes that no peer changes may be read at any time. For any other access that
// none of these orders, use [MR.ReadAt] and [MR.WriteAt].
// Spinning on a byte that a peer writes is a data race.
//
// Writes are placed and Reads are served a segment at a time, so a Read that
// overlaps a Write or a WriteAt can tear at a segment boundary: it returns old
// bytes on one side and new ones on the other. This engine sends up to 114 bytes
// as one segment, so a Read of that size never sees part of a WriteAt, of an
// atomic, or of such a Write. Changing memory under a Read never causes a bad CRC.
package transport
