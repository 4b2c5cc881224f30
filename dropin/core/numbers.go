//go:build dropin

package main

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"sync"
	"syscall"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
)

// A QP's number is a TCP port and a slot: port<<8 | slot. So the kernel keeps the numbers of all
// the host's processes apart, and a peer that knows a number knows where to call.
const (
	slotBits     = 8
	slotsPerPort = 1<<slotBits - 1 // the highest number of all is for multicast
	// A port with so many QPs takes more only if there is no other, so that a number is not reused soon.
	comfortableSlots = 200

	// callerTimeout bounds the wait for a caller's request, and for its nop.
	callerTimeout = 5 * time.Second
)

// A qpPort is a TCP port that stands for QP numbers. It is bound from its first QP's creation to
// its last one's end, and listens once one of them is aimed at a peer.
type qpPort struct {
	binding  *cm.Binding
	listener *cm.Listener // or nil
	qps      [slotsPerPort]*queuePair
	used     int
	slot     int // the one that was given out last
}

var qpPorts struct {
	mu      sync.Mutex // guards the fields below, and each qpPort
	all     []*qpPort
	offset  int // into settings.ports, of the port that was tried last
	slot    int // the one that was given out last on any port
	timeout sharedTimeout
}

func (p *qpPort) number() uint32 { return uint32(p.binding.Addr().Port()) << slotBits }

// assignNumber gives qp its number.
func assignNumber(qp *queuePair) error {
	arrived := time.Now()
	qpPorts.mu.Lock()
	defer qpPorts.mu.Unlock()
	p := portBelow(comfortableSlots)
	if p == nil {
		binding, err := unlessTimedOut(&qpPorts.timeout, arrived, bindPort)
		if err == nil {
			p = &qpPort{binding: binding, slot: qpPorts.slot}
			qpPorts.all = append(qpPorts.all, p)
		} else if p = portBelow(slotsPerPort); p == nil {
			return err
		}
	}
	for taken := true; taken; taken = p.qps[p.slot] != nil {
		p.slot = (p.slot + 1) % slotsPerPort
	}
	p.qps[p.slot], p.used, qpPorts.slot = qp, p.used+1, p.slot
	qp.port, qp.number = p, p.number()|uint32(p.slot)
	return nil
}

// portBelow returns the newest port that has fewer than n QPs, or nil.
func portBelow(n int) *qpPort {
	for _, p := range slices.Backward(qpPorts.all) {
		if p.used < n {
			return p
		}
	}
	return nil
}

// bindPort binds the next free port of the range that the settings allow.
func bindPort() (*cm.Binding, error) {
	m, err := manager()
	if err != nil {
		return nil, err
	}
	low, high := settings.ports[0], settings.ports[1] // both 0 for any
	for range high - low + 1 {
		qpPorts.offset = (qpPorts.offset + 1) % (high - low + 1)
		binding, err := m.Bind(context.Background(), ":"+strconv.Itoa(low+qpPorts.offset), cm.BindConfig{Device: settings.device})
		if !errors.Is(err, cmerr.InUse) || low == 0 {
			return binding, err
		}
	}
	return nil, refuse(syscall.ENOMEM, "a QP number needs a TCP port, and all from %d to %d are taken: widen --tcp-ports", low, high)
}

func releaseNumber(qp *queuePair) {
	qpPorts.mu.Lock()
	defer qpPorts.mu.Unlock()
	p := qp.port
	p.qps[qp.number-p.number()] = nil
	if p.used--; p.used > 0 {
		return
	}
	qpPorts.all = slices.DeleteFunc(qpPorts.all, func(other *qpPort) bool { return other == p })
	if p.binding.Close(); p.listener != nil {
		p.listener.Close()
	}
}

// qpByNumber returns the process's QP that has the number, or nil.
func qpByNumber(number uint32) *queuePair {
	qpPorts.mu.Lock()
	defer qpPorts.mu.Unlock()
	for _, p := range qpPorts.all {
		if slot := number - p.number(); slot < slotsPerPort {
			return p.qps[slot]
		}
	}
	return nil
}

// listen has the port take callers, unless it does already.
func (p *qpPort) listen() error {
	arrived := time.Now()
	qpPorts.mu.Lock()
	defer qpPorts.mu.Unlock()
	if p.listener != nil {
		return nil
	}
	l, err := unlessTimedOut(&qpPorts.timeout, arrived, func() (*cm.Listener, error) {
		return p.binding.Listen(context.Background(), cm.ListenConfig{HandshakeTimeout: callerTimeout})
	})
	if err != nil {
		return err
	}
	p.listener = l
	go func() {
		for {
			request, err := l.Next(context.Background())
			if err != nil {
				return
			}
			answer(request)
		}
	}()
	return nil
}
