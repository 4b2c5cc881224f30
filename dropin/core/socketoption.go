//go:build dropin

package main

// #include <rdma/rsocket.h>
// #include "core.h"
import "C"

import (
	"cmp"
	"syscall"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/stream"
)

// An option is a socket option whose value is an int.
type option struct{ level, name C.int }

// The options that have an effect.
var (
	reuseAddr     = option{syscall.SOL_SOCKET, syscall.SO_REUSEADDR}
	ipv6Only      = option{syscall.IPPROTO_IPV6, syscall.IPV6_V6ONLY}
	receiveBuffer = option{syscall.SOL_SOCKET, syscall.SO_RCVBUF}
	sendBuffer    = option{syscall.SOL_SOCKET, syscall.SO_SNDBUF}
	socketError   = option{syscall.SOL_SOCKET, syscall.SO_ERROR}
)

// The range of SO_RCVBUF and SO_SNDBUF, once they are doubled as TCP's are.
const leastBuffer, mostBuffer = 4 << 10, 1 << 30

// defaultOptions has every option that can be set. Those without a name here are only remembered,
// because programs that were written for rdma-core's rsockets set them. Their values are the defaults there.
var defaultOptions = map[option]int{
	reuseAddr:     0,
	ipv6Only:      0,
	receiveBuffer: 4 << 20,
	sendBuffer:    512 << 10,

	{syscall.SOL_SOCKET, syscall.SO_KEEPALIVE}:   0,
	{syscall.SOL_SOCKET, syscall.SO_OOBINLINE}:   0,
	{syscall.IPPROTO_TCP, syscall.TCP_NODELAY}:   0,
	{syscall.IPPROTO_TCP, syscall.TCP_MAXSEG}:    2048,
	{syscall.IPPROTO_TCP, syscall.TCP_KEEPIDLE}:  7200,
	{syscall.IPPROTO_TCP, syscall.TCP_KEEPINTVL}: 1,
	{syscall.IPPROTO_TCP, syscall.TCP_KEEPCNT}:   1,
	{C.SOL_RDMA, C.RDMA_SQSIZE}:                  384,
	{C.SOL_RDMA, C.RDMA_RQSIZE}:                  384,
	{C.SOL_RDMA, C.RDMA_INLINE}:                  64,
	{C.SOL_RDMA, C.RDMA_IOMAPSIZE}:               0,
}

func (o option) unsupported() error {
	return unsupported("the option %d at level %d", o.name, o.level)
}

//export setSocketOption
func setSocketOption(c *C.struct_warpcm_socket, level, name, value C.int) C.int {
	return withSocket("rsetsockopt", c, func(s *socket) error {
		o, v := option{level, name}, int(value)
		switch _, known := s.options[o]; {
		case !known:
			return o.unsupported()
		case o == ipv6Only && s.local.IsValid():
			return invalid("IPV6_V6ONLY must be set before the socket is bound")
		case level == C.SOL_RDMA && s.state != C.WARPCM_SOCKET_NEW && s.state != C.WARPCM_SOCKET_LISTENING:
			return invalid("the options of SOL_RDMA must be set before the socket connects")
		case o == receiveBuffer || o == sendBuffer:
			if s.state != C.WARPCM_SOCKET_NEW { // the buffers have their sizes
				return nil
			}
			v = 2 * min(max(v, leastBuffer/2), mostBuffer/2)
		}
		s.options[o] = v
		return nil
	})
}

//export getSocketOption
func getSocketOption(c *C.struct_warpcm_socket, level, name C.int, value *C.int) C.int {
	return withSocket("rgetsockopt", c, func(s *socket) error {
		o := option{level, name}
		switch v, known := s.options[o]; {
		case known:
			*value = C.int(v)
		case o != socketError:
			return o.unsupported()
		case s.errorTaken:
			*value = 0
		default:
			*value = errnoOrZero(cmp.Or(s.receiveErr, s.sendErr))
			s.errorTaken = *value != 0
		}
		return nil
	})
}

// streamConfig returns the settings of the socket's connections. The caller holds s.mu.
func (s *socket) streamConfig() stream.Config {
	return stream.Config{ReadBuffer: s.options[receiveBuffer], WriteBuffer: s.options[sendBuffer], Params: cm.Params{Device: settings.device}}
}
