//go:build dropin

package main

// #include "core.h"
import "C"

import (
	"sync"
	"syscall"
	"unsafe"
)

// cast reads what p points at as a T.
func cast[T, From any](p *From) *T { return (*T)(unsafe.Pointer(p)) }

// A table finds the Go half of each C struct of one kind.
type table[S, T any] struct {
	kind    string
	objects sync.Map // from *S to *T
	count   int      // guarded by ownership
}

var (
	pds  = table[C.struct_ibv_pd, protectionDomain]{kind: "PD"}
	mrs  = table[C.struct_ibv_mr, region]{kind: "memory region"}
	cqs  = table[C.struct_ibv_cq, completionQueue]{kind: "CQ"}
	srqs = table[C.struct_ibv_srq, sharedQueue]{kind: "SRQ"}
	qps  = table[C.struct_ibv_qp, queuePair]{kind: "QP"}
	ids  = table[C.struct_rdma_cm_id, cmID]{kind: "id"}

	sockets = table[C.struct_warpcm_socket, socket]{kind: "rsocket"}
)

// ownership is held to add an object to a table or remove one, and guards each object's
// users. It is never held during a wait.
var ownership sync.Mutex

func (t *table[S, T]) find(c *S) (*T, error) {
	object, ok := t.objects.Load(c)
	if !ok {
		return nil, invalid("%p is no %s of this process: it is NULL, was destroyed, or was made before a fork", c, t.kind)
	}
	return object.(*T), nil
}

// with runs f on the object of c, as the body of a C call.
func (t *table[S, T]) with(call string, c *S, f func(*T) error) C.int {
	object, err := t.find(c)
	if err == nil {
		err = f(object)
	}
	return result(call, err)
}

// add makes an object with create, under the ownership lock.
func (t *table[S, T]) add(c *S, create func() (*T, error)) error {
	ownership.Lock()
	defer ownership.Unlock()
	if t.count >= C.WARPCM_MAX_OBJECTS {
		return refuse(syscall.ENOMEM, "the process has %d of the kind %q, which is the limit", t.count, t.kind)
	}
	object, err := create()
	if err == nil {
		t.objects.Store(c, object)
		t.count++
	}
	return err
}

// insert adds an object whose number has another bound, as a listener's backlog is for requests.
func (t *table[S, T]) insert(c *S, object *T) {
	ownership.Lock()
	defer ownership.Unlock()
	t.objects.Store(c, object)
	t.count++
}

// remove forgets the object of c, unless release, which runs under the ownership lock, fails.
func (t *table[S, T]) remove(c *S, release func(*T) error) (*T, error) {
	ownership.Lock()
	defer ownership.Unlock()
	object, err := t.find(c)
	if err == nil {
		err = release(object)
	}
	if err == nil {
		t.objects.Delete(c)
		t.count--
	}
	return object, err
}

// users counts the objects that keep another from being destroyed.
type users int

func (u users) check(kind string) error {
	if u > 0 {
		return refuse(syscall.EBUSY, "the %s is in use: destroy the %d objects that use it first", kind, u)
	}
	return nil
}

// closeDevice destroys what the program has left in a context, as the kernel would.
//
//export closeDevice
func closeDevice(context *C.struct_ibv_context) C.int {
	destroyAll(&qps, context, func(qp *queuePair) *C.struct_ibv_context { return qp.pd.context }, destroyQP)
	destroyAll(&srqs, context, func(srq *sharedQueue) *C.struct_ibv_context { return srq.pd.context }, destroySRQ)
	destroyAll(&mrs, context, func(mr *region) *C.struct_ibv_context { return mr.pd.context }, deregMR)
	destroyAll(&cqs, context, func(cq *completionQueue) *C.struct_ibv_context { return cq.context }, destroyCQ)
	destroyAll(&pds, context, func(pd *protectionDomain) *C.struct_ibv_context { return pd.context }, deallocPD)
	return 0
}

func destroyAll[S, T any](t *table[S, T], context *C.struct_ibv_context, contextOf func(*T) *C.struct_ibv_context, destroy func(*S) C.int) {
	var wg sync.WaitGroup // a QP may wait for its peer
	for c, object := range t.objects.Range {
		if contextOf(object.(*T)) == context {
			wg.Go(func() { destroy(c.(*S)) })
		}
	}
	wg.Wait()
}
