package demo

import (
	"context"
	"encoding/json"
	"errors"
	"io"
	"os"
	"os/exec"
	"time"

	"github.com/warpcm/warpcm/api/cmerr"
)

// A starter starts cmd in some host.
type starter func(cmd *exec.Cmd) (wait func() error, err error)

// news is one line of JSON from a role to its parent. With no field set, it
// says that the role is ready, or has finished well.
type news struct {
	Scene   *Scene
	Step    *Step
	Addr    string // where the peer listens
	Failure *cmerr.Error
}

func ending(err error) news {
	if err == nil {
		return news{}
	}
	failure := &cmerr.Error{Code: cmerr.CodeOf(err), Message: err.Error()}
	if e, ok := errors.AsType[*cmerr.Error](err); ok {
		failure.Phase = e.Phase
	}
	return news{Failure: failure}
}

func teller(w io.Writer) func(news) {
	enc := json.NewEncoder(w)
	return func(n news) { _ = enc.Encode(n) } // if the parent is gone, stdin has ended too
}

// A process is a running role.
type process struct {
	role   string
	output *json.Decoder
	stop   func() // ends it, and waits
}

// spawn starts a role, which is told to stop when ctx ends.
func (cfg *Config) spawn(ctx context.Context, start starter, role, host string) (p *process, err error) {
	defer func() {
		if err != nil {
			err = cmerr.Wrap(err, cmerr.PhaseDaemon, "starting the demo's %s", role)
		}
	}()
	self, err := os.Executable()
	if err != nil {
		return nil, err
	}
	r, w, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer w.Close()
	ctx, cancel := context.WithCancel(ctx)
	cmd := exec.CommandContext(ctx, self, "demo", RoleCommand, role, cfg.dir, cfg.Timeout.String(), host)
	cmd.Stdout, cmd.Stderr = w, os.Stderr
	cmd.WaitDelay = cfg.Timeout + time.Second // then it is killed
	stdin, err := cmd.StdinPipe()
	var wait func() error
	if err == nil {
		cmd.Cancel = stdin.Close
		wait, err = start(cmd)
	}
	if err != nil {
		cancel()
		return nil, errors.Join(err, r.Close())
	}
	return &process{role, json.NewDecoder(r), func() {
		cancel()
		_ = wait() // a role reports its failure as news
		_ = r.Close()
	}}, nil
}

// next waits for the process's next news, and returns a failure as an error.
func (p *process) next() (news, error) {
	var n news
	if err := p.output.Decode(&n); err != nil {
		return n, cmerr.Wrap(err, cmerr.PhaseDaemon, "the demo's %s ended without a word", p.role)
	} else if n.Failure != nil {
		return n, n.Failure
	}
	return n, nil
}
