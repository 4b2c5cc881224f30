// Package server stands in for cm/server. It runs the warpcmd that
// $WARPCM_OTHER_DAEMON names, so that a version's own tests meet another version's daemon.
package server

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/netip"
	"os"
	"os/exec"
	"regexp"
	"runtime"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/resolver"
)

// The tests that kill, stop or identify a daemon run it as the role "daemon", and
// wait for it to say "ready". That process becomes the other daemon itself.
func init() {
	if os.Args[0] == "daemon" {
		const script = `exec "$WARPCM_OTHER_DAEMON" --socket "$0" 2> >(exec sed -u 's/msg=listening/& ready/')`
		panic(syscall.Exec("/bin/bash", []string{"bash", "-c", script, os.Args[1]}, os.Environ()))
	}
}

type Limits struct {
	Connections, Listeners, Clients, Calls int
	HostedMemory                           int64
}

type Config struct {
	Socket, Group, MetricsAddr string
	AllowOtherNamespaces       bool
	Logger                     *slog.Logger // gets nothing
	Limits                     Limits
	Resolver                   resolver.Config
}

func (c *Config) flags() []string {
	flags := []string{"--stop-timeout=30s"}
	for name, value := range map[string]any{
		"socket": c.Socket, "group": c.Group, "metrics": c.MetricsAddr, "allow-other-namespaces": c.AllowOtherNamespaces,
		"max-connections": c.Limits.Connections, "max-listeners": c.Limits.Listeners, "max-clients": c.Limits.Clients,
		"max-calls": c.Limits.Calls, "max-hosted-memory": c.Limits.HostedMemory,
		"no-cache": c.Resolver.NoCache, "always-probe": c.Resolver.AlwaysProbe,
	} {
		if text := fmt.Sprint(value); text != "" && text != "0" {
			flags = append(flags, "--"+name+"="+text)
		}
	}
	return flags
}

type Server struct {
	socket  string
	metrics netip.AddrPort
	process *os.Process

	done chan struct{} // closed when the process has ended, and the fields below are set
	log  string
	err  error
}

func Start(cfg Config) (*Server, error) {
	s := &Server{socket: cfg.Socket, done: make(chan struct{})}
	cmd := exec.Command(os.Getenv("WARPCM_OTHER_DAEMON"), cfg.flags()...)
	stderr, err := cmd.StderrPipe()
	if err != nil {
		return nil, err
	}
	if err := startBound(cmd, s.done); err != nil {
		return nil, err
	}
	s.process = cmd.Process
	log := bufio.NewReader(stderr)
	first, _ := log.ReadString('\n')
	go func() {
		defer close(s.done)
		rest, _ := io.ReadAll(log)
		s.log = first + string(rest)
		// Close's second signal may meet a daemon that has stopped, and no longer catches it.
		if err := cmd.Wait(); err != nil && (cmd.ProcessState.Exited() || !strings.Contains(s.log, "msg=stopped")) {
			s.err = fmt.Errorf("warpcmd: %w\n%s", err, s.log)
		}
	}()
	if !strings.Contains(first, "msg=listening") {
		return nil, errors.Join(errors.New(first), s.Close())
	}
	if m := regexp.MustCompile(`metrics=(\S+)`).FindStringSubmatch(first); m != nil {
		s.metrics = netip.MustParseAddrPort(m[1])
	}
	return s, nil
}

// startBound starts cmd in the calling thread's network namespace, to die with this
// process. Linux ties that to the thread that starts it, which so must last until done.
func startBound(cmd *exec.Cmd, done <-chan struct{}) error {
	netns, err := os.Open("/proc/thread-self/ns/net")
	if err != nil {
		return err
	}
	defer netns.Close()
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	started := make(chan error)
	go func() {
		runtime.LockOSThread()                             // for good
		_ = unix.Setns(int(netns.Fd()), unix.CLONE_NEWNET) // a process that may not has only one
		err := cmd.Start()
		if started <- err; err == nil {
			<-done
		}
	}()
	return <-started
}

func (s *Server) Socket() string              { return s.socket }
func (s *Server) MetricsAddr() netip.AddrPort { return s.metrics }

// Close sends two signals, of which the second ends the graceful stop.
func (s *Server) Close() error {
	_, _ = s.process.Signal(syscall.SIGTERM), s.process.Signal(syscall.SIGINT)
	<-s.done
	return s.err
}

func (s *Server) Shutdown(ctx context.Context) error {
	_ = s.process.Signal(syscall.SIGTERM)
	select {
	case <-s.done:
	case <-ctx.Done():
		return errors.Join(ctx.Err(), s.Close())
	}
	if strings.Contains(s.log, "the stop was not orderly") {
		return errors.New(s.log)
	}
	return s.err
}
