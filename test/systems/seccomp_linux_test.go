//go:build systems

package systems

import (
	"os"
	"os/exec"
	"runtime"
	"strings"
	"testing"
	"unsafe"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// confine gives up the things that its first argument lists, as a sandbox would
// take them away, and becomes the program that the others name.
func confine(args []string) error {
	runtime.LockOSThread() // the filter and the mounts belong to this thread

	// Offsets in struct seccomp_data, on a little-endian machine.
	const number, firstArg, secondArg = 0, 16, 24
	var program []bpf.Instruction
	forbid := func(call, arg, mask, value uint32, errno unix.Errno) {
		program = append(program,
			bpf.LoadAbsolute{Off: number, Size: 4},
			bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: call, SkipTrue: 4},
			bpf.LoadAbsolute{Off: arg, Size: 4},
			bpf.ALUOpConstant{Op: bpf.ALUOpAnd, Val: mask},
			bpf.JumpIf{Cond: bpf.JumpNotEqual, Val: value, SkipTrue: 1},
			bpf.RetConstant{Val: unix.SECCOMP_RET_ERRNO | uint32(errno)})
	}
	for thing := range strings.FieldsSeq(args[0]) {
		switch thing {
		case "netlink": // as systemd's RestrictAddressFamilies does
			forbid(unix.SYS_SOCKET, firstArg, 0xff, unix.AF_NETLINK, unix.EAFNOSUPPORT)
		case "packet":
			forbid(unix.SYS_SOCKET, firstArg, 0xff, unix.AF_PACKET, unix.EAFNOSUPPORT)
		case "udp":
			forbid(unix.SYS_SOCKET, secondArg, 0xf, unix.SOCK_DGRAM, unix.EACCES)
		case "ioctl":
			forbid(unix.SYS_IOCTL, secondArg, 0, 0, unix.EPERM)
		case "proc":
			if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
				return err
			}
			if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
				return err
			}
			if err := unix.Mount("tmpfs", "/proc", "tmpfs", 0, ""); err != nil {
				return err
			}
		}
	}
	filter, err := bpf.Assemble(append(program, bpf.RetConstant{Val: unix.SECCOMP_RET_ALLOW}))
	if err != nil {
		return err
	}
	prog := unix.SockFprog{Len: uint16(len(filter)), Filter: (*unix.SockFilter)(unsafe.Pointer(&filter[0]))}
	if _, _, errno := unix.Syscall(unix.SYS_SECCOMP, unix.SECCOMP_SET_MODE_FILTER, 0, uintptr(unsafe.Pointer(&prog))); errno != 0 {
		return errno
	}
	return unix.Exec(args[1], args[1:], os.Environ())
}

func confined(t *testing.T, things, refused string) *network {
	t.Parallel()
	n := newNetwork(t)
	n.command = func(args ...string) *exec.Cmd {
		return labtest.RoleCommand("confine", append([]string{things}, n.peer.command(args...).Args...)...)
	}
	n.refused = []string{refused}
	return n
}

const netlinkRefused = "route look-ups, the policy rules, the neighbour table"

func TestWithoutNetlink(t *testing.T) {
	n := confined(t, "netlink", netlinkRefused+" and change notifications")
	t.Run("resolve", n.testPortableAnswer)
	t.Run("IPv4", func(t *testing.T) { n.testConnections(t, host4, peer4) })
	t.Run("IPv6", func(t *testing.T) { n.testConnections(t, host6, peer6) })
	t.Run("errors", n.testErrors)
}

// TestWithTCPAlone leaves no way to learn a route, a source or a port.
func TestWithTCPAlone(t *testing.T) {
	n := confined(t, "netlink packet udp ioctl proc", netlinkRefused+", change notifications, the list of ports and /proc")
	t.Run("IPv4", func(t *testing.T) { n.testConnections(t, host4, peer4) })
	t.Run("IPv6", func(t *testing.T) { n.testConnections(t, host6, peer6) })
}

func TestWithoutProc(t *testing.T) {
	n := confined(t, "proc", "/proc")
	n.testColdNeighbor(t)
	n.testConnections(t, host4, peer4)
}

func TestWithoutPacketSockets(t *testing.T) {
	n := confined(t, "packet", "sockets for ARP and NDP probes")
	n.testColdNeighbor(t)
}
