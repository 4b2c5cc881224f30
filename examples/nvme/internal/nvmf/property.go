package nvmf

// The offsets of the properties, which stand for a PCIe controller's registers.
const (
	PropCAP  = 0x00 // capabilities; the only one of 8 bytes
	PropVS   = 0x08 // version
	PropCC   = 0x14 // controller configuration
	PropCSTS = 0x1c // controller status
)

// The fields of CAP.
const (
	CAPQueueSize    = 0xffff  // MQES: the most entries of an I/O queue, less one
	CAPContiguous   = 1 << 16 // CQR, which is always set on a fabric
	CAPTimeoutShift = 24      // TO: how long enabling may take, in units of 500 ms
	CAPCommandsNVM  = 1 << 37 // CSS: it has the NVM command set
	CAPPageShift    = 48      // MPSMIN, 4 bits: the smallest page is MinPage << MPSMIN
)

// MinPage is the smallest page size that a controller can have.
const MinPage = 4096

// The fields of CC.
const (
	CCEnable         = 1
	CCPageShift      = 7 // MPS, in the form of MPSMIN
	CCShutdown       = 3 << 14
	CCShutdownNormal = 1 << 14
	CCEntrySizes     = 6<<16 | 4<<20 // commands of 2^6 bytes, and responses of 2^4
)

// The fields of CSTS.
const (
	CSTSReady            = 1
	CSTSFatal            = 2
	CSTSShutdown         = 3 << 2
	CSTSShutdownStarted  = 1 << 2
	CSTSShutdownComplete = 2 << 2
)

// A Property holds the fields of a Property Get or Set.
type Property struct {
	Width  uint8 // 0 for 4 bytes, 1 for 8
	Offset uint32
	Value  uint64 // to set
}

// PropertyWidth returns the Width of the property at offset.
func PropertyWidth(offset uint32) uint8 {
	if offset == PropCAP {
		return 1
	}
	return 0
}

// Command returns p as a command of the type FabricsPropertyGet or FabricsPropertySet.
func (p Property) Command(fabricsType uint8) Command {
	return Command{
		Opcode: OpFabrics, Namespace: uint32(fabricsType),
		CDW10: uint32(p.Width), CDW11: p.Offset, CDW12: uint32(p.Value), CDW13: uint32(p.Value >> 32),
	}
}

// Property returns the fields of a Property Get or Set.
func (c Command) Property() Property {
	return Property{Width: uint8(c.CDW10), Offset: c.CDW11, Value: uint64(c.CDW13)<<32 | uint64(c.CDW12)}
}
