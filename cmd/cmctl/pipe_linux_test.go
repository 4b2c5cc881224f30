package main

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"os/exec"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/stream"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

const pipeListen, pipeConnect = "--listen :7471", "192.0.2.2:7471"

// pipe starts cmctl pipe with the files that set gives it. A listener is awaited.
func (h *host) pipe(line string, set func(*exec.Cmd)) *job {
	cmd := h.command(append([]string{"pipe"}, strings.Fields(line)...)...)
	set(cmd)
	j := &job{h.Start(cmd), h.t, "pipe " + line}
	if line == pipeListen {
		j.Await("listening")
	}
	return j
}

func withInput(in io.Reader) func(*exec.Cmd) { return func(cmd *exec.Cmd) { cmd.Stdin = in } }

// openInput returns an input that has text, and then stays open.
func openInput(t *testing.T, text string) *os.File {
	r, w, err := os.Pipe()
	labtest.Check(t, err)
	t.Cleanup(func() { r.Close(); w.Close() })
	_, err = w.WriteString(text)
	labtest.Check(t, err)
	return r
}

func openFile(t *testing.T, path string, flag int) *os.File {
	f, err := os.OpenFile(path, flag, 0)
	labtest.Check(t, err)
	t.Cleanup(func() { f.Close() })
	return f
}

// pipeFails checks the exit status, and the error that ends the JSON on stderr.
func (j *job) pipeFails(code, text string) {
	j.t.Helper()
	status := j.Exit()
	lines := strings.Split(strings.TrimSpace(j.Stderr()), "\n")
	var last errorLine
	if err := json.Unmarshal([]byte(lines[len(lines)-1]), &last); err != nil || status != exitFailed ||
		last.Error == nil || string(last.Error.Code) != code || !strings.Contains(last.Error.Message, text) {
		j.t.Errorf("cmctl %s: exit status %d, want 1 with the code %s and %q", j.line, status, code, text)
	}
}

func TestPipeCarriesBothDirections(t *testing.T) {
	t.Parallel()
	there, back := labtest.Text(4<<20-3), labtest.Text(3<<20+2)
	a, b := twoHosts(t)
	a.form = "--json=false"
	b.startDaemon()
	server := b.pipe(pipeListen, withInput(bytes.NewReader(back)))
	client := a.pipe(pipeConnect, withInput(bytes.NewReader(there)))
	if client.Succeed() != string(back) || server.Succeed() != string(there) {
		t.Error("the bytes have changed on the way")
	}
	if client.Stderr() != "" {
		t.Errorf("without a terminal the client printed %q", client.Stderr())
	}
	events := fmt.Sprintf(`^{"event":"listening".*\n{"event":"established".*\n{"event":"disconnected".*"sent_bytes":%d,"received_bytes":%d,"elapsed_us":\d+}\n$`, len(back), len(there))
	if !regexp.MustCompile(events).MatchString(server.Stderr()) {
		t.Errorf("the server's events are\n%s", server.Stderr())
	}
}

func TestPipeFailsIfAnythingMayBeLost(t *testing.T) {
	t.Parallel()
	for name, scene := range map[string]func(t *testing.T, a, b *host){
		"the sender is killed": func(t *testing.T, a, b *host) {
			server := b.pipe(pipeListen, withInput(nil))
			client := a.pipe(pipeConnect, withInput(openInput(t, "a start")))
			server.Await("a start")
			client.Kill()
			server.pipeFails("reset", "")
		},
		"the receiver is killed while the input is idle": func(t *testing.T, a, b *host) {
			server := b.pipe(pipeListen, withInput(nil))
			client := a.pipe(pipeConnect, withInput(openInput(t, "a start")))
			server.Await("a start")
			server.Kill()
			client.pipeFails("reset", "")
		},
		"the sender is interrupted": func(t *testing.T, a, b *host) {
			server := b.pipe(pipeListen, withInput(nil))
			client := a.pipe(pipeConnect, withInput(openInput(t, "a start")))
			server.Await("a start")
			client.interrupt().pipeFails("canceled", "interrupted")
			server.pipeFails("reset", "")
		},
		"the output is full": func(t *testing.T, a, b *host) {
			server := b.pipe(pipeListen, func(cmd *exec.Cmd) { cmd.Stdout = openFile(t, "/dev/full", os.O_WRONLY) })
			a.pipe(pipeConnect, withInput(openFile(t, "/dev/zero", os.O_RDONLY))).pipeFails("reset", "")
			server.pipeFails("limit", "cannot write the output")
		},
		"the output is full, and the input short": func(t *testing.T, a, b *host) {
			server := b.pipe(pipeListen, func(cmd *exec.Cmd) { cmd.Stdout = openFile(t, "/dev/full", os.O_WRONLY) })
			a.pipe(pipeConnect, withInput(strings.NewReader("short"))).pipeFails("reset", "")
			server.pipeFails("limit", "cannot write the output")
		},
		"the input cannot be read": func(t *testing.T, a, b *host) {
			server := b.pipe(pipeListen, withInput(openInput(t, "")))
			a.pipe(pipeConnect, withInput(openFile(t, "/", os.O_RDONLY))).pipeFails("reset", "cannot read the input")
			server.pipeFails("reset", "")
		},
		"no peer comes": func(_ *testing.T, _, b *host) {
			b.pipe(pipeListen, withInput(nil)).interrupt().pipeFails("canceled", "before a peer had connected")
		},
		"the server has another protocol": func(_ *testing.T, a, b *host) {
			b.serve("listen :7471")
			a.pipe(pipeConnect, withInput(nil)).pipeFails("protocol", "does not open a stream")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			a, b := twoHosts(t)
			scene(t, a, b)
		})
	}
}

func TestPipeWhosePeerClosesBeforeTheInputEnds(t *testing.T) {
	t.Parallel()
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		m, err := cm.Open(cm.Config{})
		labtest.Check(t, err)
		defer m.Close()
		l, err := stream.Listen(t.Context(), m, "127.0.0.1:7471", stream.Config{})
		labtest.Check(t, err)
		defer l.Close()
		h := &host{Host: self, t: t, global: []string{"--embedded"}, form: "--json"}
		// answered returns a job whose peer has read the request, answered and closed.
		answered := func(request string) (*job, *os.File) {
			r, w, err := os.Pipe()
			labtest.Check(t, err)
			t.Cleanup(func() { r.Close(); w.Close() })
			j := h.pipe("127.0.0.1:7471", withInput(r))
			fmt.Fprint(w, request)
			conn, err := l.Accept()
			labtest.Check(t, err)
			_, err = io.CopyN(io.Discard, conn, int64(len(request)))
			labtest.Check(t, err)
			fmt.Fprint(conn, "answer")
			labtest.Check(t, conn.Close())
			j.Await("answer")
			return j, w
		}

		j, _ := answered("")
		j.Succeed()

		j, input := answered("request")
		input.Close()
		j.Succeed()

		j, input = answered("request")
		go func() { _, _ = io.Copy(input, openFile(t, "/dev/zero", os.O_RDONLY)) }()
		j.pipeFails("reset", "not all of the input was sent")
	})
}

// A terminal is a pseudo-terminal, and what has been printed on it.
type terminal struct {
	t            *testing.T
	device, user *os.File
	screen       []byte
}

func newTerminal(t *testing.T) *terminal {
	user := openFile(t, "/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY)
	raw, err := user.SyscallConn()
	labtest.Check(t, err)
	var number int
	labtest.Check(t, raw.Control(func(fd uintptr) {
		labtest.Check(t, unix.IoctlSetPointerInt(int(fd), unix.TIOCSPTLCK, 0))
		number, err = unix.IoctlGetInt(int(fd), unix.TIOCGPTN)
	}))
	labtest.Check(t, err)
	return &terminal{t: t, user: user, device: openFile(t, fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY)}
}

func (tty *terminal) await(pattern string) {
	tty.t.Helper()
	labtest.Check(tty.t, tty.user.SetReadDeadline(time.Now().Add(labtest.Patience)))
	for re, buf := regexp.MustCompile(pattern), make([]byte, 4096); !re.Match(tty.screen); {
		n, err := tty.user.Read(buf)
		if tty.screen = append(tty.screen, buf[:n]...); err != nil {
			tty.t.Fatalf("the terminal shows %q, without %s: %v", tty.screen, pattern, err)
		}
	}
}

func TestPipeOnATerminal(t *testing.T) {
	t.Parallel()
	a, b := twoHosts(t)
	a.form, a.env = "--json=false", []string{"TERM=xterm"}

	t.Run("progress", func(t *testing.T) {
		tty := newTerminal(t)
		server := b.pipe(pipeListen, withInput(bytes.NewReader(make([]byte, 2_500_000))))
		client := a.pipe(pipeConnect, func(cmd *exec.Cmd) { cmd.Stdin, cmd.Stderr = tty.device, tty.device })
		tty.await(`received 2.50 MB, [\d.]+ [kMG]?B/s`)
		tty.await("Ctrl-D ends the input")
		_, err := tty.user.WriteString("\x04")
		labtest.Check(t, err)
		tty.await(`sent 0 B, received 2.50 MB in [\d.]+ m?s, [\d.]+ [kMG]?B/s\r\n`)
		client.Succeed()
		server.Succeed()
	})
	t.Run("the peer's text", func(t *testing.T) {
		tty := newTerminal(t)
		server := b.pipe(pipeListen, withInput(strings.NewReader("one\x1b[2J\ntwo\n")))
		a.pipe(pipeConnect, func(cmd *exec.Cmd) { cmd.Stdout, cmd.Stderr = tty.device, tty.device }).Succeed()
		tty.await(`^one\\x1b\[2J\r\ntwo\r\n$`)
		server.Succeed()
	})
}
