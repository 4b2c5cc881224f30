package routing

import (
	"encoding/hex"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"slices"
	"strings"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/api/cmerr"
)

// interfaces lists the ports. Package net needs netlink for that, so where
// netlink is forbidden it uses the older calls of netdevice(7).
func interfaces() ([]Port, error) {
	ports, err := netInterfaces()
	if err == nil || cmerr.CodeOf(err) == cmerr.Limit {
		return ports, err
	}
	return ioctlInterfaces()
}

func ioctlInterfaces() (ports []Port, err error) {
	fd, err := unix.Socket(unix.AF_INET, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	defer unix.Close(fd)

	addrs, err := ipv4Addresses(fd)
	if err == nil {
		err = addFromProc(addrs)
	}
	if err != nil {
		return nil, err
	}
	for name, prefixes := range addrs {
		ifi, err := interfaceNamed(fd, name)
		if errors.Is(err, unix.ENODEV) { // it has just been removed
			continue
		} else if err != nil {
			return nil, err
		}
		port := portOf(ifi)
		port.Addrs = prefixes
		ports = append(ports, port)
	}
	return ports, nil
}

// An ifreq is a struct ifreq. Package unix's has no way to read a hardware address.
type ifreq struct {
	name [unix.IFNAMSIZ]byte
	data [unsafe.Sizeof(unix.Ifreq{}) - unix.IFNAMSIZ]byte
}

func ioctl[T any](fd int, request uintptr, arg *T) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(arg))); errno != 0 {
		return errno
	}
	return nil
}

// ipv4Addresses returns each port's IPv4 addresses, by its name.
func ipv4Addresses(fd int) (map[string][]netip.Prefix, error) {
	const size, spare = int32(unsafe.Sizeof(ifreq{})), 16 // room for addresses that are added meanwhile

	var conf struct {
		length int32
		list   *ifreq
	}
	if err := ioctl(fd, unix.SIOCGIFCONF, &conf); err != nil { // without a list, it gives the length
		return nil, err
	}
	list := make([]ifreq, conf.length/size+spare)
	conf.length, conf.list = int32(len(list))*size, &list[0]
	if err := ioctl(fd, unix.SIOCGIFCONF, &conf); err != nil {
		return nil, err
	}
	addrs := map[string][]netip.Prefix{}
	for _, req := range list[:conf.length/size] {
		name, _, _ := strings.Cut(unix.ByteSliceToString(req.name[:]), ":") // a label, such as eth0:1
		addr, bits := netip.AddrFrom4([4]byte(req.data[4:])), 32
		if ioctl(fd, unix.SIOCGIFNETMASK, &req) == nil {
			bits, _ = net.IPMask(req.data[4:8]).Size()
		}
		addrs[name] = append(addrs[name], netip.PrefixFrom(addr, bits))
	}
	return addrs, nil
}

// addFromProc adds the IPv6 addresses and the ports without any address, which
// only /proc lists. It adds none if /proc is missing or forbidden.
func addFromProc(addrs map[string][]netip.Prefix) error {
	devices, err := os.ReadFile("/proc/thread-self/net/dev")
	ipv6, err6 := os.ReadFile("/proc/thread-self/net/if_inet6")
	for _, err := range []error{err, err6} {
		if cmerr.CodeOf(err) == cmerr.Limit {
			return err
		}
	}
	for line := range strings.Lines(string(devices)) {
		if name, _, ok := strings.Cut(strings.TrimLeft(line, " "), ":"); ok && addrs[name] == nil {
			addrs[name] = nil
		}
	}
	for line := range strings.Lines(string(ipv6)) {
		var digits, name string
		var index, bits, scope, flags int
		_, _ = fmt.Sscanf(line, "%s %x %x %x %x %s", &digits, &index, &bits, &scope, &flags, &name) // a failure leaves no name
		b, _ := hex.DecodeString(digits)
		if addr, ok := netip.AddrFromSlice(b); ok && name != "" {
			addrs[name] = append(addrs[name], netip.PrefixFrom(addr, bits))
		}
	}
	return nil
}

func interfaceNamed(fd int, name string) (net.Interface, error) {
	var err error
	ask := func(request uintptr) []byte {
		var req ifreq
		copy(req.name[:unix.IFNAMSIZ-1], name)
		if err == nil {
			err = ioctl(fd, request, &req)
		}
		return req.data[:]
	}
	ifi := net.Interface{Name: name, Index: int(native.Uint32(ask(unix.SIOCGIFINDEX))), MTU: int(native.Uint32(ask(unix.SIOCGIFMTU)))}
	flags := native.Uint16(ask(unix.SIOCGIFFLAGS))
	for bit, flag := range map[uint16]net.Flags{unix.IFF_UP: net.FlagUp, unix.IFF_RUNNING: net.FlagRunning, unix.IFF_LOOPBACK: net.FlagLoopback} {
		if flags&bit != 0 {
			ifi.Flags |= flag
		}
	}
	if err != nil {
		return net.Interface{}, err
	}
	// Some sandboxes hide only this. A longer address than Ethernet's would be cut short.
	if hw := ask(unix.SIOCGIFHWADDR); native.Uint16(hw) == unix.ARPHRD_ETHER {
		ifi.HardwareAddr = slices.Clone(hw[2:][:ethernetAddrLen])
	}
	return ifi, nil
}
