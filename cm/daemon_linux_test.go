package cm_test

import (
	"context"
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// openThroughDaemon runs the daemon in this process, so that the check for
// leaks covers it too.
func openThroughDaemon(t testing.TB) *cm.Manager {
	s, err := server.Start(server.Config{Socket: filepath.Join(labtest.TempDir(t), "d.sock")})
	labtest.Check(t, err)
	t.Cleanup(func() { s.Close() })
	return openClient(t, s.Socket())
}

func openClient(t testing.TB, socket string) *cm.Manager {
	m, err := client.Open(context.Background(), client.Config{Socket: socket})
	labtest.Check(t, err)
	t.Cleanup(func() { m.Close() })
	return m
}

// daemon serves the socket args[0] in a process of its own, until it is killed.
func daemon(args []string) error {
	s, err := server.Start(server.Config{Socket: args[0]})
	if err != nil {
		return err
	}
	fmt.Println("serving")
	time.Sleep(2 * labtest.Patience)
	return s.Close()
}

func TestDaemonCrash(t *testing.T) {
	t.Parallel()
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		socket := filepath.Join(labtest.TempDir(t), "d.sock")
		start := func() *labtest.Process {
			p := self.Start(labtest.RoleCommand("daemon", socket))
			p.Await("serving")
			return p
		}
		first := start()
		r := newRig(t, func(t testing.TB) *cm.Manager { return openClient(t, socket) })
		l := r.listen(cm.ListenConfig{})
		active, passive := r.connect(l, cm.Params{}, cm.Params{})
		next := background(func() (*cm.Request, error) { return l.Next(r.ctx) })

		first.Kill()
		r.talk(active, passive)
		r.talk(passive, active)
		r.fails(errOf(r.dial(r.ctx, l.Addr(), cm.Params{})()), cmerr.NoDaemon, cmerr.PhaseDaemon, "")

		// Another manager calls, so the first must find the daemon by itself.
		start()
		caller := openLocal(t)
		dialed := background(func() (c *cm.Conn, err error) {
			for err = cmerr.Refused; cmerr.CodeOf(err) == cmerr.Refused; time.Sleep(10 * time.Millisecond) {
				c, err = caller.Dial(r.ctx, l.Addr().String(), cm.Params{})
			}
			return c, err
		})
		req, err := next()
		r.ok(err)
		r.talk(r.conn(r.accept(r.ctx, req, cm.Params{})), r.conn(dialed))
		r.talk(active, passive)
	})
}
