//go:build interop

package interop

import (
	"crypto/sha256"
	"fmt"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/internal/rig"
)

func cRstream(mode string) cProgram {
	command := "rstream -p PORT -S 70001 -C 4 -I 2 -T v -T " + mode
	prints := []string{`custom +68k +4 +2 +1m +[\d.]+s +[\d.]+ +[\d.]+`} // only if every byte was verified
	return cProgram{
		name: "rstream-" + mode, server: command + " -b ADDR", client: command + " -s ADDR",
		serverPrints: prints, clientPrints: prints, connections: 1,
	}
}

// numbers returns a command that makes a file of about 1 MB, and the line that sha256sum prints for a copy.
func numbers() (command string, copySum []string) {
	const last = 160000
	sum := sha256.New()
	for n := range last {
		fmt.Fprintln(sum, n+1)
	}
	return fmt.Sprintf("seq %d >file", last), []string{fmt.Sprintf("%x  copy", sum.Sum(nil))}
}

// cRcopy's server never exits, and waits for a second connection when it is done with the first.
func cRcopy() cProgram {
	makeFile, copySum := numbers()
	return cProgram{
		name: "rcopy", isScript: true, connections: 1,
		server:       `rcopy -p PORT >log & until [ "$(grep -c waiting log)" = 2 ]; do sleep 0.05; done; kill $!; cat log; echo; sha256sum copy`,
		client:       makeFile + " && rcopy file ADDR:copy -p PORT",
		serverPrints: copySum, clientPrints: []string{`\d+ bytes in .*`},
	}
}

// cNetcat has librspreload at both ends. That would fall back to TCP without a word, but runC demands MPA.
func cNetcat(sender role) cProgram {
	const netcat = "LD_PRELOAD=/usr/lib/x86_64-linux-gnu/rsocket/librspreload.so nc.traditional -n "
	makeFile, copySum := numbers()
	send := func(args string) string { return makeFile + " && " + netcat + "-q 0 " + args + " <file" }
	receive := func(args string) string { return netcat + args + " </dev/null >copy && sha256sum copy" }
	p := cProgram{name: fmt.Sprint("netcat-from-", sender), isScript: true, connections: 1}
	if sender == client {
		p.server, p.client, p.serverPrints = receive("-l -p PORT"), send("ADDR PORT"), copySum
	} else {
		p.server, p.client, p.clientPrints = send("-l -p PORT"), receive("ADDR PORT"), copySum
	}
	return p
}

// TestLinuxFacesOurRsockets runs programs on our rsockets against the same programs on Linux's.
func TestLinuxFacesOurRsockets(t *testing.T) {
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		rig.Dropin(t)
		l := &lab{guest: boot(t, self, "stock"), port: 7000}
		l.kernelLog(t)
		for _, p := range []cProgram{cRstream("n"), cRstream("b"), cRcopy(), cNetcat(client), cNetcat(server)} {
			for _, r := range []role{client, server} {
				t.Run(fmt.Sprintf("%s-%s", p.name, r), func(t *testing.T) {
					l.runC(t, p, r, "embedded", ipv4)
					l.checkKernelLog(t)
				})
			}
		}
	})
}
