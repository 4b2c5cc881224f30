// Package demo runs warpcm's whole job on one machine.
//
// Every part is a process, made by running this program again with a role:
//
//	cmctl demo                      prints
//	└─ stage     in host a          builds the network, and is the active side
//	   ├─ daemon in host a
//	   ├─ daemon in host b
//	   └─ peer   in host b          is the passive side
//
// On loopback the first process is its own stage. Only Linux has the daemons.
package demo

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm/server"
)

// RoleCommand is the subcommand of "demo" that must call [Play].
const RoleCommand = "role"

const hasDaemons = runtime.GOOS == "linux"

// Config says how to run the demo and where its story goes.
type Config struct {
	Loopback bool          // make no namespaces
	Timeout  time.Duration // for each step
	Scene    func(Scene)   // called once, first
	Step     func(Step)

	dir string // holds the daemons' sockets
}

// A Scene describes the network that the demo runs on.
type Scene struct {
	Network string // "namespaces" or "loopback"
	Detail  string
}

// A Step is something that has worked.
type Step struct {
	Phase   cmerr.Phase
	Name    string
	Elapsed time.Duration
	Detail  string
}

// A network is two hosts, a and b, that can start processes. This process is
// in a.
type network struct {
	scene          Scene
	startA, startB starter
	addrB          string
}

// Run runs the demo, and removes all that it made.
func Run(ctx context.Context, cfg Config) (err error) {
	defer func() {
		if err != nil && ctx.Err() != nil {
			err = cmerr.New(cmerr.Canceled, "", "the demo was interrupted")
		}
	}()
	if cfg.dir, err = socketDir(); err != nil {
		return cmerr.Wrap(err, cmerr.PhaseDaemon, "making a directory for the daemons' sockets")
	}
	defer func() { err = cmp.Or(err, os.RemoveAll(cfg.dir)) }()

	why := "as asked"
	if !cfg.Loopback {
		began, err := cfg.relayStage(ctx)
		if began || ctx.Err() != nil {
			return err
		}
		why = fmt.Sprintf("since it cannot have a network of its own here (%v)", err)
	}
	return cfg.perform(ctx, network{
		Scene{"loopback", "The demo runs on loopback, " + why + ". Its two hosts, a and b, are both 127.0.0.1, so no hardware address needs a probe."},
		startHere, startHere, "127.0.0.1",
	})
}

func socketDir() (string, error) {
	const longestParent = 60 // a socket's whole path must fit in 104 bytes
	parent := os.TempDir()
	if hasDaemons && len(parent) > longestParent {
		parent = "/tmp"
	}
	return os.MkdirTemp(parent, "warpcm-demo-")
}

func (cfg *Config) socket(host string) string { return filepath.Join(cfg.dir, host+".sock") }

// relayStage runs the stage in a network of its own and passes on what it
// says. It reports whether that network came to be.
func (cfg *Config) relayStage(ctx context.Context) (began bool, err error) {
	stage, err := cfg.spawn(ctx, isolate, "stage", "")
	if err != nil {
		return false, err
	}
	defer stage.stop()
	for {
		switch n, err := stage.next(); {
		case err != nil:
			return began, err
		case n.Scene != nil:
			began = true
			cfg.Scene(*n.Scene)
		case n.Step != nil:
			cfg.Step(*n.Step)
		default:
			return began, nil
		}
	}
}

// Play is the body of each process that the demo starts. args are the four
// words after [RoleCommand]: the role, the directory, the timeout, and a host's
// name or address. It stops when stdin ends, and so never outlives its parent.
func Play(ctx context.Context, args []string, stdin io.Reader, stdout io.Writer) (err error) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	go func() {
		_, _ = io.Copy(io.Discard, stdin)
		cancel()
	}()
	tell := teller(stdout)
	cfg := Config{dir: args[1], Scene: func(s Scene) { tell(news{Scene: &s}) }, Step: func(s Step) { tell(news{Step: &s}) }}
	if cfg.Timeout, err = time.ParseDuration(args[2]); err != nil {
		return err
	}
	switch role := args[0]; role {
	case "stage":
		err = cfg.stage(ctx)
	case "daemon":
		err = cfg.daemon(ctx, args[3], tell)
	case "peer":
		err = cfg.peer(ctx, args[3], tell)
	default:
		return errors.New("the demo has no role " + role)
	}
	tell(ending(err))
	return nil
}

func (cfg *Config) daemon(ctx context.Context, host string, tell func(news)) error {
	s, err := server.Start(server.Config{Socket: cfg.socket(host)})
	if err != nil {
		return err
	}
	tell(news{})
	<-ctx.Done()
	err = s.Close()
	// If the first process was killed, nobody else is left to tidy up.
	for _, path := range []string{cfg.socket("a"), cfg.socket("b"), cfg.dir} {
		_ = os.Remove(path)
	}
	return err
}

func startHere(cmd *exec.Cmd) (wait func() error, err error) { return cmd.Wait, cmd.Start() }
