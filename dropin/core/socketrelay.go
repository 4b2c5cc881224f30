//go:build dropin

package main

// #include "core.h"
import "C"

import (
	"cmp"
	"context"
	"errors"
	"io"
	"sync"
	"syscall"
	"time"

	"github.com/warpcm/warpcm/cm/stream"
)

const (
	// relayBuffer is the most that one read of the pair or of the stream takes.
	relayBuffer = 64 << 10
	// These bound how long a peer has to take what the program has sent: after rclose, and at exit.
	maxCloseWait = 10 * time.Minute
	maxExitWait  = time.Minute
)

// background has a channel for each socket that listens, connects or relays, which is closed when that
// has ended. A connection stays here after rclose, until all that the program sent has been delivered.
var background sync.Map // from *socket to chan struct{}

func inBackground(s *socket, f func()) {
	done := make(chan struct{})
	background.Store(s, done)
	go func() {
		f()
		close(done)
		background.Delete(s)
	}()
}

func awaitBackground(s *socket) {
	if done, ok := background.Load(s); ok {
		<-done.(chan struct{})
	}
}

// exitGivenUp is closed when exit has waited for maxExitWait.
var exitGivenUp = make(chan struct{})

// finishSockets closes every socket in order, for a process that is exiting.
func finishSockets() {
	stopSockets()
	defer time.AfterFunc(maxExitWait, func() { close(exitGivenUp) }).Stop()
	for s := range background.Range {
		awaitBackground(s.(*socket))
	}
}

// relay copies both ways between the pair and the stream. It returns when the program has no more
// use for the socket, and all that it sent has been delivered or lost.
func (s *socket) relay() {
	conn := s.conn.Load()
	s.faults.established(cuttableStream{conn})

	var wg sync.WaitGroup
	defer wg.Wait()
	wg.Go(func() { s.relayIn(conn) })
	delivered := make(chan struct{})
	defer close(delivered)
	wg.Go(func() { s.linger(conn, delivered) })

	if err := s.relayOut(conn); err != nil {
		s.failSends(err)
	}
	<-s.ctx.Done()
	if err := conn.Shutdown(context.Background()); err != nil {
		logf("rclose: %v", err)
	}
}

// linger waits until the program has no more use for the socket, and then bounds the delivery.
func (s *socket) linger(conn *stream.Conn, delivered <-chan struct{}) {
	<-s.ctx.Done()
	s.shutPair(syscall.SHUT_RD)             // relayOut reads what is there, and then its end
	_ = s.pair.SetWriteDeadline(time.Now()) // relayIn waits no longer for the program to read

	const lost = "%v has not taken all that was sent to it in %v, so its connection is aborted"
	select {
	case <-delivered:
		return
	case <-time.After(maxCloseWait):
		logf("rclose: "+lost, conn.RemoteAddr(), maxCloseWait)
	case <-exitGivenUp:
		printf("exit: "+lost, conn.RemoteAddr(), maxExitWait)
	}
	conn.Abort()
}

// relayOut sends what the program writes, and then its end of file.
func (s *socket) relayOut(conn *stream.Conn) error {
	buf := make([]byte, relayBuffer)
	for {
		// A program that closes its end with input unread gives ECONNRESET, but only after its last byte.
		n, err := s.pair.Read(buf)
		if err != nil && s.ctx.Err() != nil {
			return nil
		} else if err != nil {
			return conn.CloseWrite()
		}
		if s.faults.cutsAt(uint64(n)) {
			conn.Abort()
		}
		if _, err := conn.Write(buf[:n]); err != nil {
			return err
		}
	}
}

// relayIn passes on what the peer sends, and then its end. What the program no longer wants is
// dropped, or two ends that close with much unsent would wait for each other.
func (s *socket) relayIn(conn *stream.Conn) {
	buf := make([]byte, relayBuffer)
	for {
		n, err := conn.Read(buf)
		_, _ = s.pair.Write(buf[:n])
		switch {
		case err == nil:
			continue
		case !errors.Is(err, io.EOF):
			s.fail("rrecv", err)
		case s.ctx.Err() == nil: // else some bytes may have been dropped
			s.shutPair(syscall.SHUT_WR)
		}
		return
	}
}

// fail ends both directions, unless the program has done so. The C half finds the pair ended, and
// asks why, so the reason is recorded first.
func (s *socket) fail(call string, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return
	}
	logf("%s: %v", call, err)
	switch s.state {
	case C.WARPCM_SOCKET_CONNECTING:
		s.state = C.WARPCM_SOCKET_FAILED
	case C.WARPCM_SOCKET_CONNECTED:
		err = connectionError(err)
	}
	s.receiveErr, s.sendErr = err, cmp.Or(s.sendErr, err)
	s.shutPair(syscall.SHUT_RDWR)
}

// failSends ends the program's sends. It can still read what has arrived.
func (s *socket) failSends(err error) {
	logf("rsend: %v", err)
	s.mu.Lock()
	s.sendErr = cmp.Or(s.sendErr, connectionError(err))
	s.mu.Unlock()
	s.shutPair(syscall.SHUT_RD)
	_, _ = io.Copy(io.Discard, s.pair) // or poll would never report POLLOUT
}

// connectionError gives the end of an established connection one of the errnos that TCP would give.
func connectionError(err error) error {
	errno := errnoOf(err)
	if errno != syscall.ETIMEDOUT && errno != syscall.EPIPE {
		errno = syscall.ECONNRESET
	}
	return refuse(errno, "%v", err)
}

// shutPair shuts the core's end down, which cannot fail while it is open.
func (s *socket) shutPair(how int) { _ = syscall.Shutdown(s.coreFD, how) }
