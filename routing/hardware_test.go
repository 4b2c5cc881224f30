package routing

import (
	"strings"
	"testing"
)

func TestGID(t *testing.T) {
	for text, want := range map[string]string{
		"02:00:00:00:00:01": "0200:0000:0001:0000:0000:0000:0000:0000",
		"80:00:00:48:fe:80:00:00:00:00:00:00:00:02:c9:03:00:0a:0b:0c": "fe80:0000:0000:0000:0002:c903:000a:0b0c",
		"c0:00:02:01": "0000:0000:0000:0000:0000:0000:0000:0000", // an IP tunnel
		"":            "0000:0000:0000:0000:0000:0000:0000:0000",
	} {
		var a HardwareAddr
		if err := a.UnmarshalText([]byte(text)); err != nil || a.String() != text || a.GID().String() != want {
			t.Errorf("%q gave %v with GID %v, %v", text, a, a.GID(), err)
		}
	}
}

func TestHardwareAddrIsImmutable(t *testing.T) {
	b := []byte{2, 0, 0, 0, 0, 1}
	a := HardwareAddrFrom(b)
	b[0], a.Bytes()[1] = 0xff, 0xff
	if a != HardwareAddrFrom([]byte{2, 0, 0, 0, 0, 1}) {
		t.Errorf("the address became %v", a)
	}
}

// Whatever parses must print as it was written.
func FuzzText(f *testing.F) {
	for _, seed := range []string{"", ":", "2:0", "02:", "0g", "020", "02:00:00:00:00:0A", "0200:0000", GID{1, 2}.String(), GID{}.String() + ":0000"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		for _, value := range []interface {
			UnmarshalText([]byte) error
			MarshalText() ([]byte, error)
		}{new(HardwareAddr), new(GID)} {
			if value.UnmarshalText([]byte(text)) != nil {
				continue
			}
			if got, _ := value.MarshalText(); string(got) != strings.ToLower(text) {
				t.Errorf("%q became %q", text, got)
			}
		}
	})
}
