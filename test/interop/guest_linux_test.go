//go:build interop

package interop

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// tap is the host's link to the guest. The host's addresses end in 1 and the
// guest's in 2.
const tap = "tap0"

// success ends the output of a command in the guest that succeeded.
const success = "exit status 0\n"

var kernelFault = regexp.MustCompile(`BUG|Oops|Kernel panic`)

// A guest is Linux with siw, running under qemu.
type guest struct {
	host     *labtest.Host
	qemu     *labtest.Process
	versions string
}

// boot starts a guest with one of the variants of siw that guest/build makes.
// It runs until the test ends.
func boot(t *testing.T, host *labtest.Host, variant string) *guest {
	cache, err := os.UserCacheDir()
	labtest.Check(t, err)
	dir := filepath.Join(cache, "warpcm", "guest")
	versions, err := os.ReadFile(filepath.Join(dir, "versions"))
	if err != nil {
		t.Fatalf("there is no guest; run \"make guest\": %v", err)
	}
	qemu := host.Start(exec.Command(labtest.Program(t, "qemu-system-x86_64"),
		"-M", "microvm,rtc=on", "-accel", "tcg", "-m", "512",
		"-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-serial", "file:/dev/stdout",
		"-kernel", filepath.Join(dir, "vmlinux"), "-initrd", filepath.Join(dir, "initramfs"),
		"-append", "console=ttyS0 loglevel=5 oops=panic panic=-1 reboot=t mitigations=off cryptomgr.notests tsc=reliable"+
			fmt.Sprintf(" tsc_early_khz=%d variant=%s", clockKHz(t), variant),
		// Without the virtio header there are no offloads, so frames fit the MTU.
		"-netdev", "tap,id=net,script=no,downscript=no,vnet_hdr=off,ifname="+tap,
		"-device", "virtio-net-device,netdev=net,mac=02:00:00:00:00:02"))
	t.Cleanup(func() {
		if fault := kernelFault.FindString(qemu.Stdout()); fault != "" {
			t.Errorf("the guest's kernel reports %q", fault)
		}
	})
	qemu.Await("guest ready")
	host.Configure(netlab.Port{Name: tap, Addrs: []string{"192.0.2.1/24", "2001:db8::1/64"}})
	labtest.Check(t, host.AwaitUp(tap))
	t.Logf("siw %s on %s", variant, versions)
	return &guest{host, qemu, strings.TrimSpace(string(versions))}
}

// clockKHz returns the rate of the time stamp counter, which the guest shares.
// Left to measure it on a busy host, the guest can hang.
func clockKHz(t *testing.T) int {
	info, err := os.ReadFile("/proc/cpuinfo")
	labtest.Check(t, err)
	match := regexp.MustCompile(`bogomips\s*: ([\d.]+)`).FindSubmatch(info)
	if match == nil {
		t.Fatal("/proc/cpuinfo gives no BogoMIPS")
	}
	bogoMIPS, err := strconv.ParseFloat(string(match[1]), 64)
	labtest.Check(t, err)
	return int(bogoMIPS * 1000 / 2)
}

// start runs a shell command in the guest. The function that it returns waits
// for the command to succeed, and gives its output.
func (g *guest) start(t *testing.T, command string) (wait func() string) {
	shell := g.host.For(t).Dial("192.0.2.2:23")
	// The standard output comes last, so that no error message lands within a line of it.
	_, err := fmt.Fprintf(shell, "(%s) </dev/null 2>&1 >/tmp/$$; s=$?; cat /tmp/$$; echo exit status $s; exit\n", command)
	labtest.Check(t, err)
	var out []byte
	read := func(limit time.Duration) error {
		_ = shell.SetReadDeadline(time.Now().Add(limit))
		more, err := io.ReadAll(shell)
		out = append(out, more...)
		return err
	}
	t.Cleanup(func() {
		if t.Failed() {
			_ = read(time.Second)
			t.Logf("Linux ran %s\n%.2000s", command, out)
		}
	})
	return func() string {
		t.Helper()
		if err := read(labtest.Patience); err != nil || !strings.HasSuffix(string(out), success) {
			t.Fatalf("Linux's command did not succeed; error: %v", err)
		}
		return string(out)
	}
}

func (g *guest) setMTU(t *testing.T, mtu int) {
	g.start(t, fmt.Sprint("ip link set eth0 mtu ", mtu))()
	g.host.For(t).Configure(netlab.Port{Name: tap, MTU: mtu})
}

func (g *guest) awaitListener(t *testing.T, port uint16) {
	g.start(t, fmt.Sprintf("until grep -q ':%04X [0:]* 0A ' /proc/net/tcp /proc/net/tcp6; do sleep 0.02; done", port))()
}
