package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"os"
	"os/exec"
	"os/signal"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/cobra"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/doctor"
	"github.com/warpcm/warpcm/cmd/cmctl/internal/preload"
	"github.com/warpcm/warpcm/cmd/internal/cli"
	"github.com/warpcm/warpcm/internal/fault"
	"github.com/warpcm/warpcm/internal/input"
	"github.com/warpcm/warpcm/internal/trace"
	"github.com/warpcm/warpcm/routing"
)

// The variables that the C libraries read. To them, an empty one is not set.
const (
	socketEnv   = "WARPCM_SOCKET"
	embeddedEnv = "WARPCM_EMBEDDED"
	deviceEnv   = "WARPCM_DEV"
	iwarpEnv    = "WARPCM_IWARP"
	portsEnv    = "WARPCM_TCP_PORTS"
	confirmEnv  = "WARPCM_CONFIRM_SENDS"
	failEnv     = "WARPCM_FAIL"
)

type runOptions struct {
	printEnv     bool
	iwarp        bool
	confirmSends bool
	device       string
	ports        string // LOW-HIGH
	faults       []string
	trace        string
}

func (a *app) runCommand() *cobra.Command {
	var o runOptions
	cmd := &cobra.Command{
		Use:   "run [flags] -- PROGRAM [ARG...]",
		Short: "Run an unmodified libibverbs or librdmacm program",
		Long: `Run becomes PROGRAM, with warpcm's libibverbs and librdmacm in place of the
system's, for it and its children. They see one RDMA device, warp0.

The libraries are in ../lib/warpcm from cmctl's own file, or in $WARPCM_LIB.
With WARPCM_LOG=1 they print the reason for each call that fails.

--fail makes things go wrong on purpose. A SPEC is WHAT[:KEY=VALUE,...]:

  WHAT                                          how
  alloc_pd reg_mr create_cq create_srq          errno=ENOMEM delay=10ms
  create_qp modify_qp create_id bind_addr
  listen resolve_addr resolve_route
  post_send post_recv                           errno=ENOMEM
  send                                          status=retry_exc_err delay=10ms
  recv                                          status=loc_prot_err
  connect accept                                event=unreachable delay=1s
  cut                                           after=1s requests=100 bytes=1M
  port_down                                     after=1s for=500ms

When: nth=N, every=N, from=N, times=N, prob=0.01 with seed=N, after=1s, for=1s.
With none of these, every time. Each fault is logged on standard error.`,
		Example: `  cmctl run -- ibv_devinfo
  cmctl run -- rping -s -a 192.0.2.2            # on one host
  cmctl run -- rping -c -a 192.0.2.2 -C 3 -v    # on another
  cmctl run --fail reg_mr:nth=2 -- rping -c -a 192.0.2.2
  cmctl run --trace traces -- rping -c -a 192.0.2.2 -C 3
  eval "$(cmctl run --print-env)"               # for all that this shell starts`,
		Args: func(cmd *cobra.Command, args []string) error {
			if o.printEnv && len(args) > 0 {
				return usagef("--print-env runs nothing, so %q is one word too many", args[0])
			}
			if o.printEnv {
				return nil
			}
			return arguments(1, math.MaxInt, "a program, or --print-env")(cmd, args)
		},
		ValidArgsFunction: cobra.FixedCompletions(nil, cobra.ShellCompDirectiveDefault),
		RunE: func(cmd *cobra.Command, args []string) error {
			if runtime.GOOS != "linux" {
				return doctor.WithAdvice(cmerr.New(cmerr.Invalid, "", "running C programs needs Linux, and this is %s", runtime.GOOS),
					"Go programs and cmctl's own connections work here.")
			}
			env, err := a.runEnvironment(cmd, o)
			if err != nil {
				return err
			}
			if o.printEnv {
				return a.printEnvironment(cmd, env)
			}
			return execProgram(cmd.Context(), args, env)
		},
	}
	flags := cmd.Flags()
	flags.SetInterspersed(false) // what follows the program's name is the program's
	flags.BoolVar(&o.printEnv, "print-env", false, "print the variables as shell commands, and run nothing")
	flags.BoolVar(&o.iwarp, "iwarp", false, "show the device as iWARP, for real iWARP peers")
	flags.BoolVar(&o.confirmSends, "confirm-sends", false, "complete a signalled Send only when the peer has received it, as a card does")
	flags.Var(cli.Parsed(&o.ports, "LOW-HIGH", parsePortRange), "tcp-ports", "the TCP ports that QP numbers stand for (default any)")
	flags.StringArrayVar(&o.faults, "fail", nil, "inject the fault `SPEC`; may be repeated")
	flags.StringVar(&o.trace, "trace", "", "write each connection's events to a file in `DIR`, for cmctl trace")
	cobra.CheckErr(cmd.MarkFlagDirname("trace"))
	var points []string
	for _, point := range fault.Points() {
		points = append(points, string(point))
	}
	offer(cmd, "fail", points...)
	addDeviceFlag(cmd, &o.device)
	return cmd
}

// runEnvironment returns the variables to change, where an empty value removes
// one. A setting that has no flag is inherited, as from an outer cmctl run.
func (a *app) runEnvironment(cmd *cobra.Command, o runOptions) (map[string]string, error) {
	faults, err := chooseFaults(o.faults)
	if err != nil {
		return nil, err
	}
	traces, err := traceDirectory(o.trace, cmd.Flags().Changed("trace"))
	if err != nil {
		return nil, err
	}
	dir, err := preload.Find()
	if err != nil {
		return nil, err
	}
	env, err := preload.Variables(dir, os.Getenv)
	if err != nil {
		return nil, err
	}
	set := func(name, value string) {
		if value != "" || os.Getenv(name) != "" {
			env[name] = value
		}
	}

	if a.socket == "" && !a.embedded {
		if a.embedded, err = variable(embeddedEnv, input.Bool); err == nil && !a.embedded {
			a.socket, err = variable(socketEnv, input.Socket)
		}
		if err != nil {
			return nil, err
		}
	}
	switch {
	case a.embedded:
		set(embeddedEnv, "1")
		set(socketEnv, "")
	case a.socket != "":
		if a.socket, err = absolute(a.socket); err != nil {
			return nil, err
		}
		set(embeddedEnv, "")
		set(socketEnv, a.socket)
	}

	setSwitch := func(name, flag string, on bool) (err error) {
		if !cmd.Flags().Changed(flag) {
			on, err = variable(name, input.Bool)
		}
		if set(name, ""); on {
			set(name, "1")
		}
		return err
	}
	if err := cmp.Or(setSwitch(iwarpEnv, "iwarp", o.iwarp), setSwitch(confirmEnv, "confirm-sends", o.confirmSends)); err != nil {
		return nil, err
	}
	if o.ports == "" {
		if o.ports, err = variable(portsEnv, parsePortRange); err != nil {
			return nil, err
		}
	}
	set(portsEnv, o.ports)
	set(failEnv, faults)
	set(trace.DirEnv, traces)
	if o.device == "" {
		o.device = input.Trim(os.Getenv(deviceEnv))
	}
	set(deviceEnv, o.device)
	return env, a.checkSettings(cmd.Context(), o.device)
}

// chooseFaults checks the SPECs of the flags, or else those that are inherited,
// and returns them as the libraries read them.
func chooseFaults(specs []string) (string, error) {
	source, text := "--fail", strings.Join(specs, ";")
	if len(specs) == 0 {
		source, text = failEnv, os.Getenv(failEnv)
	}
	// A script whose variable is not set must not pass for want of its fault.
	if slices.ContainsFunc(specs, func(s string) bool { return strings.TrimSpace(s) == "" }) {
		return "", usagef("--fail: the SPEC is empty; give none or, for example, reg_mr:nth=3")
	}
	rules, err := fault.Parse(text)
	if err != nil {
		return "", usagef("%s: %v", source, err)
	}
	return fault.Format(rules), nil
}

// parsePortRange checks LOW-HIGH or a single port, and returns it as the
// libraries read it.
func parsePortRange(s string) (string, error) {
	low, high, err := input.PortRange(s)
	return fmt.Sprintf("%d-%d", low, high), err
}

// absolute returns a path that still holds once the program has changed its
// directory. It keeps "..", whose meaning depends on symbolic links.
func absolute(path string) (string, error) {
	if filepath.IsAbs(path) {
		return path, nil
	}
	dir, err := os.Getwd()
	if err != nil {
		return "", cmerr.Wrap(err, "", "cannot tell where %s is", path)
	}
	return dir + string(filepath.Separator) + path, nil
}

// checkSettings tries the daemon and the port, whose faults the program could
// report only as an errno.
func (a *app) checkSettings(ctx context.Context, device string) error {
	m, err := a.open(ctx)
	if err != nil {
		return err
	}
	defer m.Close()
	if device == "" {
		return nil
	}
	ports, err := within(ctx, a, m.Ports)
	if err != nil {
		return err
	}
	if !slices.ContainsFunc(ports, func(p routing.Port) bool { return p.Name == device }) {
		return cmerr.New(cmerr.Invalid, "", "this host has no port named %.64q", device)
	}
	return nil
}

func (a *app) printEnvironment(cmd *cobra.Command, env map[string]string) error {
	if a.out.JSON() {
		a.out.Object(env)
		return nil
	}
	for _, name := range slices.Sorted(maps.Keys(env)) {
		// The printer's escapes would change a value.
		if _, err := fmt.Fprintf(cmd.OutOrStdout(), "export %s=%s\n", name, preload.Quote(env[name])); err != nil {
			return cmerr.Wrap(err, "", "cannot write the output")
		}
	}
	return nil
}

// execProgram replaces this process as execvp(3) does, and returns only if that
// fails.
func execProgram(ctx context.Context, args []string, env map[string]string) error {
	path, err := exec.LookPath(args[0])
	if err != nil && !errors.Is(err, exec.ErrDot) { // the user put "." in $PATH, and a shell would obey
		return cannotRun(args[0], err)
	}
	for name, value := range env {
		if value == "" {
			err = os.Unsetenv(name)
		} else {
			err = os.Setenv(name, value)
		}
		if err != nil {
			return cannotRun(args[0], err)
		}
	}

	// A signal that has a handler gets its default action at exec. Reset makes
	// SIGINT ignored again if it was at the start, as in a shell's background job.
	signal.Reset()
	if err := ctx.Err(); err != nil {
		return cannotRun(args[0], err)
	}
	err = syscall.Exec(path, args, os.Environ()) // this also undoes Go's raising of RLIMIT_NOFILE
	if errors.Is(err, syscall.ENOEXEC) {         // a script without "#!"
		err = syscall.Exec("/bin/sh", slices.Concat([]string{"sh", "--", path}, args[1:]), os.Environ())
	}
	return cannotRun(args[0], err)
}

func cannotRun(program string, err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err) // the rest only repeats the name
	}
	return fileError(err, "cannot run", program, "Check that the program is installed, and that this user may run it.")
}
