package main

import (
	"os"
	"slices"
	"sync"
	"time"

	"github.com/warpcm/warpcm/cm"
)

// forcedExitTimeout bounds a forced exit. It is longer than any close hold.
const forcedExitTimeout = 5 * time.Second

// process is the only way out of the program.
var process exiter

// An exiter ends the process, in place of the command if need be. The kernel
// would close the sockets at once, and a Linux responder that has not yet
// answered the nop does not survive that. So an exiter knows the connections
// that the command has dialled, and waits out their close holds.
type exiter struct {
	once sync.Once // the first exit wins, and the others wait for it

	mu      sync.Mutex // guards the fields below
	manager *cm.Manager
	conns   []*cm.Conn // may hold some that have ended
	forced  bool
}

// addManager notes the command's manager.
func (x *exiter) addManager(m *cm.Manager) {
	x.mu.Lock()
	defer x.mu.Unlock()
	x.manager = m
}

// addConn notes a connection that the command has dialled.
func (x *exiter) addConn(conn *cm.Conn) {
	x.mu.Lock()
	defer x.mu.Unlock()
	if x.forced {
		conn.QP().Abort(nil)
	}
	if len(x.conns) == cap(x.conns) {
		x.conns = slices.DeleteFunc(x.conns, func(c *cm.Conn) bool { return c.Err() != nil })
		x.conns = slices.Grow(x.conns, len(x.conns))
	}
	x.conns = append(x.conns, conn)
}

// exit follows a command that has closed its manager.
func (x *exiter) exit(status int) { x.once.Do(func() { os.Exit(status) }) }

// force resets the dialled connections and ends the process, whatever the
// command is doing. It dies of sig, or without one exits with status 1.
func (x *exiter) force(sig os.Signal) {
	x.once.Do(func() {
		closed := make(chan struct{})
		go func() {
			defer close(closed)
			x.closeSockets()
		}()
		select {
		case <-closed:
		case <-time.After(forcedExitTimeout):
		}
		if sig != nil {
			raise(sig)
		}
		os.Exit(exitFailed)
	})
}

func (x *exiter) closeSockets() {
	x.mu.Lock()
	x.forced = true
	for _, conn := range x.conns {
		conn.QP().Abort(nil)
	}
	m := x.manager
	x.mu.Unlock()
	if m != nil {
		_ = m.Close() // the exit is a failure in any case
	}
}
