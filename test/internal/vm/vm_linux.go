// Package vm boots the guests that test/interop/guest/build makes, under qemu,
// and runs shell commands and Go tests in them.
package vm

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"time"

	"github.com/warpcm/warpcm/internal/netlab"
)

// Tap is the host's link to the guest. The host is 192.0.2.1 and 2001:db8::1
// there, and the guest's addresses end in 2.
const Tap = "tap0"

// Success ends the output of a command that succeeded.
const Success = "exit status 0\n"

// bootLimit bounds a boot, which takes a few seconds on an idle machine.
const bootLimit = 3 * time.Minute

// KernelFault matches the console of a guest whose kernel has met a bug.
var KernelFault = regexp.MustCompile(`BUG|Oops|Kernel panic`)

// A Kernel says what a guest boots.
type Kernel struct {
	Series string // "6.1" or "6.12"
	Args   string // for the kernel's command line, such as "ipv6.disable=1"
}

// A Guest is Linux running under qemu.
type Guest struct {
	// Qemu has the guest's console as its standard output. Killing it ends the guest.
	Qemu *netlab.Process
	// Versions names the kernel's release, and rdma-core's if the guest has it.
	Versions string

	host *netlab.Host
}

// Boot starts a guest whose only link leads into host, and waits until it
// takes commands. It adds options to qemu's command line.
func Boot(host *netlab.Host, k Kernel, options ...string) (*Guest, error) {
	cache, err := os.UserCacheDir()
	if err != nil {
		return nil, err
	}
	dir := filepath.Join(cache, "warpcm", "guest", k.Series)
	versions, err := os.ReadFile(filepath.Join(dir, "versions"))
	if err != nil {
		return nil, fmt.Errorf("there is no guest with Linux %s; run \"make guest\": %w", k.Series, err)
	}
	kHz, err := clockKHz()
	if err != nil {
		return nil, err
	}
	qemu, err := host.Start(exec.Command("qemu-system-x86_64", append([]string{
		"-M", "microvm,rtc=on", "-accel", "tcg", "-m", "512",
		"-nodefaults", "-no-user-config", "-display", "none", "-no-reboot", "-serial", "file:/dev/stdout",
		"-kernel", filepath.Join(dir, "vmlinux"), "-initrd", filepath.Join(dir, "initramfs"),
		"-append", "console=ttyS0 loglevel=5 oops=panic panic=-1 reboot=t mitigations=off cryptomgr.notests tsc=reliable" +
			fmt.Sprintf(" tsc_early_khz=%d %s", kHz, k.Args),
		// Without the virtio header there are no offloads, so frames fit the MTU.
		"-netdev", "tap,id=net,script=no,downscript=no,vnet_hdr=off,ifname=" + Tap,
		"-device", "virtio-net-device,netdev=net,mac=02:00:00:00:00:02",
	}, options...)...))
	if err != nil {
		return nil, err
	}
	g := &Guest{qemu, strings.TrimSpace(string(versions)), host}
	if err := g.connect(); err != nil {
		qemu.Kill()
		return nil, err
	}
	return g, nil
}

// connect waits for the guest, and sets up the host's end of the link.
func (g *Guest) connect() error {
	ctx, cancel := context.WithTimeout(context.Background(), bootLimit)
	defer cancel()
	if _, err := g.Qemu.Await(ctx, regexp.MustCompile("guest ready")); err != nil {
		return err
	}
	if err := g.host.Configure(netlab.Port{Name: Tap, Addrs: []string{"192.0.2.1/24", "2001:db8::1/64"}}); err != nil {
		return err
	}
	return g.host.AwaitUp(Tap)
}

// clockKHz returns the rate of the time stamp counter, which the guest shares.
// Left to measure it on a busy host, the guest can hang.
func clockKHz() (int, error) {
	info, err := os.ReadFile("/proc/cpuinfo")
	if err != nil {
		return 0, err
	}
	match := regexp.MustCompile(`bogomips\s*: ([\d.]+)`).FindSubmatch(info)
	if match == nil {
		return 0, errors.New("/proc/cpuinfo gives no BogoMIPS")
	}
	bogoMIPS, err := strconv.ParseFloat(string(match[1]), 64)
	return int(bogoMIPS * 1000 / 2), err
}

// Start runs a shell command in the guest. The connection that it returns gives
// the command's standard error, then its standard output, and last its exit
// status, in the form of [Success]. The caller must close it.
func (g *Guest) Start(command string) (shell net.Conn, err error) {
	if err := g.host.Do(func() (err error) {
		shell, err = net.DialTimeout("tcp", "192.0.2.2:23", bootLimit)
		return err
	}); err != nil {
		return nil, err
	}
	// The standard output comes last, so that no error message lands within a line of it.
	script := "(" + command + ") </dev/null 2>&1 >/tmp/$$; s=$?; cat /tmp/$$; echo exit status $s; exit\n"
	if _, err := io.WriteString(shell, script); err != nil {
		return nil, errors.Join(err, shell.Close())
	}
	return shell, nil
}
