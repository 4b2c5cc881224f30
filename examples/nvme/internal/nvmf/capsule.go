package nvmf

import "fmt"

// The sizes of the two messages. Data may follow a command in its capsule.
const (
	CommandSize  = 64
	ResponseSize = 16
)

// The opcodes of the admin queue.
const (
	OpIdentify    = 0x06
	OpSetFeatures = 0x09
	OpAsyncEvent  = 0x0c
	OpKeepAlive   = 0x18
)

// The opcodes of an I/O queue.
const (
	OpFlush = 0x00
	OpWrite = 0x01
	OpRead  = 0x02
)

// OpFabrics is valid on every queue. [Command.FabricsType] tells its commands apart.
const OpFabrics = 0x7f

// The types of Fabrics command.
const (
	FabricsPropertySet = 0
	FabricsConnect     = 1
	FabricsPropertyGet = 4
)

// FlagSGL is the value of [Command.Flags] on a fabric: a descriptor locates the
// data, and the command is not fused with another.
const FlagSGL = 0x40

// AllNamespaces is the namespace ID that stands for every namespace.
const AllNamespaces = 0xffffffff

// FeatureQueues is CDW10 of the Set Features that asks for I/O queues. CDW11 and
// the result count submission queues in their low half and completion queues in
// their high half, each less one.
const FeatureQueues = 7

// A Command is a submission queue entry.
type Command struct {
	Opcode    uint8
	Flags     uint8
	ID        uint16 // the response repeats it
	Namespace uint32
	Data      Descriptor

	CDW10, CDW11, CDW12, CDW13 uint32 // the opcode gives them their meaning
}

// FabricsType returns the type of a Fabrics command, which has it in place of a namespace.
func (c Command) FabricsType() uint8 { return uint8(c.Namespace) }

// The types of descriptor.
const (
	InCapsule       = 0x01 // the data follows the command
	Keyed           = 0x40 // the data is in the host's registered memory
	KeyedInvalidate = 0x4f // the same, and the response may invalidate the key
)

// A Descriptor is the one entry of a command's scatter-gather list (SGL).
type Descriptor struct {
	Type    uint8
	Address uint64 // in a capsule, the offset from the end of the command
	Length  uint32 // only 24 bits, unless the type is InCapsule
	Key     uint32
}

// Bytes encodes c.
func (c Command) Bytes() []byte {
	b := make([]byte, CommandSize)
	b[0], b[1] = c.Opcode, c.Flags
	le.PutUint16(b[2:], c.ID)
	le.PutUint32(b[4:], c.Namespace)
	le.PutUint64(b[24:], c.Data.Address)
	le.PutUint32(b[32:], c.Data.Length)
	if c.Data.Type != InCapsule {
		le.PutUint32(b[35:], c.Data.Key) // over the length's top byte
	}
	b[39] = c.Data.Type
	le.PutUint32(b[40:], c.CDW10)
	le.PutUint32(b[44:], c.CDW11)
	le.PutUint32(b[48:], c.CDW12)
	le.PutUint32(b[52:], c.CDW13)
	return b
}

// ParseCapsule decodes a command, and returns the data that follows it too.
func ParseCapsule(b []byte) (Command, []byte, error) {
	if len(b) < CommandSize {
		return Command{}, nil, fmt.Errorf("a capsule of %d bytes is too short for a command", len(b))
	}
	data := Descriptor{Type: b[39], Address: le.Uint64(b[24:]), Length: le.Uint32(b[32:])}
	if data.Type != InCapsule {
		data.Length, data.Key = data.Length&0xffffff, le.Uint32(b[35:])
	}
	return Command{
		Opcode: b[0], Flags: b[1], ID: le.Uint16(b[2:]), Namespace: le.Uint32(b[4:]), Data: data,
		CDW10: le.Uint32(b[40:]), CDW11: le.Uint32(b[44:]), CDW12: le.Uint32(b[48:]), CDW13: le.Uint32(b[52:]),
	}, b[CommandSize:], nil
}

// IOFlags are the options of a Read or a Write.
type IOFlags uint16

// The options that need no optional feature of the controller.
const (
	FUA          IOFlags = 1 << 14 // force unit access: complete only when the blocks are durable
	LimitedRetry IOFlags = 1 << 15
)

// An IO holds the fields of a Read or a Write.
type IO struct {
	Start  uint64 // the first logical block
	Blocks uint32 // from 1 to 65536
	Flags  IOFlags
}

// Command returns io as a command with the opcode OpRead or OpWrite.
func (io IO) Command(opcode uint8, namespace uint32) Command {
	return Command{
		Opcode: opcode, Namespace: namespace,
		CDW10: uint32(io.Start), CDW11: uint32(io.Start >> 32), CDW12: uint32(io.Flags)<<16 | (io.Blocks - 1),
	}
}

// IO returns the fields of a Read or a Write.
func (c Command) IO() IO {
	return IO{Start: uint64(c.CDW11)<<32 | uint64(c.CDW10), Blocks: c.CDW12&0xffff + 1, Flags: IOFlags(c.CDW12 >> 16)}
}

// A Response is a completion queue entry.
type Response struct {
	Result     uint64
	Head       uint16 // SQHD: how far the target has consumed the submission queue
	Queue      uint16
	ID         uint16 // the command's
	Status     Status
	DoNotRetry bool
}

// Bytes encodes r.
func (r Response) Bytes() []byte {
	status := uint16(r.Status) << 1 // bit 0 is the phase, which fabrics do not use
	if r.DoNotRetry {
		status |= 1 << 15
	}
	b := make([]byte, ResponseSize)
	le.PutUint64(b, r.Result)
	le.PutUint16(b[8:], r.Head)
	le.PutUint16(b[10:], r.Queue)
	le.PutUint16(b[12:], r.ID)
	le.PutUint16(b[14:], status)
	return b
}

// ParseResponse decodes a response.
func ParseResponse(b []byte) (Response, error) {
	if len(b) != ResponseSize {
		return Response{}, fmt.Errorf("a response has %d bytes, not %d", len(b), ResponseSize)
	}
	status := le.Uint16(b[14:])
	return Response{
		Result: le.Uint64(b), Head: le.Uint16(b[8:]), Queue: le.Uint16(b[10:]), ID: le.Uint16(b[12:]),
		Status: Status(status >> 1 & 0x7ff), DoNotRetry: status>>15 != 0,
	}, nil
}
