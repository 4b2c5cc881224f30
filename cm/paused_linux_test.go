package cm_test

import (
	"errors"
	"net"
	"syscall"
	"testing"
	"time"

	"github.com/vishvananda/netlink"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/transport"
)

func TestAPausedPeerIsNotReading(t *testing.T) {
	networkSuite(t, func(r *rig, self, peer *labtest.Host) {
		peer.Sysctl("net.ipv4.tcp_rmem", "4096 65536 65536")
		self.Sysctl("net.ipv4.tcp_wmem", "4096 65536 65536")
		const flood = 8 << 20 // more than the engine and the sockets hold
		notReading := func(err error, text string) {
			r.Helper()
			if r.fails(err, cmerr.Timeout, cmerr.PhaseData, text); !errors.Is(err, transport.ErrNotReading) {
				r.Errorf("%v does not match ErrNotReading", err)
			}
		}
		send := func(c *cm.Conn) func() (int, error) {
			return background(func() (int, error) { return 0, c.Send(r.ctx, make([]byte, flood)) })
		}
		server := startServer(peer)
		dial := func(p cm.Params) *cm.Conn { return r.conn(r.dial(r.ctx, peerAddr, p)) }
		impatient, vanishing := dial(cm.Params{DeadPeerTimeout: time.Second}), dial(cm.Params{DeadPeerTimeout: 4 * time.Second})
		closing, shutting := dial(cm.Params{QP: r.newQP(transport.QPConfig{CloseTimeout: glance})}), dial(cm.Params{})
		server.Await(`(accepted\s+){4}`)
		r.ok(server.Signal(syscall.SIGSTOP)) // if it were only slow, a window could close and open again

		l := peer.Listen("192.0.2.2:7175")
		behindTLS, paused := r.connectOver(carrier{pair: func(r *rig) (a, b net.Conn) {
			return r.overTLS(self.Dial("192.0.2.2:7175"), r.script(l.Accept()).Conn)
		}}, cm.Params{DeadPeerTimeout: time.Second})
		defer paused.QP().Abort(nil)
		limited := []func() (int, error){send(impatient), send(behindTLS)}

		// blocked returns c once its peer's window has closed.
		blocked := func(c *cm.Conn) *cm.Conn {
			send(c)
			labtest.Eventually(r, func() error {
				if err := c.Read(r.within(glance), nil, transport.Remote{STag: 1}); !errors.Is(err, transport.ErrNotReading) {
					return errors.Join(errors.New("a Read's deadline does not say why"), err)
				}
				return nil
			})
			return c
		}
		notReading(blocked(closing).Close(), "within "+glance.String()+": the peer is not reading")
		notReading(blocked(shutting).QP().Shutdown(r.within(glance)), "the peer is not reading")

		for _, sent := range limited {
			notReading(errOf(sent()), "the dead-peer limit has passed")
		}

		// One that pauses and then vanishes has stopped answering.
		blocked(vanishing)
		address, _ := netlink.ParseAddr("192.0.2.2/24")
		r.ok(peer.Netlink.AddrDel(peer.Link("eth0"), address))
		r.fails(r.end(vanishing), cmerr.Timeout, cmerr.PhaseData, "the peer stopped answering")
	})
}
