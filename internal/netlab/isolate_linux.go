package netlab

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"sync"
	"syscall"

	"golang.org/x/sys/unix"
)

// outsideEnv names the machine's own network namespace, for the processes that
// have left it.
const outsideEnv = "WARPCM_NETLAB_OUTSIDE"

const ownNamespace = "/proc/self/ns/net"

var errOutside = errors.New("netlab: this process is in the machine's own network namespace")

// Inside reports whether this process, or an ancestor, was started by
// [Isolate], and so is free to change its network.
func Inside() bool {
	outside := os.Getenv(outsideEnv)
	current, err := os.Readlink(ownNamespace)
	return err == nil && outside != "" && current != outside
}

// Isolate starts cmd in a new, empty network namespace. If this process lacks
// the capabilities for that, cmd also gets a user namespace, in which it is
// root. Output is handled as by [Host.Start].
func Isolate(cmd *exec.Cmd) (*Process, error) {
	if !Inside() {
		outside, err := os.Readlink(ownNamespace)
		if err != nil {
			return nil, fmt.Errorf("netlab: %w", err)
		}
		cmd.Env = append(cmd.Environ(), outsideEnv+"="+outside)
	}
	isolate(sysProcAttr(cmd))
	return start(cmd, func() error { return nil })
}

func isolate(attr *syscall.SysProcAttr) {
	attr.Cloneflags |= unix.CLONE_NEWNET
	if capable(unix.CAP_SYS_ADMIN, unix.CAP_NET_ADMIN, unix.CAP_NET_RAW) {
		return
	}
	attr.Cloneflags |= unix.CLONE_NEWUSER
	attr.UidMappings = []syscall.SysProcIDMap{{HostID: os.Geteuid(), Size: 1}}
	attr.GidMappings = []syscall.SysProcIDMap{{HostID: os.Getegid(), Size: 1}}
}

// Available returns nil if [Isolate] works here, or else the reason.
func Available() error { return available() }

var available = sync.OnceValue(func() error {
	// No program is needed to find out: the child gets as far as execve, which
	// fails on an empty path, only if all that comes before was allowed. Its
	// mount namespace shows that it holds capabilities, which Ubuntu's AppArmor
	// policy withholds from a new user namespace.
	attr := &syscall.SysProcAttr{Unshareflags: unix.CLONE_NEWNS}
	isolate(attr)
	_, err := syscall.ForkExec("", []string{""}, &syscall.ProcAttr{Sys: attr})
	if _, statErr := os.Stat(ownNamespace); statErr != nil {
		err = statErr
	} else if errors.Is(err, unix.ENOENT) {
		return nil
	}
	return fmt.Errorf("cannot make a network namespace, which takes root or unprivileged user namespaces: %w", err)
})

// capable reports whether this thread holds all of caps.
func capable(caps ...int) bool {
	var data [2]unix.CapUserData
	if unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &data[0]) != nil {
		return false
	}
	for _, c := range caps {
		if data[c/32].Effective&(1<<(c%32)) == 0 {
			return false
		}
	}
	return true
}

// onSpareThread runs f on a thread that ends with it, so f may change the
// thread's namespaces and capabilities for good.
func onSpareThread(f func() error) error {
	result := make(chan error, 1)
	go func() {
		err := errors.New("netlab: the function ended its goroutine")
		defer func() { result <- err }()
		runtime.LockOSThread()
		if unix.Gettid() != unix.Getpid() {
			err = f()
			return
		}
		// The main thread never ends, and /proc/self describes it. Holding it
		// makes the next goroutine take another.
		defer runtime.UnlockOSThread()
		err = onSpareThread(f)
	}()
	return <-result
}
