package netlab

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"sync"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// maxOutput is how much of each output stream is sure to be kept: the latest.
const maxOutput = 4 << 20

// An Option changes how [Host.Start] starts a process. It runs on the thread
// that then forks, which is used for nothing else.
type Option func(*syscall.SysProcAttr) error

// Caps leaves the process only the given capabilities, such as
// unix.CAP_NET_RAW. Without it, root has all and other users have none.
func Caps(caps ...uintptr) Option {
	return func(attr *syscall.SysProcAttr) error {
		attr.AmbientCaps = caps
		for c := range uintptr(64) {
			if slices.Contains(caps, c) {
				continue
			}
			// EINVAL is for numbers beyond the kernel's last capability.
			if err := unix.Prctl(unix.PR_CAPBSET_DROP, c, 0, 0, 0); err != nil && !errors.Is(err, unix.EINVAL) {
				return fmt.Errorf("drop capability %d: %w", c, err)
			}
		}
		return nil
	}
}

// User runs the process as another user. It takes real root, because a user
// namespace made by [Isolate] has only one user.
func User(uid, gid uint32, groups ...uint32) Option {
	return func(attr *syscall.SysProcAttr) error {
		attr.Credential = &syscall.Credential{Uid: uid, Gid: gid, Groups: groups}
		return nil
	}
}

// Sysfs gives the process a /sys that lists its host's links, not the
// machine's, for programs that look there.
func Sysfs() Option {
	return func(*syscall.SysProcAttr) error {
		if err := unix.Unshare(unix.CLONE_NEWNS); err != nil {
			return fmt.Errorf("make a mount namespace: %w", err)
		}
		if err := unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""); err != nil {
			return fmt.Errorf("make mounts private: %w", err)
		}
		return os.NewSyscallError("mount /sys", unix.Mount("sysfs", "/sys", "sysfs", unix.MS_RDONLY, ""))
	}
}

// A Process is a running program, which is killed if its parent dies.
type Process struct {
	cmd            *exec.Cmd
	stdout, stderr output
	done           chan struct{}
	err            error // set before done is closed
}

// Start starts cmd inside the host. Where cmd.Stdout or cmd.Stderr is nil, the
// Process collects that stream. The caller must not call cmd.Wait.
func (h *Host) Start(cmd *exec.Cmd, opts ...Option) (*Process, error) {
	return start(cmd, func() error {
		if err := h.enter(); err != nil {
			return err
		}
		for _, opt := range opts {
			if err := opt(cmd.SysProcAttr); err != nil {
				return err
			}
		}
		return nil
	})
}

// Run runs a program inside the host to its end, and returns its standard
// output. An error quotes the program's standard error.
func (h *Host) Run(ctx context.Context, name string, args ...string) (string, error) {
	p, err := h.Start(exec.CommandContext(ctx, name, args...))
	if err != nil {
		return "", err
	}
	if err := p.Wait(); err != nil {
		return p.Stdout(), h.wrap(p.String(), fmt.Errorf("%w: %s", err, p.Stderr()))
	}
	return p.Stdout(), nil
}

func sysProcAttr(cmd *exec.Cmd) *syscall.SysProcAttr {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = new(syscall.SysProcAttr)
	}
	return cmd.SysProcAttr
}

// start forks cmd from a spare thread that prepare has set up. The thread
// stays until the process ends, because Pdeathsig watches a thread.
func start(cmd *exec.Cmd, prepare func() error) (*Process, error) {
	p := &Process{cmd: cmd, done: make(chan struct{})}
	sysProcAttr(cmd).Pdeathsig = unix.SIGKILL
	if cmd.Stdout == nil {
		cmd.Stdout = &p.stdout
	}
	if cmd.Stderr == nil {
		cmd.Stderr = &p.stderr
	}
	if cmd.WaitDelay == 0 {
		cmd.WaitDelay = 5 * time.Second // its own children may hold the pipes open
	}
	started := make(chan struct{})
	go func() {
		defer close(p.done)
		p.err = onSpareThread(func() error {
			if err := prepare(); err != nil {
				return err
			}
			if err := cmd.Start(); err != nil {
				return err
			}
			close(started)
			return cmd.Wait()
		})
	}()
	select {
	case <-started:
	case <-p.done:
		if cmd.Process == nil {
			return nil, fmt.Errorf("netlab: start %v: %w", p, p.err)
		}
	}
	return p, nil
}

// String returns the command line.
func (p *Process) String() string { return fmt.Sprint(p.cmd.Args) }

// Pid returns the process id.
func (p *Process) Pid() int { return p.cmd.Process.Pid }

// Signal sends a signal to the process.
func (p *Process) Signal(sig os.Signal) error { return p.cmd.Process.Signal(sig) }

// Done is closed once the process has ended and all its output is collected.
func (p *Process) Done() <-chan struct{} { return p.done }

// Wait waits for Done and returns what [exec.Cmd.Wait] did. It may be called
// any number of times.
func (p *Process) Wait() error {
	<-p.done
	return p.err
}

// ExitCode waits for Done and returns the exit status, or -1 after a signal.
func (p *Process) ExitCode() int {
	<-p.done
	return p.cmd.ProcessState.ExitCode()
}

// Kill ends the process, unless it has ended, and waits for Done.
func (p *Process) Kill() {
	_ = p.cmd.Process.Kill()
	<-p.done
}

// Stdout returns the standard output so far, or at least its last 4 MiB.
func (p *Process) Stdout() string { return p.stdout.String() }

// Stderr is like Stdout, for the standard error.
func (p *Process) Stderr() string { return p.stderr.String() }

// Await waits until either output stream, read from its beginning, matches re.
// It returns the match and its groups, or an error if the process or ctx ends
// first.
func (p *Process) Await(ctx context.Context, re *regexp.Regexp) ([]string, error) {
	var cause error
	for {
		moreOut, moreErr := p.stdout.changed(), p.stderr.changed()
		for _, text := range []string{p.Stdout(), p.Stderr()} {
			if match := re.FindStringSubmatch(text); match != nil {
				return match, nil
			}
		}
		if cause != nil {
			return nil, fmt.Errorf("netlab: %v did not print %#q: %w\n%s%s", p, re, cause, p.Stdout(), p.Stderr())
		}
		select {
		case <-moreOut:
		case <-moreErr:
		case <-p.done:
			cause = errors.Join(errors.New("it ended"), p.err)
		case <-ctx.Done():
			cause = ctx.Err()
		}
	}
}

// output collects one stream of a process.
type output struct {
	mu     sync.Mutex // guards the fields below
	text   []byte
	notify chan struct{} // closed by the next Write, if anyone waits
}

func (o *output) Write(b []byte) (int, error) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.text = append(o.text, b...)
	if len(o.text) > 2*maxOutput {
		o.text = slices.Delete(o.text, 0, len(o.text)-maxOutput)
	}
	if o.notify != nil {
		close(o.notify)
		o.notify = nil
	}
	return len(b), nil
}

func (o *output) String() string {
	o.mu.Lock()
	defer o.mu.Unlock()
	return string(o.text)
}

func (o *output) changed() <-chan struct{} {
	o.mu.Lock()
	defer o.mu.Unlock()
	if o.notify == nil {
		o.notify = make(chan struct{})
	}
	return o.notify
}
