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
	// maxExitWait bounds how long exit waits for peers to take what the program has sent.
	maxExitWait = time.Minute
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

// untilGivenUp ends when exit has waited for maxExitWait.
var untilGivenUp, giveUpDelivery = context.WithCancel(context.Background())

// finishSockets closes every socket in order, for a process that is exiting.
func finishSockets() {
	stopSockets()
	defer time.AfterFunc(maxExitWait, giveUpDelivery).Stop()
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
	wg.Go(func() {
		<-s.ctx.Done()
		s.shutPair(syscall.SHUT_RD)             // relayOut reads what is there, and then its end
		_ = s.pair.SetWriteDeadline(time.Now()) // relayIn waits no longer for the program to read
	})
	defer context.AfterFunc(untilGivenUp, func() {
		printf("exit: %v has not taken all that was sent to it in %v, so its connection is aborted", conn.RemoteAddr(), maxExitWait)
		conn.Abort()
	})()

	if err := s.relayOut(conn); err != nil {
		s.failSends(err)
	}
	<-s.ctx.Done()
	if err := conn.Shutdown(context.Background()); err != nil {
		logf("rclose: %v", err)
	}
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
		if errors.Is(err, io.EOF) {
			s.shutPair(syscall.SHUT_WR)
			return
		} else if err != nil {
			s.fail("rrecv", err)
			return
		}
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
