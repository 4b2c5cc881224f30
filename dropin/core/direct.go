//go:build dropin

package main

// #include "core.h"
import "C"

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/transport"
)

// This file connects QPs that name each other by GID and number, without rdma_cm.
//
// From RTR on, a QP accepts one call: from the address and the number that it was given. It makes
// a call itself when its first request is posted, and repeats that for as long as a card would
// retransmit. So nothing is sent for a QP that is never used, and no caller is ever kept waiting.
// If both sides call at once, the call of the lower (number, address) wins.

// A directLink is a QP's aim at a peer, from RTR until RESET.
type directLink struct {
	number, peerNumber uint32
	source, peer       netip.Addr
	engine             *transport.QP
	faults             *connFaults   // or nil
	rnrTimer           time.Duration // what the peer is to wait before it repeats a Send
	rnrRetry           atomic.Uint32 // how often this side would

	called   atomic.Bool   // the dialling goroutine has been started
	firstTry chan struct{} // closed when its first call is over

	mu                  sync.Mutex // guards the fields below
	dialling, accepting bool
}

const (
	forEver = 7 // as an rnr_retry

	// leastTry is the least time that one of a QP's retry_cnt + 1 tries stands for. Cards have such a floor too.
	leastTry = 500 * time.Millisecond
	// leastCall is what one call may take, however short the QP's timeout: a busy host is not a dead one.
	leastCall = 5 * time.Second
	// leastRNRWait is the same for a program that is late with its receive.
	leastRNRWait = 100 * time.Millisecond

	maxPause = 200 * time.Millisecond // between calls
	// maxLinger bounds the wait for a first call when the QP is destroyed, or the process exits.
	maxLinger = time.Second
)

// A greeting is the private data of a call, and of its answer.
type greeting struct {
	Magic    [4]byte
	From, To uint32 // QP numbers
	RNRRetry uint8
}

var greetingMagic = [4]byte{'w', 'q', 'p', 1}

func (d *directLink) params() cm.Params {
	data, _ := binary.Append(nil, binary.BigEndian, greeting{greetingMagic, d.number, d.peerNumber, uint8(d.rnrRetry.Load())}) // its size is fixed
	return cm.Params{QP: d.engine, PrivateData: data, RequireNop: true, Device: settings.device}
}

func parseGreeting(data []byte) (g greeting, ok bool) {
	_, err := binary.Decode(data, binary.BigEndian, &g)
	return g, err == nil && g.Magic == greetingMagic
}

// newDirectLink aims qp as the move to RTR says. The caller holds qp.mu.
func newDirectLink(qp *queuePair, attr *qpAttr, route *C.struct_warpcm_route) (*directLink, error) {
	d := &directLink{
		number: qp.number, peerNumber: uint32(attr.dest_qp_num), engine: qp.engine.Load(), firstTry: make(chan struct{}),
		source: netip.AddrFrom16(route.source).Unmap(), peer: netip.AddrFrom16(route.destination).Unmap(),
		rnrTimer: rnrTimer(uint8(attr.min_rnr_timer)),
	}
	d.rnrRetry.Store(forEver)
	if d.source.Is4() != d.peer.Is4() {
		return nil, invalid("the GIDs %v and %v are of different IP versions", d.source, d.peer)
	}
	if err := cmp.Or(addZone(&d.source, uint32(route.ifindex)), addZone(&d.peer, uint32(route.ifindex))); err != nil {
		return nil, err
	}
	if d.loopsBack() {
		r, w := io.Pipe()
		d.called.Store(true)
		close(d.firstTry)
		return d, d.engine.Start(struct {
			io.Reader
			io.WriteCloser
		}{r, w}, transport.Handover{IRD: C.WARPCM_MAX_READS, ORD: C.WARPCM_MAX_READS})
	}
	d.faults = faults.aim(qp)
	d.engine.DeferEnd(isSilentEnd, leastTry)
	return d, qp.port.listen()
}

// loopsBack reports whether the QP is aimed at itself. It then writes to a pipe that it reads.
func (d *directLink) loopsBack() bool {
	return d.peerNumber == d.number && (d.peer == d.source || d.peer.IsLoopback())
}

func (d *directLink) setRNRRetry(retries uint8) {
	if d.rnrRetry.Store(uint32(retries)); d.loopsBack() {
		d.limitRNR(retries)
	}
}

// rnrTimer decodes min_rnr_timer, whose steps from 10 µs are alternately a half and a third more.
func rnrTimer(code uint8) time.Duration {
	const unit, longest = 10 * time.Microsecond, 32
	if code = cmp.Or(code%longest, longest); code == 1 {
		return unit
	}
	return unit * time.Duration(2+code%2) << (code/2 - 1)
}

// limitRNR makes a message of the peer's wait for its receive as long as the peer would retry it.
func (d *directLink) limitRNR(retries uint8) {
	switch {
	case retries == 0:
		d.engine.SetRecvWait(-1)
	case retries < forEver:
		d.engine.SetRecvWait(max(time.Duration(retries)*d.rnrTimer, leastRNRWait))
	}
}

// patience returns how long a card would try to deliver a request, or 0 for no limit.
func patience(attr *qpAttr) time.Duration {
	if attr.timeout == 0 {
		return 0
	}
	return time.Duration(attr.retry_cnt+1) * max(4096*time.Nanosecond<<attr.timeout, leastTry)
}

// connectDirect starts to call the peer, unless that has been done. It follows each post.
func (qp *queuePair) connectDirect() {
	if d := qp.direct.Load(); d != nil && !d.called.Load() && !d.called.Swap(true) {
		qp.mu.Lock()
		defer qp.mu.Unlock()
		go d.dial(patience(&qp.attr))
	}
}

func (d *directLink) dial(limit time.Duration) {
	tried := sync.OnceFunc(func() { close(d.firstTry) })
	defer tried()
	end := time.Now().Add(limit)
	for pause := time.Millisecond; d.engine.State() == transport.Unconnected; pause = min(2*pause, maxPause) {
		err := d.call(max(time.Until(end), leastCall))
		if tried(); err == nil {
			return
		}
		if limit > 0 && time.Now().After(end) && d.engine.State() == transport.Unconnected {
			d.engine.Abort(cmerr.New(cmerr.Timeout, cmerr.PhaseData, "QP %d at %v did not answer within %v: %v", d.peerNumber, d.peer, limit, err))
			return
		}
		time.Sleep(pause)
	}
}

var errAccepting = errors.New("its own call has not finished")

// call makes one attempt to connect.
func (d *directLink) call(limit time.Duration) error {
	if err := d.faults.blocked(); err != nil {
		return err
	}
	if !d.enter(&d.dialling, func() bool { return !d.accepting }) {
		return errAccepting
	}
	defer d.leave(&d.dialling)
	ctx, cancel := context.WithTimeout(context.Background(), limit)
	defer cancel()
	p := d.params()
	p.LocalAddr = d.source.String()
	conn, err := openManager.Load().Dial(ctx, netip.AddrPortFrom(d.peer, uint16(d.peerNumber>>slotBits)).String(), p)
	if errors.Is(err, cmerr.Rejected) {
		return errors.New("it does not exist, is not in RTR or RTS, is aimed at another QP or GID, or has been connected before")
	}
	if err != nil {
		return err
	}
	if g, ok := parseGreeting(conn.PrivateData()); ok && g.From == d.peerNumber {
		d.limitRNR(g.RNRRetry)
		d.faults.established(d.engine)
	} else {
		d.engine.Abort(cmerr.New(cmerr.Protocol, cmerr.PhaseHandshake, "%v is not a QP's listener", conn.RemoteAddr()))
	}
	return nil
}

// enter sets one of the link's flags if it may, and reports whether it did.
func (d *directLink) enter(flag *bool, allowed func() bool) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	ok := allowed()
	*flag = *flag || ok
	return ok
}

func (d *directLink) leave(flag *bool) {
	d.mu.Lock()
	defer d.mu.Unlock()
	*flag = false
}

// answer accepts or rejects a call, and does not wait. A caller is not told why it is rejected.
func answer(request *cm.Request) {
	var d *directLink
	g, ok := parseGreeting(request.PrivateData())
	if qp := qpByNumber(g.To); ok && qp != nil && g.To>>slotBits == uint32(request.LocalAddr().Port()) {
		d = qp.direct.Load()
	}
	caller := request.RemoteAddr().Addr().Unmap()
	switch {
	case d == nil, d.faults.blocked() != nil:
	case g.From != d.peerNumber || caller.WithZone("") != d.peer.WithZone(""):
		logf("QP %d: refused QP %d at %v, since it is aimed at QP %d at %v", d.number, g.From, caller, d.peerNumber, d.peer)
	case d.enter(&d.accepting, d.mayAccept):
		d.limitRNR(g.RNRRetry)
		go func() {
			defer d.leave(&d.accepting)
			if _, err := request.Accept(context.Background(), d.params()); err != nil {
				_ = request.Reject(nil) // it may be unanswered still; the peer calls again
				return
			}
			d.faults.established(d.engine)
		}()
		return
	}
	_ = request.Reject(nil) // it fails only if the caller has gone
}

// mayAccept is called with d.mu held.
func (d *directLink) mayAccept() bool {
	lower := cmp.Or(cmp.Compare(d.number, d.peerNumber), d.source.Compare(d.peer)) < 0
	return !d.accepting && (!d.dialling || !lower) && d.engine.State() == transport.Unconnected
}

// linger lets a first call finish, since a card would have sent the request by now.
func (d *directLink) linger(limit context.Context) {
	if d != nil && d.called.Load() {
		select {
		case <-d.firstTry:
		case <-limit.Done():
		}
	}
}
