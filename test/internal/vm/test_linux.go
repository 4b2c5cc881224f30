package vm

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// shared maps a Kernel to the function that boots its guest once. The guests
// end with this process.
var shared sync.Map

// Run is [labtest.Run] in a guest: f runs there as root, in a network namespace
// of its own. The test binary's TestMain must call [labtest.Main].
//
// The guest sees the host's files, so f can use its programs, such as ip and
// nft. To use one of ours, call [labtest.Build] before Run: the guest is too
// slow to compile. All the tests that name one kernel share a guest, and may
// be parallel.
func Run(t *testing.T, k Kernel, f func(t *testing.T, self *labtest.Host)) {
	t.Helper()
	labtest.RunWith(t, func(args, env []string) (string, error) {
		self, err := os.Executable()
		labtest.Check(t, err)
		return Exec(t, k, ".", env, append([]string{self}, args...)...)
	}, f)
}

// Exec runs one of the host's programs in a directory, as [Run] runs a test, and
// returns all that it printed. It adds env to a minimal environment.
func Exec(t *testing.T, k Kernel, dir string, env []string, args ...string) (string, error) {
	t.Helper()
	boot, _ := shared.LoadOrStore(k, sync.OnceValues(func() (*Guest, error) { return bootShared(k) }))
	g, err := boot.(func() (*Guest, error))()
	labtest.Check(t, err)
	dir, err = filepath.Abs(dir)
	labtest.Check(t, err)

	// After a plain chroot, the kernel would refuse to make user namespaces.
	const enter = `cd /host && mount --move . / && exec chroot . "$@"`
	words := []string{"unshare", "-m", "sh", "-c", enter, "sh", "/usr/bin/env", "-i", "-C", dir}
	for _, name := range []string{"PATH", "HOME", "CI", "TMPDIR"} {
		words = append(words, name+"="+os.Getenv(name))
	}
	words = append(append(words, env...), args...)
	for i, word := range words {
		words[i] = "'" + strings.ReplaceAll(word, "'", `'\''`) + "'"
	}
	shell, err := g.Start(strings.Join(words, " ") + " >&2")
	labtest.Check(t, err)
	defer shell.Close()
	if deadline, ok := t.Deadline(); ok {
		labtest.Check(t, shell.SetReadDeadline(deadline.Add(-time.Until(deadline)/20)))
	}
	all, err := io.ReadAll(shell)
	out, succeeded := strings.CutSuffix(string(all), Success)
	if console := g.Qemu.Stdout(); KernelFault.MatchString(console) {
		err = fmt.Errorf("the guest's kernel reports a fault:\n%s", console)
	} else if err == nil && !succeeded {
		err = errors.New("failed on " + g.Versions)
	}
	return out, err
}

func bootShared(k Kernel) (*Guest, error) {
	host, err := netlab.NewHost("Linux " + k.Series)
	if err != nil {
		return nil, err
	}
	k.Args += " shared=1"
	return Boot(host, k, "-m", "2048",
		"-fsdev", "local,id=host,path=/,readonly=on,security_model=none,multidevs=remap",
		"-device", "virtio-9p-device,fsdev=host,mount_tag=host")
}
