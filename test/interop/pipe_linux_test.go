//go:build interop

package interop

import (
	"bytes"
	"crypto/sha256"
	"fmt"
	"io"
	"os"
	"os/exec"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// netcat runs over Linux's own rsockets. The library falls back to TCP without a word,
// but cmctl pipe could not speak to that.
const netcat = "LD_PRELOAD=/usr/lib/x86_64-linux-gnu/rsocket/librspreload.so nc.traditional -n"

// TestLinuxNetcat sends a file each way in each role, and compares the checksums.
func TestLinuxNetcat(t *testing.T) {
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		cmctl := labtest.Build(t, "cmd/cmctl")
		g := boot(t, self, "stock")
		const size = 4<<20 - 7 // more than our receive buffers, and no multiple of 4
		ours := labtest.Text(size)
		theirDigest := g.start(t, fmt.Sprintf("seq 1000000 | head -c %d | tee /tmp/file | sha256sum", size))()

		port := uint16(7470)
		// run returns what cmctl and the guest's command printed. NETCAT in the command
		// is replaced with netcat for the role that cmctl does not have.
		run := func(t *testing.T, listen bool, input io.Reader, flags, command string) (ourOutput, theirOutput string) {
			port++
			start := func(args string) *labtest.Process {
				cmd := exec.Command(cmctl, strings.Fields(fmt.Sprintf("--embedded pipe %s %s:%d", flags, args, port))...)
				cmd.Stdin = input
				return self.For(t).Start(cmd)
			}
			startLinux := func(args string) func() string {
				return g.start(t, strings.Replace(command, "NETCAT", fmt.Sprint(netcat, " ", args, " ", port), 1))
			}
			if listen {
				pipe := start("--listen 192.0.2.1")
				pipe.Await("listening")
				theirOutput = startLinux("192.0.2.1")()
				return pipe.Succeed(), theirOutput
			}
			wait := startLinux("-l -p")
			g.awaitListener(t, port)
			return start("192.0.2.2").Succeed(), wait()
		}
		wantDigest := func(t *testing.T, data []byte, sha256sum string) {
			if want := fmt.Sprintf("%x ", sha256.Sum256(data)); len(data) != size || !strings.HasPrefix(sha256sum, want) {
				t.Errorf("our %d bytes have the digest %s, and Linux says %s", len(data), want, sha256sum)
			}
		}

		for role, listen := range map[string]bool{"listener": true, "caller": false} {
			t.Run(role+" sends", func(t *testing.T) {
				_, digest := run(t, listen, bytes.NewReader(ours), "", "NETCAT | sha256sum")
				wantDigest(t, ours, digest)
			})
			t.Run(role+" sends to a reader that pauses", func(t *testing.T) {
				_, digest := run(t, listen, bytes.NewReader(ours), "--no-crc", "NETCAT | (sleep 2; sha256sum)")
				wantDigest(t, ours, digest)
			})
			t.Run(role+" receives", func(t *testing.T) {
				idle, open, err := os.Pipe() // netcat would exit at our half-close
				labtest.Check(t, err)
				defer idle.Close()
				defer open.Close()
				got, _ := run(t, listen, idle, "", "NETCAT -q 0 </tmp/file")
				wantDigest(t, []byte(got), theirDigest)
			})
		}
	})
}
