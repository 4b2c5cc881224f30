//go:build dropin

package main

// #include "core.h"
import "C"

import (
	"errors"
	"math"
	"os"
	"sync"
	"sync/atomic"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/fault"
	"github.com/warpcm/warpcm/transport"
)

// A protectionDomain is struct ibv_pd. The engine checks rkeys, and regions serves to check lkeys.
type protectionDomain struct {
	engine  *transport.PD
	context *C.struct_ibv_context
	users   users

	mu      sync.RWMutex       // guards regions, each region's queues and each queue's regions
	regions map[uint32]*region // by key
}

// A region is struct ibv_mr. Its lkey and its rkey are both the engine's STag.
type region struct {
	pd       *protectionDomain
	engine   *transport.MR
	key      uint32
	memory   []byte
	iova     uint64
	writable bool

	deregistered atomic.Bool
	queues       map[*workQueue]struct{} // those whose requests have named it
}

//export allocPD
func allocPD(c *C.struct_ibv_pd) C.int {
	if err := faults.call(fault.AllocPD); err != nil {
		return result("ibv_alloc_pd", err)
	}
	return result("ibv_alloc_pd", pds.add(c, func() (*protectionDomain, error) {
		return &protectionDomain{engine: transport.NewPD(), context: c.context, regions: map[uint32]*region{}}, nil
	}))
}

//export deallocPD
func deallocPD(c *C.struct_ibv_pd) C.int {
	_, err := pds.remove(c, func(pd *protectionDomain) error { return pd.users.check("PD") })
	return result("ibv_dealloc_pd", err)
}

//export regMR
func regMR(c *C.struct_ibv_mr, iova C.uint64_t, access C.uint) C.int {
	if err := faults.call(fault.RegMR); err != nil {
		return result("ibv_reg_mr", err)
	}
	if access&C.IBV_ACCESS_ZERO_BASED != 0 {
		iova = 0
	}
	memory, err := checkRegistration(uintptr(c.addr), uint64(c.length), uint64(iova), access)
	if err != nil {
		return result("ibv_reg_mr", err)
	}
	return result("ibv_reg_mr", mrs.add(c, func() (*region, error) {
		pd, err := pds.find(c.pd)
		if err != nil {
			return nil, err
		}
		mr := &region{pd: pd, memory: memory, iova: uint64(iova), writable: access&C.IBV_ACCESS_LOCAL_WRITE != 0}
		if mr.engine, err = pd.engine.RegisterAt(memory, remoteRights(access), mr.iova); err != nil {
			return nil, refuse(syscall.EFAULT, "%v", err)
		}
		mr.key, mr.queues = mr.engine.Remote().STag, map[*workQueue]struct{}{}
		c.context, c.lkey, c.rkey = pd.context, C.uint32_t(mr.key), C.uint32_t(mr.key)
		pd.users++
		pd.mu.Lock()
		defer pd.mu.Unlock()
		pd.regions[mr.key] = mr
		return mr, nil
	}))
}

func remoteRights(access C.uint) (rights transport.Access) {
	if access&C.IBV_ACCESS_REMOTE_READ != 0 {
		rights |= transport.RemoteRead
	}
	if access&C.IBV_ACCESS_REMOTE_WRITE != 0 {
		rights |= transport.RemoteWrite
	}
	if access&C.IBV_ACCESS_REMOTE_ATOMIC != 0 {
		rights |= transport.RemoteAtomic
	}
	return rights
}

// checkRegistration returns the memory that ibv_reg_mr has been given, if a card would take it.
func checkRegistration(start uintptr, length, iova uint64, access C.uint) ([]byte, error) {
	const (
		known    = C.IBV_ACCESS_HUGETLB<<1 - 1
		optional = 1<<30 - C.IBV_ACCESS_OPTIONAL_FIRST // hints, which a device may ignore
		changes  = C.IBV_ACCESS_REMOTE_WRITE | C.IBV_ACCESS_REMOTE_ATOMIC
	)
	page := uintptr(os.Getpagesize())
	switch {
	case access&^(known|optional) != 0:
		return nil, invalid("unknown access flags %#x", access&^(known|optional))
	case access&C.IBV_ACCESS_ON_DEMAND != 0:
		return nil, unsupported("on-demand paging")
	case access&changes != 0 && access&C.IBV_ACCESS_LOCAL_WRITE == 0:
		return nil, invalid("remote writes and atomics need IBV_ACCESS_LOCAL_WRITE too")
	case length == 0:
		return nil, invalid("the length is 0")
	case length > math.MaxInt || start+uintptr(length) < start || iova+length < iova:
		return nil, invalid("%d bytes at %#x, with the IOVA %#x, pass the end of the address space", length, start, iova)
	}
	// msync finds a hole on any kernel, and does nothing else with MS_ASYNC.
	_, _, errno := unix.Syscall(unix.SYS_MSYNC, start&^(page-1), start%page+uintptr(length), unix.MS_ASYNC)
	if errors.Is(errno, unix.ENOMEM) || start < page {
		return nil, refuse(syscall.EFAULT, "some of the %d bytes at %#x are not mapped", length, start)
	}
	memory := bytesAt(start, length)
	if access&changes != 0 || access&(C.IBV_ACCESS_LOCAL_WRITE|C.IBV_ACCESS_REMOTE_READ) == C.IBV_ACCESS_REMOTE_READ {
		return memory, nil
	}
	// The engine checks only the rights that it gives to peers. So the local ones are
	// tried as such, in a domain that has no QP.
	rights := transport.RemoteRead
	if access&C.IBV_ACCESS_LOCAL_WRITE != 0 {
		rights = transport.RemoteWrite
	}
	if _, err := transport.NewPD().Register(memory, rights); err != nil {
		return nil, refuse(syscall.EFAULT, "%v", err)
	}
	return memory, nil
}

//export deregMR
func deregMR(c *C.struct_ibv_mr) C.int {
	mr, err := mrs.remove(c, func(mr *region) error {
		mr.pd.users--
		return nil
	})
	if err == nil {
		mr.close()
	}
	return result("ibv_dereg_mr", err)
}

// close keeps the engine away from the memory, which the program may now free.
func (mr *region) close() {
	mr.engine.Close()
	pd := mr.pd
	pd.mu.Lock()
	mr.deregistered.Store(true)
	delete(pd.regions, mr.key)
	queues := mr.queues
	mr.queues = nil
	for q := range queues {
		delete(q.regions, mr)
	}
	pd.mu.Unlock()

	// A request does not remember its keys. One whose memory is still registered under
	// another key is taken to have used that one.
	orphaned := func(buf []byte) bool { return overlap(buf, mr.memory) > 0 && !pd.covers(buf) }
	for q := range queues {
		q.failBuffers(orphaned, workFailure(C.IBV_WC_LOC_PROT_ERR, "its region, with the lkey %#x, was deregistered", mr.key))
	}
}

// bytesAt returns memory of the program's.
func bytesAt(addr uintptr, length uint64) []byte {
	return unsafe.Slice((*byte)(unsafe.Add(nil, addr)), length)
}

// overlap returns how many bytes a and b have in common, which may be negative.
func overlap(a, b []byte) int {
	offset := int(uintptr(unsafe.Pointer(unsafe.SliceData(b))) - uintptr(unsafe.Pointer(unsafe.SliceData(a))))
	return min(len(a), offset+len(b)) - max(offset, 0)
}

// covers reports whether any region has all of buf.
func (pd *protectionDomain) covers(buf []byte) bool {
	pd.mu.RLock()
	defer pd.mu.RUnlock()
	for _, mr := range pd.regions {
		if overlap(buf, mr.memory) == len(buf) {
			return true
		}
	}
	return false
}
