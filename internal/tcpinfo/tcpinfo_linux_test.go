package tcpinfo

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"os"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestMain(m *testing.M) { labtest.Main(m) }

func TestFindAgreesWithTheSocket(t *testing.T) {
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		l := self.Listen("[::]:7174")
		for _, addr := range []string{"127.0.0.1:7174", "[::1]:7174"} {
			sender := self.Dial(addr)
			receiver, err := l.AcceptTCP()
			labtest.Check(t, err)
			defer receiver.Close()
			_, err = sender.Write(make([]byte, 123))
			labtest.Check(t, err)
			raw, err := receiver.SyscallConn()
			labtest.Check(t, err)

			local, remote := netip.MustParseAddrPort(addr), netip.MustParseAddrPort(sender.LocalAddr().(*net.TCPAddr).String())
			labtest.Eventually(t, func() error {
				found, uid, err := Find(local, remote, 0)
				labtest.Check(t, err)
				var own Info
				labtest.Check(t, raw.Control(func(fd uintptr) { own, _ = Of(int(fd)) }))
				own.SinceSent, own.SinceReceived, own.SinceAck = found.SinceSent, found.SinceReceived, found.SinceAck
				if found != own || found.Unread != 123 || found.BytesReceived != 123 || int(uid) != os.Geteuid() {
					return fmt.Errorf("found %+v of user %d, and the socket says %+v", found, uid, own)
				}
				return nil
			})
			if _, _, err := Find(local, netip.AddrPortFrom(remote.Addr(), 1), 0); !errors.Is(err, errNotFound) {
				t.Errorf("a listener was taken for a connection: %v", err)
			}
			if _, _, err := Find(netip.AddrPortFrom(local.Addr(), 1), remote, 0); !errors.Is(err, errNotFound) {
				t.Errorf("a connection that does not exist gives %v", err)
			}
		}
	})
}
