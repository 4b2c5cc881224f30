// Package rpc holds what the daemon and its Go client share: the conversions
// between protobuf messages and plain values, the default socket paths, and the
// passing of sockets.
//
// A function named for a message, such as [Offer], makes that message. The
// [Decoder] method of the same name reads one.
package rpc

// ConnWindow is the HTTP/2 window of a whole connection. A fixed window turns
// off gRPC's bandwidth probes, which would add a ping to most set-up messages.
// It holds no memory: only the window of a stream does.
const ConnWindow = 16 << 20
