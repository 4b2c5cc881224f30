//go:build dropin

package main

// #include "callbacks.h"
import "C"

import (
	"cmp"
	"sync"
	"syscall"
	"time"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/rdmacm"
	"github.com/warpcm/warpcm/internal/fault"
)

// A cmID is struct rdma_cm_id. It is the context of its rdmacm.ID.
type cmID struct {
	c         *C.struct_rdma_cm_id
	id        *rdmacm.ID
	callbacks *C.struct_warpcm_cm_callbacks
	request   rdmacm.ConnParam // what the peer asked for, if this is a request

	mu        sync.Mutex // guards the fields below, and is held while an event is reported
	destroyed bool
	setUp     setUp
	timeout   uint8       // RDMA_OPTION_ID_ACK_TIMEOUT, for ibv_query_qp
	faults    *connFaults // or nil
}

// redialTime is how long a refused TCP connection is tried again. perftest dials as soon
// as it has told its server to listen, and does not survive losing that race.
const redialTime = 250 * time.Millisecond

//export createID
func createID(c *C.struct_rdma_cm_id, callbacks *C.struct_warpcm_cm_callbacks) C.int {
	if err := faults.call(fault.CreateID); err != nil {
		return result("rdma_create_id", err)
	}
	m, err := manager()
	if err != nil {
		return result("rdma_create_id", err)
	}
	return result("rdma_create_id", ids.add(c, func() (_ *cmID, err error) {
		id := &cmID{c: c, callbacks: callbacks}
		if id.id, err = rdmacm.CreateID(m, allEvents, id); err != nil {
			return nil, err
		}
		// A server may send first, as on InfiniBand, even to a client that offers no nop.
		return id, cmp.Or(id.id.SetParams(cm.Params{Device: settings.device, SendFirst: true}), id.id.SetRedial(redialTime))
	}))
}

//export destroyID
func destroyID(c *C.struct_rdma_cm_id) C.int {
	id, err := ids.remove(c, func(*cmID) error { return nil })
	if err != nil {
		return result("rdma_destroy_id", err)
	}
	id.mu.Lock()
	id.destroyed = true
	id.mu.Unlock()
	if conn := id.id.Conn(); conn != nil {
		id.qp().pauseBeforeClose()
		conn.QP().StartClose()
		go id.id.Destroy() // it waits for the peer
	} else {
		id.id.Destroy()
	}
	return 0
}

//export queryID
func queryID(c *C.struct_rdma_cm_id, out *C.struct_warpcm_addresses) C.int {
	return ids.with("rdma_get_local_addr", c, func(id *cmID) error {
		id.storeAddresses(out)
		return nil
	})
}

func (id *cmID) storeAddresses(out *C.struct_warpcm_addresses) {
	storeAddress(&out.local, id.id.LocalAddr())
	storeAddress(&out.peer, id.id.PeerAddr())
}

//export setOption
func setOption(c *C.struct_rdma_cm_id, name, value C.int) C.int {
	return ids.with("rdma_set_option", c, func(id *cmID) error {
		switch name {
		case C.RDMA_OPTION_ID_TOS:
			return id.id.SetTOS(uint8(value))
		case C.RDMA_OPTION_ID_REUSEADDR:
			return id.id.SetReuseAddr(value != 0)
		case C.RDMA_OPTION_ID_AFONLY:
			return id.id.SetAFOnly(value != 0)
		case C.RDMA_OPTION_ID_ACK_TIMEOUT:
			id.mu.Lock()
			defer id.mu.Unlock()
			err := id.id.SetACKTimeout(uint8(value))
			if err == nil {
				id.timeout = uint8(value)
			}
			return err
		default:
			return unsupported("the option %d", name)
		}
	})
}

//export bindAddr
func bindAddr(c *C.struct_rdma_cm_id, sa *C.struct_sockaddr) C.int {
	if err := faults.call(fault.BindAddr); err != nil {
		return result("rdma_bind_addr", err)
	}
	return ids.with("rdma_bind_addr", c, func(id *cmID) error {
		addr, err := parseAddress(sa)
		if err == nil && !addr.IsValid() {
			err = refuse(syscall.EAFNOSUPPORT, "the address has no family")
		}
		if err != nil {
			return err
		}
		return id.id.BindAddr(addr)
	})
}

// leastBacklog bounds the requests that may be unanswered. Linux counts only those that
// are unread against a program's backlog, so programs give small ones.
const leastBacklog, mostBacklog = 1024, 1 << 15

//export listenID
func listenID(c *C.struct_rdma_cm_id, backlog C.int) C.int {
	if err := faults.call(fault.Listen); err != nil {
		return result("rdma_listen", err)
	}
	return ids.with("rdma_listen", c, func(id *cmID) error {
		return id.id.Listen(min(max(int(backlog), leastBacklog), mostBacklog))
	})
}

//export resolveAddr
func resolveAddr(c *C.struct_rdma_cm_id, srcAddr, dstAddr *C.struct_sockaddr, timeout C.int) C.int {
	return ids.with("rdma_resolve_addr", c, func(id *cmID) error {
		src, srcErr := parseAddress(srcAddr)
		dst, dstErr := parseAddress(dstAddr)
		if err := cmp.Or(srcErr, dstErr); err != nil {
			return err
		}
		faults.resolve(id, fault.ResolveAddr)
		return id.id.ResolveAddr(src, dst, time.Duration(timeout)*time.Millisecond)
	})
}

//export resolveRoute
func resolveRoute(c *C.struct_rdma_cm_id, timeout C.int) C.int {
	return ids.with("rdma_resolve_route", c, func(id *cmID) error {
		faults.resolve(id, fault.ResolveRoute)
		return id.id.ResolveRoute(time.Duration(timeout) * time.Millisecond)
	})
}
