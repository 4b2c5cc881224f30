package rdmacm

import (
	"bytes"
	"cmp"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/transport"
)

// MaxDepth is RDMA_MAX_RESP_RES and RDMA_MAX_INIT_DEPTH. It asks for the
// default of package cm, 128, which is also the limit of Linux's siw.
const MaxDepth = 255

// A ConnParam is struct rdma_conn_param. As in C, and unlike in cm.Params, a
// depth of zero allows no RDMA Reads.
type ConnParam struct {
	// PrivateData is copied, and arrives with its exact length. It may have
	// 252 bytes; see cm.Params for more.
	PrivateData []byte

	// ResponderResources (IRD) is how many RDMA Reads and atomics the peer may
	// have outstanding here, and InitiatorDepth (ORD) how many this side may
	// have outstanding there. An event shows [MaxDepth] for 255 or more, and
	// for a peer that states no depths.
	ResponderResources, InitiatorDepth uint8

	// QP takes the place of qp_num: a queue pair that the caller made and will
	// close. It is ignored if the ID has one from [ID.CreateQP].
	QP *transport.QP

	// These have no meaning on iWARP, and are ignored.
	FlowControl, RetryCount, RNRRetryCount, SRQ uint8
}

// params joins the ID's settings, its queue pair and a call's parameters.
func (id *ID) params(s settings, param *ConnParam) cm.Params {
	p := s.params
	p.LocalAddr, p.TOS = "", s.tos
	p.PrivateData = bytes.Clone(param.PrivateData)
	p.IRD, p.ORD = toReads(param.ResponderResources), toReads(param.InitiatorDepth)
	p.QP, p.PD = cmp.Or(id.QP(), param.QP), nil
	if p.QP == nil {
		p.PD = id.PD()
	}
	return p
}

func toReads(depth uint8) int {
	switch depth {
	case 0:
		return cm.NoReads
	case MaxDepth:
		return 0
	default:
		return int(depth)
	}
}

// mirror returns the IRD and ORD, as in cm.Params, that match a peer's. They
// need not fit in a ConnParam.
func mirror(p cm.Peer) (ird, ord int) {
	match := func(depth int) int {
		if !p.Enhanced || depth > cm.MaxReads { // the peer states no depth
			return 0
		}
		return cmp.Or(depth, cm.NoReads)
	}
	return match(p.ORD), match(p.IRD)
}

// fromPeer returns a peer's frame as an event shows it.
func fromPeer(p cm.Peer) ConnParam {
	param := ConnParam{PrivateData: bytes.Clone(p.PrivateData), ResponderResources: MaxDepth, InitiatorDepth: MaxDepth}
	if p.Enhanced {
		param.ResponderResources, param.InitiatorDepth = uint8(min(p.ORD, MaxDepth)), uint8(min(p.IRD, MaxDepth))
	}
	return param
}
