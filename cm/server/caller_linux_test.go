package server

import (
	"fmt"
	"testing"
)

func TestHeldCapabilities(t *testing.T) {
	status := func(euid, effective, ambient int) string {
		return fmt.Sprintf("Name:\tCapAmb: ffff\nUid:\t1000\t%d\t0\t0\nCapEff:\t%016x\nCapAmb:\t%016x\n", euid, effective, ambient)
	}
	for _, tt := range []struct {
		name   string
		status string
		uid    uint32
		want   uint64
	}{
		{"root", status(0, 0x400, 0), 0, 0x400},
		{"a service with ambient capabilities", status(1000, 0x400, 0x400), 1000, 0x400},
		{"a program with file capabilities, executed after the connect", status(1000, 0x2000, 0), 1000, 0},
		{"a set-user-ID program, executed after the connect", status(0, 0xffff, 0), 1000, 0},
		{"nothing readable", "", 0, 0},
	} {
		if got := heldCapabilities(tt.status, tt.uid); got != tt.want {
			t.Errorf("%s: got %#x, want %#x", tt.name, got, tt.want)
		}
	}
}
