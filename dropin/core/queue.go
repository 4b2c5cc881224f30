//go:build dropin

package main

// #include "core.h"
import "C"

import (
	"os"
	"sync"
	"unsafe"
)

// A workQueue is what a send queue, a receive queue and an SRQ have in common: it turns
// scatter and gather lists into buffers.
type workQueue struct {
	pd          *protectionDomain
	maxSGE      C.int
	failBuffers func(match func([]byte) bool, err error) // as transport.QP.FailBuffers
	regions     map[*region]struct{}                     // those that it has used; guarded by pd.mu

	mu      sync.Mutex // held during a post; guards the fields below
	latest  *region    // the likeliest to be named next
	buffers [][]byte   // those of the requests that are being posted
}

// region returns the region that has the lkey, or nil.
func (q *workQueue) region(lkey uint32) *region {
	if mr := q.latest; mr != nil && mr.key == lkey && !mr.deregistered.Load() {
		return mr
	}
	pd := q.pd
	pd.mu.RLock()
	q.latest = pd.regions[lkey]
	_, used := q.regions[q.latest]
	pd.mu.RUnlock()
	if q.latest == nil || used {
		return q.latest
	}
	pd.mu.Lock()
	defer pd.mu.Unlock()
	if q.latest = pd.regions[lkey]; q.latest != nil {
		if q.regions == nil {
			q.regions = map[*region]struct{}{}
		}
		q.regions[q.latest], q.latest.queues[q] = struct{}{}, struct{}{}
	}
	return q.latest
}

// close makes the regions forget a queue that has no requests left.
func (q *workQueue) close() {
	q.pd.mu.Lock()
	defer q.pd.mu.Unlock()
	for mr := range q.regions {
		delete(mr.queues, q)
	}
	q.regions = nil
}

// list returns a request's scatter or gather list.
func (q *workQueue) list(first **C.struct_ibv_sge, n C.int) ([]C.struct_ibv_sge, error) {
	switch {
	case n == 0: // so sg_list may be unset
		return nil, nil
	case n < 0 || n > q.maxSGE:
		return nil, inRange("num_sge", n, 0, int(q.maxSGE))
	case *first == nil:
		return nil, invalid("sg_list is NULL")
	}
	return unsafe.Slice(*first, n), nil
}

// resolve checks a list against its regions, and returns its buffers, which last until
// q.buffers is emptied. The error is the one that the request is to complete with.
func (q *workQueue) resolve(list []C.struct_ibv_sge, written bool) ([][]byte, error) {
	start, total := len(q.buffers), uint64(0)
	for _, sge := range list {
		if sge.length == 0 {
			continue
		}
		mr, addr, n := q.region(uint32(sge.lkey)), uint64(sge.addr), uint64(sge.length)
		switch {
		case mr == nil:
			return nil, workFailure(C.IBV_WC_LOC_PROT_ERR, "the lkey %#x names no region of its PD", sge.lkey)
		case addr < mr.iova || addr-mr.iova > uint64(len(mr.memory)) || n > uint64(len(mr.memory))-(addr-mr.iova):
			return nil, workFailure(C.IBV_WC_LOC_PROT_ERR, "%d bytes at %#x lie outside the region of the lkey %#x, which has %d bytes at %#x",
				n, addr, sge.lkey, len(mr.memory), mr.iova)
		case written && !mr.writable:
			return nil, workFailure(C.IBV_WC_LOC_PROT_ERR, "the region of the lkey %#x lacks IBV_ACCESS_LOCAL_WRITE", sge.lkey)
		}
		q.buffers, total = append(q.buffers, mr.memory[addr-mr.iova:][:n]), total+n
	}
	if total > C.WARPCM_MAX_MESSAGE {
		return nil, workFailure(C.IBV_WC_LOC_LEN_ERR, "it has %d bytes; the limit is %d", total, uint64(C.WARPCM_MAX_MESSAGE))
	}
	return q.buffers[start:], nil
}

// inline is resolve for IBV_SEND_INLINE, which needs no region. Its error is the post's.
func (q *workQueue) inline(list []C.struct_ibv_sge, limit C.uint32_t) ([][]byte, error) {
	start, total := len(q.buffers), uint64(0)
	for _, sge := range list {
		switch total += uint64(sge.length); {
		case sge.length == 0:
		case total > uint64(limit):
			return nil, invalid("at least %d bytes of inline data; the QP's max_inline_data is %d", total, limit)
		case uint64(sge.addr) < uint64(os.Getpagesize()) || uintptr(sge.addr) > ^uintptr(limit):
			return nil, invalid("the inline data's address is %#x", sge.addr)
		default:
			q.buffers = append(q.buffers, bytesAt(uintptr(sge.addr), uint64(sge.length)))
		}
	}
	return q.buffers[start:], nil
}
