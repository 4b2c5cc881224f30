package nvmf

import "fmt"

// privateDataSize is the length of a Request and of a Reply. Each, like a
// Rejection, starts with the number of its format, which is 0.
const privateDataSize = 32

// A Request is the private data with which a host asks for a queue.
type Request struct {
	Queue      uint16 // 0 is the admin queue
	RecvSize   uint16 // HRQSIZE: how many responses the host can take
	SendSize   uint16 // HSQSIZE: the entries of the submission queue, less one
	Controller uint16 // for an I/O queue; older hosts leave it 0
}

// Bytes encodes r.
func (r Request) Bytes() []byte {
	b := make([]byte, privateDataSize)
	le.PutUint16(b[2:], r.Queue)
	le.PutUint16(b[4:], r.RecvSize)
	le.PutUint16(b[6:], r.SendSize)
	le.PutUint16(b[8:], r.Controller)
	return b
}

// ParseRequest decodes a request, or returns the reason to reject it.
func ParseRequest(b []byte) (Request, Rejection) {
	switch {
	case len(b) < privateDataSize:
		return Request{}, RejectLength
	case le.Uint16(b) != 0:
		return Request{}, RejectFormat
	}
	return Request{Queue: le.Uint16(b[2:]), RecvSize: le.Uint16(b[4:]), SendSize: le.Uint16(b[6:]), Controller: le.Uint16(b[8:])}, 0
}

// A Reply is the private data with which a target accepts a queue.
type Reply struct {
	RecvSize uint16 // CRQSIZE: how many commands the target can take
}

// Bytes encodes r.
func (r Reply) Bytes() []byte {
	b := make([]byte, privateDataSize)
	le.PutUint16(b[2:], r.RecvSize)
	return b
}

// ParseReply decodes a reply.
func ParseReply(b []byte) (Reply, error) {
	if len(b) < privateDataSize || le.Uint16(b) != 0 {
		return Reply{}, fmt.Errorf("the private data %.32q is no reply of NVMe over Fabrics", b)
	}
	return Reply{RecvSize: le.Uint16(b[2:])}, nil
}

// A Rejection is the private data with which a target refuses a queue. Zero is
// no rejection.
type Rejection uint16

// The reasons for a rejection.
const (
	RejectLength Rejection = iota + 1
	RejectFormat
	RejectQueue
	RejectSendSize
	RejectRecvSize
	RejectNoResources
	RejectIRD
	RejectORD
	RejectController
)

var rejectionNames = map[Rejection]string{
	RejectLength:      "invalid private data length",
	RejectFormat:      "invalid record format",
	RejectQueue:       "invalid queue ID",
	RejectSendSize:    "invalid host send queue size",
	RejectRecvSize:    "invalid host receive queue size",
	RejectNoResources: "no resources",
	RejectIRD:         "invalid IRD",
	RejectORD:         "invalid ORD",
	RejectController:  "invalid controller ID",
}

// Error gives the reason's name and number.
func (r Rejection) Error() string {
	return fmt.Sprintf("%s (reject reason %d)", nameOf(rejectionNames, r), uint16(r))
}

// Bytes encodes r.
func (r Rejection) Bytes() []byte { return le.AppendUint16([]byte{0, 0}, uint16(r)) }

// ParseRejection decodes a rejection. It returns 0 if b is none.
func ParseRejection(b []byte) Rejection {
	if len(b) < 4 || le.Uint16(b) != 0 {
		return 0
	}
	return Rejection(le.Uint16(b[2:]))
}
