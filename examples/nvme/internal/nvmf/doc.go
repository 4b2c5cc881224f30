// Package nvmf has the wire formats of NVMe over Fabrics on RDMA, as far as the
// example's host and target need them. It does no I/O.
//
// Each queue is one connection, set up with a [Request] and a [Reply] as private
// data. The host then sends commands, and the target answers each with a
// response. Only the target moves data:
//
//	host                                   target
//	  │── Send: Command, with a key ────────►│
//	  │◄─ RDMA Write or Read, by that key ───│
//	  │◄─ Send with Invalidate: Response ────│
//
// The parsers check only what decoding needs. Whether a value is acceptable is
// for the receiver to say.
package nvmf

import "encoding/binary"

// Port is the well-known port of NVMe over RDMA.
const Port = "4420"

// le is the byte order of every field.
var le = binary.LittleEndian
