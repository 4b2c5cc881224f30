package main

import (
	"bufio"
	"os"
	"strings"
	"syscall"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestSignalEndsACommandWhoseOutputIsNotRead(t *testing.T) {
	t.Parallel()
	a, b := twoHosts(t)
	r, w, err := os.Pipe()
	labtest.Check(t, err)
	defer r.Close()
	defer w.Close()
	cmd := b.command("listen", ":7174")
	cmd.Stdout = w
	listener := b.Start(cmd)
	output := bufio.NewReader(r)
	_, err = output.ReadString('\n')
	labtest.Check(t, err)

	// In hex, the message is more than a pipe holds.
	a.start("connect 192.0.2.2:7174 --send", strings.Repeat("x", 100_000))
	for range 2 { // request and established
		_, err = output.ReadString('\n')
		labtest.Check(t, err)
	}
	_, err = output.Peek(1)
	labtest.Check(t, err)
	labtest.Check(t, listener.Signal(syscall.SIGTERM))
	if status := listener.Exit(); status != exitFailed {
		t.Errorf("exit status %d", status)
	}
}

func TestSilenceIsExplained(t *testing.T) {
	t.Parallel()
	a, b := twoHosts(t)
	b.serve("listen :7174 --send hello")
	a.run("connect 192.0.2.2:7174 --nop none --recv 1 --timeout 2s").fails("timeout", "--send-first there")
	b.serve("listen :7175")
	a.run("rping -c -a 192.0.2.2:7175 --timeout 2s").fails("timeout", "timed out")
}
