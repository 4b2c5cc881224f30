//go:build linux

package main

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/test/bench/internal/load"
)

// jobEnv holds the job of a process that is to be a worker, as JSON.
const jobEnv = "WARPCM_BENCH_JOB"

func work(encoded string) error {
	var job load.Job
	if err := json.Unmarshal([]byte(encoded), &job); err != nil {
		return fmt.Errorf("$%s: %w", jobEnv, err)
	}
	return load.Work(job, os.Stdin, os.Stdout)
}

// A worker is this program, the other build or the Python script, run for one job.
type worker struct {
	name     string
	process  *netlab.Process
	commands *os.File
	replies  *os.File
	decoder  *json.Decoder
	limit    time.Duration // for each reply
}

func (l *lab) workerCommand(job load.Job) (*exec.Cmd, error) {
	switch {
	case job.Stack.IsPython() && job.Role != load.AsDaemon:
		python, err := findPython()
		if err != nil {
			return nil, err
		}
		return python(transferSource), nil
	case job.OtherBuild:
		return exec.Command(l.against), nil
	}
	self, err := os.Executable()
	return exec.Command(self), err
}

func (l *lab) startWorker(host *netlab.Host, name string, job load.Job) (*worker, error) {
	cmd, err := l.workerCommand(job)
	if err != nil {
		return nil, err
	}
	encoded, err := json.Marshal(job)
	if err != nil {
		return nil, err
	}
	stdin, commands, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer stdin.Close()
	replies, stdout, err := os.Pipe()
	if err != nil {
		return nil, errors.Join(err, commands.Close())
	}
	defer stdout.Close()

	cmd.Env = append(cmd.Environ(), jobEnv+"="+string(encoded))
	if job.Role == load.AsServer && job.Cores > 0 {
		cmd.Env = append(cmd.Env, fmt.Sprint("GOMAXPROCS=", job.Cores))
	}
	if job.Without != "" {
		cmd.Env = append(cmd.Env, "GODEBUG=cpu."+job.Without+"=off")
	}
	cmd.Stdin, cmd.Stdout = stdin, stdout
	process, err := host.Start(cmd)
	if err != nil {
		return nil, errors.Join(err, commands.Close(), replies.Close())
	}
	return &worker{name, process, commands, replies, json.NewDecoder(replies), patience + job.Duration}, nil
}

func (w *worker) read(reply any) error {
	err := w.replies.SetReadDeadline(time.Now().Add(w.limit))
	if err == nil {
		err = w.decoder.Decode(reply)
	}
	if err != nil {
		return fmt.Errorf("no answer from the %s: %w", w.name, err)
	}
	return nil
}

func (w *worker) ask(command byte) (s load.Sample, err error) {
	if _, err := w.commands.Write([]byte{command}); err != nil {
		return s, fmt.Errorf("the %s has gone: %w", w.name, err)
	}
	return s, w.read(&s)
}

// stop gives the worker time to write its profile.
func (w *worker) stop() {
	w.commands.Close()
	select {
	case <-w.process.Done():
	case <-time.After(10 * time.Second):
		w.process.Kill()
	}
	w.replies.Close()
}

// A team is the workers of one spec. The last takes the samples: that is the
// client, or the server where its timers are measured.
type team []*worker

func (l *lab) startTeam(spec load.Spec) (contender, error) {
	type part struct {
		host *netlab.Host
		role load.Role
	}
	parts := []part{{l.server, load.AsServer}, {l.client, load.AsClient}}
	switch spec.Stack {
	case load.Daemon, load.Python, load.PyBytes:
		parts = slices.Insert(parts, 0, part{l.server, load.AsDaemon}, part{l.client, load.AsDaemon})
	case load.Hosted, load.Regions:
		parts = slices.Insert(parts, 0, part{l.client, load.AsDaemon})
	}
	if spec.OneProcess {
		parts = parts[1:]
	}
	switch spec.Kind {
	case load.Mixed:
		parts = slices.Insert(parts, 1, part{l.client, load.AsPeers})
	case load.Timers:
		parts[1].role = load.AsPeers
	}

	var t team
	job := load.Job{Spec: spec, Addr: serverIP + ":0", Duration: l.sampleLength(spec)}
	id := l.unique()
	for _, p := range parts {
		name := p.host.Name
		if p.role == load.AsDaemon || p.role == load.AsPeers {
			name += "-" + string(p.role)
		}
		job.Role, job.Profile = p.role, l.profilePath(spec, name)
		job.Socket = filepath.Join(l.scratch, fmt.Sprintf("%d-%d-%s", l.mtu, id, p.host.Name))
		w, err := l.startWorker(p.host, name, job)
		if err != nil {
			return nil, t.explain(err)
		}
		t = append(t, w)
		var addr string
		if err := w.read(&addr); err != nil {
			return nil, t.explain(err)
		}
		if p.role == load.AsServer {
			job.Addr = addr
		}
	}
	if spec.Kind == load.Timers {
		slices.Reverse(t)
	}
	// New processes have threads to start, and a set of pools to fill for each core.
	warmUps := 3
	if stretch(spec) > 1 && !spec.Long {
		warmUps = 1
	}
	for range warmUps {
		if _, err := t.sample(); err != nil {
			return nil, err
		}
	}
	return t, nil
}

// sample adds up the CPU time and allocations of all the workers, and takes the
// memory of the one that has most.
func (t team) sample() (total load.Sample, err error) {
	lead, others := t[len(t)-1:], t[:len(t)-1]
	for _, step := range []struct {
		workers team
		command byte
	}{{t, load.Warm}, {others, load.Begin}, {lead, load.Run}, {others, load.End}} {
		for _, w := range step.workers {
			s, err := w.ask(step.command)
			if err != nil {
				return total, t.explain(err)
			}
			switch step.command {
			case load.Run:
				total = s
			case load.End:
				total.CPU += s.CPU
				total.Allocs += s.Allocs
				total.Memory = max(total.Memory, s.Memory)
			}
		}
	}
	return total, nil
}

func (t team) close() {
	for _, w := range slices.Backward(t) {
		w.stop()
	}
}

// explain ends the team and adds what its members said to err.
func (t team) explain(err error) error {
	t.close()
	for _, w := range t {
		if said := strings.TrimSpace(w.process.Stderr()); said != "" {
			err = fmt.Errorf("%w\n%s: %s", err, w.name, said)
		}
	}
	return err
}
