package doctor

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"net/netip"
	"time"

	"golang.org/x/net/icmp"
	"golang.org/x/net/ipv4"
	"golang.org/x/net/ipv6"
	"golang.org/x/sys/unix"
)

const echoHeader = 8

// An echoSocket is a pinger.
type echoSocket struct {
	fd             int
	raw            bool
	peer           netip.Addr
	request, reply icmp.Type
	wait           time.Duration // for an answer
}

// echoSocket opens a ping socket, which net.ipv4.ping_group_range may allow any user,
// or else a raw one, which takes CAP_NET_RAW.
func (e *exam) echoSocket() (s *echoSocket, err error) {
	s = &echoSocket{peer: e.path.Destination, request: ipv6.ICMPTypeEchoRequest, reply: ipv6.ICMPTypeEchoReply}
	level, option, value := unix.IPPROTO_IPV6, unix.IPV6_MTU_DISCOVER, unix.IPV6_PMTUDISC_DO
	if s.peer.Is4() {
		s.request, s.reply = ipv4.ICMPTypeEcho, ipv4.ICMPTypeEchoReply
		level, option, value = unix.IPPROTO_IP, unix.IP_MTU_DISCOVER, unix.IP_PMTUDISC_DO
	}
	to := netip.AddrPortFrom(s.peer, 0)
	if s.fd, err = e.connectedSocket(unix.SOCK_DGRAM, s.request.Protocol(), to, e.query.Device); err != nil {
		s.raw = true
		if s.fd, err = e.connectedSocket(unix.SOCK_RAW, s.request.Protocol(), to, e.query.Device); err != nil {
			return nil, err
		}
	}
	if err := unix.SetsockoptInt(s.fd, level, option, value); err != nil {
		s.close()
		return nil, err
	}
	return s, nil
}

// mayPing reports whether this process has the privilege to ping.
func (e *exam) mayPing() bool {
	s, err := e.echoSocket()
	if err == nil {
		s.close()
	}
	return !errors.Is(err, unix.EPERM) && !errors.Is(err, unix.EACCES)
}

// openPinger returns nil unless the peer answers pings.
func (e *exam) openPinger(ctx context.Context) pinger {
	s, err := e.echoSocket()
	if err != nil {
		return nil
	}
	s.wait = 50*time.Millisecond + 3*e.roundTrip
	for range 3 {
		if s.ping(ctx, smallPing, smallPing) != [2]bool{} {
			s.wait += 200 * time.Millisecond // for a large packet on a slow link
			return s
		}
	}
	s.close()
	return nil
}

func (s *echoSocket) ping(ctx context.Context, first, second int) (answered [2]bool) {
	var tokens [2][]byte
	for i, size := range []int{first, second} {
		data := make([]byte, max(size, smallPing)-ipHeader(s.peer)-echoHeader)
		tokens[i] = data[:8]
		_, _ = rand.Read(tokens[i]) // never fails
		// The kernel fills in IPv6's checksum.
		message, err := (&icmp.Message{Type: s.request, Body: &icmp.Echo{Seq: i, Data: data}}).Marshal(nil)
		if ctx.Err() != nil || err != nil || errors.Is(unix.Send(s.fd, message, 0), unix.EMSGSIZE) {
			return answered // the kernel knows a lower MTU, which is no silent drop
		}
	}
	receive(s.fd, within(ctx, s.wait), func(b []byte, _ unix.Sockaddr) bool {
		if s.raw && s.peer.Is4() && len(b) > 0 {
			b = b[min(int(b[0]&0xf)*4, len(b)):]
		}
		if m, err := icmp.ParseMessage(s.reply.Protocol(), b); err == nil && m.Type == s.reply {
			for i, token := range tokens {
				answered[i] = answered[i] || bytes.HasPrefix(b[min(echoHeader, len(b)):], token)
			}
		}
		return !answered[1]
	})
	return answered
}

func (s *echoSocket) close() { _ = unix.Close(s.fd) }

// within returns the time d from now, or ctx's deadline if that is sooner.
func within(ctx context.Context, d time.Duration) time.Time {
	t := time.Now().Add(d)
	if deadline, ok := ctx.Deadline(); ok && deadline.Before(t) {
		return deadline
	}
	return t
}
