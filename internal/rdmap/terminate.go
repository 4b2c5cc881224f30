package rdmap

import (
	"fmt"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/internal/wire"
)

// terminate ends the connection for a fault of the peer's (RFC 5040, section 7).
// The offending segment is nil if it could not be unframed.
func (c *Conn) terminate(cause wire.Cause, segment []byte) {
	hint := ""
	if (cause == wire.SourceSTag || cause == wire.TaggedSTag && !isReadResponse(segment)) && !c.host.HasRegions() {
		hint = ", but this connection's protection domain has no region"
	}
	c.sendTerminate(c.terminateError(cause, "the peer sent %s%s", describe(segment), hint), cause, segment)
}

// terminateForFault ends the connection for a memory fault in a region or a local
// buffer. The peer hears of a catastrophic error that is local to this stream (RFC
// 5040, section 4.8).
func (c *Conn) terminateForFault(err *cmerr.Error) {
	c.host.Release()
	c.sendTerminate(err, wire.Malformed, nil)
}

func (c *Conn) faultError(doing string, fault error) *cmerr.Error {
	return c.terminateError(wire.Malformed, "while %s: %v", doing, fault)
}

// sendTerminate ends the connection with err, and tells the peer unless it has ended
// already: only the first error is reported (RFC 5040, section 7.1).
func (c *Conn) sendTerminate(err *cmerr.Error, cause wire.Cause, segment []byte) {
	if c.rq.received < c.rq.arrived { // a quotation would confirm a message that no receive has
		segment = nil
	}
	if c.closing.cause == nil {
		c.tx.terminate = wire.AppendTerminate(nil, cause, segment)
		c.on(terminating, err)
	}
}

// terminateError returns the error for a Terminate that this side sends.
func (c *Conn) terminateError(cause wire.Cause, format string, args ...any) *cmerr.Error {
	sent := cause.Terminate(false)
	err := c.failure(cmerr.Terminated, "this side ended the connection with Terminate %v: %s", sent, fmt.Sprintf(format, args...))
	err.Terminate = sent
	return err
}

// terminated ends the connection for the peer's Terminate, which is never answered
// (RFC 5040, section 5.4).
func (c *Conn) terminated(payload []byte) {
	err := c.failure(cmerr.Terminated, "the peer ended the connection with a Terminate that gives no cause")
	if cause, ok := wire.ParseTerminate(payload); ok {
		err = c.failure(cmerr.Terminated, "the peer ended the connection with Terminate %v", cause.Terminate(true))
		err.Terminate = cause.Terminate(true)
	}
	if h, ok := wire.QuotedHeader(payload); ok {
		c.confirmBefore(&h)
	}
	c.on(broken, err)
}

// describe says what a segment asked for, without any of its data.
func describe(segment []byte) string {
	if segment == nil {
		return "a damaged FPDU"
	}
	var (
		h      wire.Header
		read   wire.ReadRequest
		atomic wire.AtomicRequest
	)
	payload, err := h.Parse(segment)
	switch {
	case err != nil:
		return fmt.Sprintf("a segment of %d bytes that starts %x", len(segment), segment[:min(len(segment), 2)])
	case h.Opcode == wire.OpWrite:
		return fmt.Sprintf("a Write of %d bytes to STag %#x at offset %d", len(payload), h.STag, h.Offset)
	case h.Opcode == wire.OpReadResponse:
		return fmt.Sprintf("a Read Response of %d bytes to STag %#x at offset %d", len(payload), h.STag, h.Offset)
	case h.Opcode == wire.OpReadRequest && read.Parse(payload) == nil:
		return fmt.Sprintf("a Read of %d bytes from STag %#x at offset %d", read.Size, read.SourceSTag, read.SourceOffset)
	case h.Opcode == wire.OpAtomicRequest && atomic.Parse(payload) == nil:
		return fmt.Sprintf("an atomic on STag %#x at offset %d", atomic.STag, atomic.Offset)
	case h.Opcode.Invalidates():
		return fmt.Sprintf("Send %d, which invalidates STag %#x", h.MSN, h.STag)
	default:
		return fmt.Sprintf("%d bytes of message %d on queue %d", len(payload), h.MSN, h.Opcode.Queue())
	}
}
