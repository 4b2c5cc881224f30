package manual

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// sources are the parts of the repository that a page's commands see.
var sources = []string{
	"Makefile", "README.md", "go.mod", "go.sum",
	"api", "arpcache", "cm", "cmd", "deploy", "docs", "dropin", "examples", "internal", "python", "resolver", "routing", "test", "transport",
}

const hosts = "127.0.0.1 localhost\n192.0.2.1 node1\n192.0.2.2 node2\n"

// prelude replaces the commands that a test must not run. Whatever this machine
// lacks is written to $logs/missing.
const prelude = `
set -o pipefail
command_not_found_handle() { echo "the program $1" >> "$logs/missing"; return 127; }
make() { for target; do [[ $target == *=* ]] || grep -q "^$target:" Makefile || { echo "no target $target"; return 1; }; done; }
sudo() {
	[[ "$1 $2" == 'apt install' ]] || { echo 'a block that needs sudo must be marked skip='; return 1; }
	command -v dpkg > /dev/null && dpkg -s "${@:3}" > /dev/null 2>&1 || { echo "the Debian packages ${*:3}" >> "$logs/missing"; return 1; }
}
`

// A shell is a bash on one host, which runs commands one at a time.
type shell struct {
	*labtest.Process
	t     *testing.T
	input io.Writer
	logs  string // holds each command and its output
	count int    // of commands so far
}

// startShell starts a shell whose working directory looks like a fresh clone.
// What it writes there goes to the directory scratch.
func startShell(t *testing.T, h *labtest.Host, scratch string, env ...string) *shell {
	clone, err := filepath.Abs(root)
	labtest.Check(t, err)
	logs := labtest.TempDir(t)
	labtest.Check(t, os.WriteFile(logs+"/hosts", []byte(hosts), 0o644))

	cmd := exec.Command(labtest.Program(t, "bash"), "-s")
	cmd.Dir = clone
	cmd.Env = slices.DeleteFunc(cmd.Environ(), func(v string) bool {
		return strings.HasPrefix(v, "WARPCM_") || strings.HasPrefix(v, "XDG_RUNTIME_DIR=")
	})
	cmd.Env = append(append(cmd.Env, "logs="+logs, "TMPDIR="+logs, "GOPROXY=off", "GOSUMDB=off", "GOWORK=off", "CGO_ENABLED=0", "MAKEFLAGS=", "LC_ALL=C"), env...)
	cmd.Env = append(cmd.Env, "GOFLAGS=-ldflags=-w "+os.Getenv("GOFLAGS")) // linking is most of the test's work
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	input, err := cmd.StdinPipe()
	labtest.Check(t, err)
	p := h.Start(cmd, func(*syscall.SysProcAttr) error { return mountPrivately(clone, scratch, logs+"/hosts") })
	t.Cleanup(func() { _ = unix.Kill(-p.Pid(), unix.SIGKILL) }) // its background jobs too

	s := &shell{Process: p, t: t, input: input, logs: logs}
	s.run(prelude)
	return s
}

// mountPrivately gives this thread a mount namespace in which scratch, filled
// with the sources, takes the place of the clone. Go's build cache goes by
// path, so a copy in another place would have to be compiled again. The empty
// /run hides any daemon that the machine runs.
func mountPrivately(clone, scratch, hostsFile string) (err error) {
	try := func(what string, f func() error) {
		if err == nil {
			if err = f(); err != nil {
				err = fmt.Errorf("%s: %w", what, err)
			}
		}
	}
	bind := func(from, to string) {
		try("mount "+to, func() error { return unix.Mount(from, to, "", unix.MS_BIND|unix.MS_REC, "") })
	}
	bindReadOnly := func(from, to string) {
		bind(from, to)
		if err == nil { // A guard against mistakes in a page, which Linux before 5.12 does without.
			_ = unix.MountSetattr(unix.AT_FDCWD, to, 0, &unix.MountAttr{Attr_set: unix.MOUNT_ATTR_RDONLY})
		}
	}
	try("unshare", func() error { return unix.Unshare(unix.CLONE_NEWNS) })
	try("make mounts private", func() error { return unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, "") })
	bindReadOnly("/etc", "/etc")
	bind(hostsFile, "/etc/hosts")
	for _, name := range sources {
		from, to := filepath.Join(clone, name), filepath.Join(scratch, name)
		try("make a mount point", func() error {
			if info, err := os.Stat(from); err == nil && info.IsDir() {
				return os.MkdirAll(to, 0o755)
			}
			return os.WriteFile(to, nil, 0o644)
		})
		bindReadOnly(from, to)
	}
	bind(scratch, clone)
	try("mount /run", func() error { return unix.Mount("tmpfs", "/run", "tmpfs", 0, "mode=755") })
	return err
}

// start gives the shell a command, without waiting for it.
func (s *shell) start(text string) {
	s.count++
	labtest.Check(s.t, os.WriteFile(fmt.Sprintf("%s/%d.sh", s.logs, s.count), []byte(text), 0o644))
	_, err := fmt.Fprintf(s.input, `. "$logs/%[1]d.sh" > "$logs/%[1]d.out" 2>&1 < /dev/null; echo "command %[1]d: $?."`+"\n", s.count)
	labtest.Check(s.t, err)
}

// run runs a command, and reports whether its exit status is 0.
func (s *shell) run(text string) bool {
	s.start(text)
	return s.Await(fmt.Sprintf(`command %d: (\d+)\.`, s.count))[1] == "0"
}

// output returns what the latest command has printed so far. It ends the test
// if a command has needed something that this machine lacks.
func (s *shell) output() string {
	if missing, err := os.ReadFile(s.logs + "/missing"); err == nil {
		labtest.Unavailable(s.t, "the rest of the page needs %s", strings.TrimSpace(string(missing)))
	}
	text, _ := os.ReadFile(fmt.Sprintf("%s/%d.out", s.logs, s.count)) // it may not exist yet
	return string(text)
}

// listeners returns the inodes of the host's listening TCP sockets.
func (s *shell) listeners() (inodes []string) {
	const stateColumn, inodeColumn, listening = 3, 9, "0A"
	for _, table := range []string{"tcp", "tcp6"} {
		text, err := os.ReadFile(fmt.Sprintf("/proc/%d/net/%s", s.Pid(), table))
		labtest.Check(s.t, err)
		for line := range strings.Lines(string(text)) {
			if f := strings.Fields(line); f[stateColumn] == listening {
				inodes = append(inodes, f[inodeColumn])
			}
		}
	}
	return inodes
}
