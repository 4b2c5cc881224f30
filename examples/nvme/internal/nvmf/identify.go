package nvmf

import (
	"fmt"
	"slices"
	"strings"
)

// IdentifySize is the length of whatever Identify returns.
const IdentifySize = 4096

// What Identify can be asked for, in the low byte of CDW10 (CNS).
const (
	IdentifyNamespace     = 0
	IdentifyController    = 1
	IdentifyNamespaceList = 2 // the active IDs above the command's, in rising order
	IdentifyNamespaceIDs  = 3 // the namespace's unique identifiers
)

// The bits of [ControllerInfo.SGLs].
const (
	SGLSupported = 1 << 0
	SGLKeyed     = 1 << 2
	SGLInCapsule = 1 << 20
)

// ControllerInfo is what Identify says of a controller.
type ControllerInfo struct {
	Serial, Model, Firmware string
	Subsystem               string // its NQN

	ID            uint16
	Version       uint32 // 16 bits of major, 8 of minor, and 8 more
	MaxTransfer   uint8  // MDTS: a command moves at most 2^MDTS of the smallest pages; 0 for no limit
	KeepAliveUnit uint16 // KAS: the timer's resolution, in units of 100 ms; 0 if there is no timer
	MaxCommands   uint16 // MAXCMD: the most that one queue may have in flight; may be 0
	Namespaces    uint32 // NN: the highest namespace ID
	WriteCache    bool   // VWC: writes are durable only after a Flush, or with FUA
	SGLs          uint32
	CapsuleSize   uint32 // IOCCSZ: the longest capsule of an I/O queue, in units of 16 bytes
	CapsuleOffset uint16 // ICDOFF: the gap before in-capsule data, in the same units
}

// Bytes encodes c.
func (c ControllerInfo) Bytes() []byte {
	b := make([]byte, IdentifySize)
	spaces := strings.Repeat(" ", 40)
	copy(b[4:24], c.Serial+spaces)
	copy(b[24:64], c.Model+spaces)
	copy(b[64:72], c.Firmware+spaces)
	b[76] = 1 << 1 // CMIC: the subsystem may have several controllers
	b[77] = c.MaxTransfer
	le.PutUint16(b[78:], c.ID)
	le.PutUint32(b[80:], c.Version)
	le.PutUint32(b[96:], 1) // CTRATT: host IDs have 128 bits
	le.PutUint16(b[320:], c.KeepAliveUnit)
	b[512], b[513] = 0x66, 0x44 // SQES, CQES: entries have 2^6 and 2^4 bytes, at least and at most
	le.PutUint16(b[514:], c.MaxCommands)
	le.PutUint32(b[516:], c.Namespaces)
	b[525] = bit(c.WriteCache)
	le.PutUint32(b[536:], c.SGLs)
	copy(b[768:1024], c.Subsystem)
	le.PutUint32(b[1792:], c.CapsuleSize)
	le.PutUint32(b[1796:], ResponseSize/16) // IORCSZ
	le.PutUint16(b[1800:], c.CapsuleOffset)
	b[1803] = 1 // MSDBD: a command has one descriptor
	return b
}

// ParseControllerInfo decodes the answer to IdentifyController.
func ParseControllerInfo(b *[IdentifySize]byte) ControllerInfo {
	text := func(b []byte) string { return strings.TrimRight(cString(b), " ") }
	return ControllerInfo{
		Serial: text(b[4:24]), Model: text(b[24:64]), Firmware: text(b[64:72]), Subsystem: cString(b[768:1024]),
		MaxTransfer:   b[77],
		ID:            le.Uint16(b[78:]),
		Version:       le.Uint32(b[80:]),
		KeepAliveUnit: le.Uint16(b[320:]),
		MaxCommands:   le.Uint16(b[514:]),
		Namespaces:    le.Uint32(b[516:]),
		WriteCache:    b[525]&1 != 0,
		SGLs:          le.Uint32(b[536:]),
		CapsuleSize:   le.Uint32(b[1792:]),
		CapsuleOffset: le.Uint16(b[1800:]),
	}
}

// NamespaceInfo is what Identify says of a namespace, and of the format that it uses.
type NamespaceInfo struct {
	Blocks     uint64 // NSZE; 0 if the namespace is not active
	BlockShift uint8  // LBADS: a block has 2^LBADS bytes
	Metadata   uint16 // the bytes of metadata for each block
	ReadOnly   bool
}

// Bytes encodes n.
func (n NamespaceInfo) Bytes() []byte {
	b := make([]byte, IdentifySize)
	le.PutUint64(b[0:], n.Blocks)  // the size,
	le.PutUint64(b[8:], n.Blocks)  // the capacity,
	le.PutUint64(b[16:], n.Blocks) // and how much is in use
	b[30] = 1                      // NMIC: several controllers may share it
	b[99] = bit(n.ReadOnly)
	le.PutUint16(b[128:], n.Metadata)
	b[130] = n.BlockShift
	return b
}

// ParseNamespaceInfo decodes the answer to IdentifyNamespace.
func ParseNamespaceInfo(b *[IdentifySize]byte) (NamespaceInfo, error) {
	last, used := int(b[25]), int(b[26]&0x0f|b[26]&0x60>>1) // NLBAF, and the two parts of FLBAS
	if used > last {
		return NamespaceInfo{}, fmt.Errorf("the namespace uses block format %d, but the last that it has is %d", used, last)
	}
	format := b[128+4*used:]
	return NamespaceInfo{Blocks: le.Uint64(b[:]), BlockShift: format[2], Metadata: le.Uint16(format), ReadOnly: b[99]&1 != 0}, nil
}

// NamespaceList encodes the answer to IdentifyNamespaceList, of at most 1024 IDs.
func NamespaceList(ids ...uint32) []byte {
	b := make([]byte, IdentifySize)
	for i, id := range ids {
		le.PutUint32(b[4*i:], id)
	}
	return b
}

// ParseNamespaceList decodes the answer to IdentifyNamespaceList.
func ParseNamespaceList(b *[IdentifySize]byte) (ids []uint32) {
	for entry := range slices.Chunk(b[:], 4) {
		if le.Uint32(entry) == 0 {
			break
		}
		ids = append(ids, le.Uint32(entry))
	}
	return ids
}

// NamespaceIDs encodes the answer to IdentifyNamespaceIDs for a namespace that has a UUID.
func NamespaceIDs(id UUID) []byte {
	b := make([]byte, IdentifySize)
	b[0], b[1] = 3, byte(len(id)) // the identifier's type and length
	copy(b[4:], id[:])
	return b
}

func bit(set bool) byte {
	if set {
		return 1
	}
	return 0
}
