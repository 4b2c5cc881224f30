package nvmf

import (
	"cmp"
	"errors"
	"fmt"
)

// A Status is the outcome of a command: three bits of type above eight of code.
// Any but Success is an error.
type Status uint16

// The statuses that the example's target gives.
const (
	Success              Status = 0x000
	InvalidOpcode        Status = 0x001
	InvalidField         Status = 0x002
	InvalidNamespace     Status = 0x00b
	SequenceError        Status = 0x00c
	InvalidSGLLength     Status = 0x00f
	InvalidSGLType       Status = 0x011
	InvalidSGLOffset     Status = 0x016
	WriteProtected       Status = 0x020
	OutOfRange           Status = 0x080
	TooManyAsyncEvents   Status = 0x105
	FeatureNotSaveable   Status = 0x10d
	ConnectBadFormat     Status = 0x180
	ConnectBusy          Status = 0x181
	ConnectInvalidParam  Status = 0x182
	WriteFault           Status = 0x280
	UnrecoveredReadError Status = 0x281
)

var statusNames = map[Status]string{
	Success:              "success",
	InvalidOpcode:        "invalid command opcode",
	InvalidField:         "invalid field in command",
	0x003:                "command ID conflict",
	0x004:                "data transfer error",
	0x006:                "internal error",
	0x007:                "command abort requested",
	0x008:                "command aborted due to queue deletion",
	InvalidNamespace:     "invalid namespace or format",
	SequenceError:        "command sequence error",
	InvalidSGLLength:     "data SGL length invalid",
	InvalidSGLType:       "SGL descriptor type invalid",
	0x015:                "operation denied",
	InvalidSGLOffset:     "SGL offset invalid",
	0x019:                "keep-alive timer expired",
	0x01a:                "keep-alive timeout invalid",
	WriteProtected:       "namespace is write protected",
	OutOfRange:           "LBA out of range",
	0x081:                "capacity exceeded",
	0x082:                "namespace not ready",
	0x083:                "reservation conflict",
	TooManyAsyncEvents:   "asynchronous event request limit exceeded",
	FeatureNotSaveable:   "feature not saveable",
	ConnectBadFormat:     "incompatible connect format",
	ConnectBusy:          "controller busy",
	ConnectInvalidParam:  "invalid connect parameter",
	0x184:                "host not allowed",
	0x191:                "authentication required",
	WriteFault:           "write fault",
	UnrecoveredReadError: "unrecovered read error",
	0x286:                "access denied",
	0x300:                "internal path error",
	0x301:                "asymmetric access persistent loss",
	0x302:                "asymmetric access inaccessible",
	0x303:                "asymmetric access transition",
}

// ioStatusNames has the values that mean one thing for Connect and another for I/O.
var ioStatusNames = map[Status]string{
	0x180: "conflicting attributes",
	0x181: "invalid protection information",
	0x182: "write to a read-only range",
}

// Error gives the status's name and number.
func (s Status) Error() string { return s.describe(statusNames) }

func (s Status) describe(names map[Status]string) string {
	return fmt.Sprintf("%s (NVMe status %#x)", nameOf(names, s), uint16(s))
}

func nameOf[K comparable](names map[K]string, k K) string { return cmp.Or(names[k], "unknown") }

// Err returns nil if r reports that cmd succeeded, and otherwise says why it failed.
// If the status has a constant here, the error matches it under errors.Is.
func (r Response) Err(cmd Command) error {
	switch {
	case r.Status == Success:
		return nil
	case cmd.Opcode != OpFabrics && ioStatusNames[r.Status] != "":
		return errors.New(r.Status.describe(ioStatusNames))
	case r.Status == ConnectInvalidParam:
		return fmt.Errorf("%w: %s", r.Status, nameOf(paramNames, r.Result&paramMask))
	}
	return r.Status
}
