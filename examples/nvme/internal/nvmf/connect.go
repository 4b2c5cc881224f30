package nvmf

import (
	"bytes"
	"fmt"
	"strings"
	"time"
	"unicode"
	"unicode/utf8"
)

// A Connect holds the fields of the first command on every queue. On the admin
// queue it makes a controller, whose ID is the result.
type Connect struct {
	Format    uint16
	Queue     uint16
	Size      uint16        // SQSIZE: the entries of the submission queue, less one
	KeepAlive time.Duration // KATO, for the admin queue; 0 turns the timer off
}

// Command returns c as a command.
func (c Connect) Command() Command {
	return Command{
		Opcode: OpFabrics, Namespace: FabricsConnect,
		CDW10: uint32(c.Queue)<<16 | uint32(c.Format), CDW11: uint32(c.Size), CDW12: uint32(c.KeepAlive.Milliseconds()),
	}
}

// Connect returns the fields of a Connect.
func (c Command) Connect() Connect {
	return Connect{
		Format: uint16(c.CDW10), Queue: uint16(c.CDW10 >> 16), Size: uint16(c.CDW11),
		KeepAlive: time.Duration(c.CDW12) * time.Millisecond,
	}
}

// ConnectDataSize is the length of a Connect's data.
const ConnectDataSize = 1024

// The controller IDs with a meaning of their own.
const (
	LastController = 0xffef // the highest that a controller may have
	NewController  = 0xffff // asks for a new one
)

// ConnectData is the data of a Connect.
type ConnectData struct {
	HostID     UUID
	Controller uint16
	Subsystem  string // an NQN
	Host       string // an NQN
}

// Bytes encodes d, whose names must have passed [CheckNQN].
func (d ConnectData) Bytes() []byte {
	b := make([]byte, ConnectDataSize)
	copy(b, d.HostID[:])
	le.PutUint16(b[16:], d.Controller)
	copy(b[256:512], d.Subsystem)
	copy(b[512:768], d.Host)
	return b
}

// ParseConnectData decodes a Connect's data.
func ParseConnectData(b *[ConnectDataSize]byte) ConnectData {
	return ConnectData{HostID: UUID(b[:]), Controller: le.Uint16(b[16:]), Subsystem: cString(b[256:512]), Host: cString(b[512:768])}
}

func cString(b []byte) string {
	b, _, _ = bytes.Cut(b, []byte{0})
	return string(b)
}

// CheckNQN checks an NVMe qualified name. Like Linux, it does not insist on the
// form "nqn.YYYY-MM.domain:name".
func CheckNQN(name string) error {
	const longest = 223
	if name == "" || len(name) > longest || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) {
		return fmt.Errorf("%.60q is no NQN: that is text of 1 to %d bytes", name, longest)
	}
	return nil
}

// The result that goes with ConnectInvalidParam is the offset of the parameter,
// in the command or in its data.
const (
	ParamQueue      = 42
	ParamSize       = 44
	ParamHostID     = inData
	ParamController = inData | 16
	ParamSubsystem  = inData | 256
	ParamHost       = inData | 512

	inData    = 1 << 16
	paramMask = inData | 0xffff
)

var paramNames = map[uint64]string{
	ParamQueue:      "the queue ID",
	ParamSize:       "the queue size",
	ParamHostID:     "the host ID",
	ParamController: "the controller ID",
	ParamSubsystem:  "the subsystem's NQN",
	ParamHost:       "the host's NQN",
}
