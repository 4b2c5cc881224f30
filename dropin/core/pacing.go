//go:build dropin

package main

import (
	"errors"
	"sync/atomic"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
)

// On a card, a disconnect takes far longer than the message before it, and programs and peers
// rely on that. Here a FIN can follow within microseconds, so this file keeps the two apart.
const (
	// maxPollWait bounds how long DISCONNECTED waits for the program to poll its last messages.
	// libfabric destroys the QP on that event, and would lose them.
	maxPollWait = 250 * time.Millisecond
	// leastCloseGap is the time from a message of an iWARP peer's to our close. Linux's siw fails
	// a Send that has left if the FIN comes before it has reported the completion.
	leastCloseGap = 20 * time.Millisecond
)

// polledMessages describes the receives that the program has polled, since the QP's last RESET.
type polledMessages struct {
	count  atomic.Uint64
	latest atomic.Int64 // since loadTime; kept only on iWARP
}

var loadTime = time.Now()

func (p *polledMessages) add() {
	if p.count.Add(1); settings.iwarp {
		p.latest.Store(int64(time.Since(loadTime)))
	}
}

// hasUnpolledMessages reports whether the peer has ended the connection, and the program has yet
// to poll some of its messages. qp may be nil.
func (qp *queuePair) hasUnpolledMessages() bool {
	if qp == nil || qp.destroyed.Load() {
		return false
	}
	engine := qp.engine.Load()
	return !errors.Is(engine.Err(), cmerr.Closed) && qp.polled.count.Load() < engine.Stats().Received.Sends
}

func (qp *queuePair) awaitPolling() {
	for end := time.Now().Add(maxPollWait); qp.hasUnpolledMessages() && time.Now().Before(end); {
		time.Sleep(time.Millisecond)
	}
}

// pauseBeforeClose waits out leastCloseGap, if the QP's connection is still there. qp may be nil.
func (qp *queuePair) pauseBeforeClose() {
	if qp != nil && qp.polled.latest.Load() != 0 && qp.engine.Load().Err() == nil {
		time.Sleep(time.Duration(qp.polled.latest.Load()) + leastCloseGap - time.Since(loadTime))
	}
}

// qp returns the QP that the id was given to connect, or nil.
func (id *cmID) qp() *queuePair {
	if conn := id.id.Conn(); conn != nil {
		qp, _ := conn.QP().Context().(*queuePair)
		return qp
	}
	return nil
}
