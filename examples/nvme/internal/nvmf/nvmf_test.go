package nvmf

import (
	"bytes"
	"encoding/hex"
	"errors"
	"slices"
	"strings"
	"testing"
	"time"
)

// These were captured between Linux 6.12's host and its target.
var (
	linuxRequest  = unhex("0000 0000 2000 1f00", privateDataSize)
	linuxReply    = unhex("0000 2000", privateDataSize)
	linuxConnect  = unhex("7f400000 01000000 00000000000000000000000000000000 00d4c6068088ffff 000400 012dac67 4f 00000000 1f000000 88130000", CommandSize)
	linuxGetCAP   = unhex("7f400100 04000000 00000000000000000000000000000000 0000000000000000 000000 00000000 40 01000000", CommandSize)
	linuxSetCC    = unhex("7f400010 00000000 00000000000000000000000000000000 0000000000000000 000000 00000000 40 00000000 14000000 60004600", CommandSize)
	linuxResponse = unhex("7f00000f20080000 0200 0000 0100 0000", ResponseSize)
)

// unhex decodes s, and pads it with zeros to size.
func unhex(s string, size int) []byte {
	b := make([]byte, size)
	if _, err := hex.Decode(b, []byte(strings.ReplaceAll(s, " ", ""))); err != nil {
		panic(err)
	}
	return b
}

func TestEncodingIsLinuxs(t *testing.T) {
	send := func(c Command, id uint16, data Descriptor) []byte {
		c.Flags, c.ID, c.Data = FlagSGL, id, data
		return c.Bytes()
	}
	keyed := Descriptor{Type: KeyedInvalidate, Address: 0xffff888006c6d400, Length: ConnectDataSize, Key: 0x67ac2d01}
	for name, tt := range map[string][2][]byte{
		"request":  {Request{RecvSize: 32, SendSize: 31}.Bytes(), linuxRequest},
		"reply":    {Reply{RecvSize: 32}.Bytes(), linuxReply},
		"Connect":  {send(Connect{Size: 31, KeepAlive: 5 * time.Second}.Command(), 0, keyed), linuxConnect},
		"get":      {send(Property{Width: PropertyWidth(PropCAP), Offset: PropCAP}.Command(FabricsPropertyGet), 1, Descriptor{Type: Keyed}), linuxGetCAP},
		"set":      {send(Property{Offset: PropCC, Value: 0x460060}.Command(FabricsPropertySet), 0x1000, Descriptor{Type: Keyed}), linuxSetCC},
		"response": {Response{Result: 0x8200f00007f, Head: 2, ID: 1}.Bytes(), linuxResponse},
	} {
		if !bytes.Equal(tt[0], tt[1]) {
			t.Errorf("%s:\n got %x\nwant %x", name, tt[0], tt[1])
		}
	}
}

func TestErrorsAreNamed(t *testing.T) {
	connect, write := Connect{}.Command(), Command{Opcode: OpWrite}
	for want, err := range map[string]error{
		"LBA out of range (NVMe status 0x80)":                              Response{Status: OutOfRange}.Err(write),
		"unknown (NVMe status 0x7ff)":                                      Response{Status: 0x7ff}.Err(write),
		"write to a read-only range (NVMe status 0x182)":                   Response{Status: 0x182}.Err(write),
		"invalid connect parameter (NVMe status 0x182): the controller ID": Response{Status: 0x182, Result: 0x10010}.Err(connect),
		"invalid host send queue size (reject reason 4)":                   ParseRejection([]byte{0, 0, 4, 0}),
	} {
		if err == nil || err.Error() != want {
			t.Errorf("got %q, want %q", err, want)
		}
	}
	if err := (Response{Status: ConnectInvalidParam}).Err(connect); !errors.Is(err, ConnectInvalidParam) {
		t.Errorf("%v does not match its status", err)
	}
}

func TestNamespaceFormatInUse(t *testing.T) {
	var b [IdentifySize]byte
	b[25], b[26], b[128+4*17+2] = 17, 0x21, 12 // format 17 is split over two parts of FLBAS
	if n, err := ParseNamespaceInfo(&b); err != nil || n.BlockShift != 12 {
		t.Errorf("got %+v and %v, want blocks of 2^12", n, err)
	}
	b[25] = 16
	if _, err := ParseNamespaceInfo(&b); err == nil {
		t.Error("a format beyond the last was accepted")
	}
}

// stable checks that what was parsed is the same after a trip over the wire.
func stable[T interface {
	comparable
	Bytes() []byte
}](t *testing.T, first T, parse func([]byte) T) {
	if second := parse(first.Bytes()); second != first {
		t.Errorf("%+v came back as %+v", first, second)
	}
}

func FuzzPrivateData(f *testing.F) {
	f.Add(linuxRequest)
	f.Add(linuxReply)
	f.Add(RejectIRD.Bytes())
	f.Fuzz(func(t *testing.T, b []byte) {
		request := func(b []byte) Request { r, _ := ParseRequest(b); return r }
		reply := func(b []byte) Reply { r, _ := ParseReply(b); return r }
		stable(t, request(b), request)
		stable(t, reply(b), reply)
		stable(t, ParseRejection(b), ParseRejection)
	})
}

func FuzzCapsule(f *testing.F) {
	f.Add(linuxConnect)
	f.Add(linuxSetCC)
	f.Add(linuxResponse)
	f.Add(append(Command{Opcode: OpWrite, Data: Descriptor{Type: InCapsule, Length: 1 << 31}, CDW12: 0xffffffff}.Bytes(), "data"...))
	f.Fuzz(func(t *testing.T, b []byte) {
		command := func(b []byte) Command { c, _, _ := ParseCapsule(b); return c }
		response := func(b []byte) Response { r, _ := ParseResponse(b); return r }
		c, r := command(b), response(b)
		stable(t, c, command)
		stable(t, r, response)
		if c.IO().Command(OpRead, 1).IO() != c.IO() || c.Connect().Command().Connect() != c.Connect() || c.Property().Command(0).Property() != c.Property() {
			t.Errorf("%+v loses a field", c)
		}
		if (r.Err(c) == nil) != (r.Status == Success) {
			t.Errorf("%+v gives the error %v", r, r.Err(c))
		}
	})
}

func FuzzData(f *testing.F) {
	f.Add(ConnectData{Controller: NewController, Subsystem: "disk", Host: NewUUID("host").NQN()}.Bytes())
	f.Add(ControllerInfo{Model: "model", ID: 1, MaxTransfer: 5, WriteCache: true, CapsuleSize: 260}.Bytes())
	f.Add(NamespaceInfo{Blocks: 8, BlockShift: 9, ReadOnly: true}.Bytes())
	f.Add(bytes.Repeat([]byte{0xff}, IdentifySize))
	f.Fuzz(func(t *testing.T, b []byte) {
		page := func(b []byte) *[IdentifySize]byte {
			p := new([IdentifySize]byte)
			copy(p[:], b)
			return p
		}
		connect := func(b []byte) ConnectData { return ParseConnectData((*[ConnectDataSize]byte)(page(b)[:])) }
		controller := func(b []byte) ControllerInfo { return ParseControllerInfo(page(b)) }
		namespace := func(b []byte) NamespaceInfo { n, _ := ParseNamespaceInfo(page(b)); return n }
		stable(t, connect(b), connect)
		stable(t, controller(b), controller)
		stable(t, namespace(b), namespace)
		if ids := ParseNamespaceList(page(b)); !slices.Equal(ParseNamespaceList(page(NamespaceList(ids...))), ids) {
			t.Errorf("the list %v changes", ids)
		}
	})
}
