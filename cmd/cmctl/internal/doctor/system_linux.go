package doctor

import (
	"encoding/binary"
	"errors"
	"net/netip"
	"time"

	"golang.org/x/net/bpf"
	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/tcpinfo"
)

// tcpReader returns the function that reads a connection's state, or nil if the
// kernel does not give it.
func (e *exam) tcpReader(info cm.Info) func() (tcpState, error) {
	for _, device := range []int{info.Path.PortIndex, e.port.Master} { // a socket may be bound to either
		read := func() (tcpState, error) {
			raw, err := tcpinfo.FindRaw(info.Local, info.Remote, device)
			return stateOf(&raw, info.Remote.Addr()), err
		}
		if s, err := read(); err == nil && s.delivered > 0 { // older kernels do not count those
			return read
		}
	}
	return nil
}

func stateOf(t *unix.TCPInfo, peer netip.Addr) tcpState {
	const (
		optionTimestamps, optionSACK = 1, 2
		tcpHeader, timestamps        = 20, 12
	)
	s := tcpState{
		mss: int(t.Snd_mss), headers: ipHeader(peer) + tcpHeader,
		minRTT: time.Duration(t.Min_rtt) * time.Microsecond, sack: t.Options&optionSACK != 0,

		inFlight: int(t.Unacked), sacked: int(t.Sacked), unsent: t.Notsent_bytes > 0,
		windowClosed: t.Unacked == 0 && t.Snd_wnd < t.Snd_mss,
		retries:      int(max(t.Retransmits, t.Probes)), // a segment that this host refuses to send is retried as a probe
		sinceSend:    time.Duration(t.Last_data_sent) * time.Millisecond,

		acked: int64(t.Bytes_acked), received: int64(t.Bytes_received),
		sent: int(t.Data_segs_out), delivered: int(t.Delivered), resent: int(t.Total_retrans),
		arrived: int(t.Data_segs_in), outOfOrder: int(t.Rcv_ooopack),
		busy: time.Duration(t.Busy_time-t.Rwnd_limited) * time.Microsecond,
	}
	if t.Options&optionTimestamps != 0 {
		s.headers += timestamps
	}
	return s
}

const ipv4Header, ipv6Header = 20, 40

func ipHeader(addr netip.Addr) int {
	if addr.Is4() {
		return ipv4Header
	}
	return ipv6Header
}

// connectedSocket returns a socket that takes the path's way to an address.
func (e *exam) connectedSocket(kind, protocol int, to netip.AddrPort, device string) (int, error) {
	sockaddr := func(a netip.AddrPort) unix.Sockaddr {
		if a.Addr().Is4() {
			return &unix.SockaddrInet4{Addr: a.Addr().As4(), Port: int(a.Port())}
		}
		return &unix.SockaddrInet6{Addr: a.Addr().As16(), Port: int(a.Port()), ZoneId: uint32(e.path.PortIndex)}
	}
	family := unix.AF_INET6
	if to.Addr().Is4() {
		family = unix.AF_INET
	}
	fd, err := unix.Socket(family, kind|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, protocol)
	if err != nil {
		return -1, err
	}
	if device != "" {
		err = unix.BindToDevice(fd, device)
	}
	if err == nil && e.query.Source.IsValid() && e.path.Source.Is4() == to.Addr().Is4() {
		err = unix.Bind(fd, sockaddr(netip.AddrPortFrom(e.path.Source, 0)))
	}
	if err == nil {
		err = unix.Connect(fd, sockaddr(to))
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// datagramRefused reports whether this host's firewall refuses an empty datagram to
// the next hop's discard port, such as the resolver sends to make the kernel ask.
func (e *exam) datagramRefused() bool {
	const discardPort = 9 // RFC 863
	fd, err := e.connectedSocket(unix.SOCK_DGRAM, 0, netip.AddrPortFrom(e.path.NextHop, discardPort), e.path.Port)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	return errors.Is(unix.Send(fd, nil, 0), unix.EPERM)
}

// packetSocket returns a socket for the packets on one port, or on all for
// index 0. It sees them as the wire does, whatever the firewall and rp_filter make of them.
func packetSocket(portIndex int, filter []bpf.Instruction) (int, error) {
	fd, err := unix.Socket(unix.AF_PACKET, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return -1, err
	}
	raw, err := bpf.Assemble(filter)
	if err == nil {
		program := make([]unix.SockFilter, len(raw))
		for i, r := range raw {
			program[i] = unix.SockFilter{Code: r.Op, Jt: r.Jt, Jf: r.Jf, K: r.K}
		}
		err = unix.SetsockoptSockFprog(fd, unix.SOL_SOCKET, unix.SO_ATTACH_FILTER, &unix.SockFprog{Len: uint16(len(program)), Filter: &program[0]})
	}
	if err == nil {
		err = unix.Bind(fd, &unix.SockaddrLinklayer{Ifindex: portIndex, Protocol: networkOrder(unix.ETH_P_ALL)})
	}
	if err != nil {
		_ = unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

func networkOrder(v uint16) uint16 {
	return binary.NativeEndian.Uint16(binary.BigEndian.AppendUint16(nil, v))
}

// receive calls take for each packet on a socket until it returns false or the
// deadline has passed. Packets that are waiting by then still count, so that a busy
// host does not miss an answer that came in time.
func receive(fd int, deadline time.Time, take func(packet []byte, from unix.Sockaddr) bool) {
	const mostWaiting = 4096
	buf := make([]byte, 256) // only headers matter
	for late := 0; late < mostWaiting; {
		left := time.Until(deadline)
		n, from, err := unix.Recvfrom(fd, buf, 0)
		switch {
		case err == nil && !take(buf[:n], from):
			return
		case left <= 0 && errors.Is(err, unix.EAGAIN):
			return
		case left <= 0:
			late++
		case err != nil:
			_, _ = unix.Poll([]unix.PollFd{{Fd: int32(fd), Events: unix.POLLIN}}, int(left.Milliseconds())+1) // the next read reports a failure
		}
	}
}
