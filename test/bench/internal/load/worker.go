//go:build linux

package load

import (
	"bufio"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"runtime/pprof"
	"time"

	"github.com/warpcm/warpcm/cm/server"
)

// A Role is a process's part in a workload.
type Role string

// The roles.
const (
	AsServer Role = "server"
	AsClient Role = "client"
	AsDaemon Role = "daemon"
	AsPeers  Role = "peers" // Mixed, Timers: the traffic beside what is measured
)

// A Job is what one process is to do.
type Job struct {
	Spec
	Role     Role
	Addr     string        // where the server listens
	Socket   string        // the daemon's, on this host
	Duration time.Duration // of a sample
	Profile  string        // the file for a CPU profile, if any
}

// The commands that [Work] obeys. Each is one byte and is answered by a line
// of JSON, which is a [Sample] for Run and End.
const (
	Warm  = 'w' // run briefly; peers: start the traffic; any role in an Idle job: collect garbage
	Run   = 'r' // the client, or the server in a Timers job: take a sample
	Begin = 'b' // start to count CPU time and allocations
	End   = 'e' // stop counting; peers: stop the traffic
)

// warmShare is the length of a sample over that of its warm-up.
const warmShare = 5

// An end is the state of one process.
type end struct {
	Job
	*data
	ctx  context.Context // can be cancelled, as an application's would be
	fail context.CancelCauseFunc

	drive      driver
	trips      trips
	background background
	baseline   int64 // of memoryInUse
}

// Work does a job. When it is ready it prints its address as a JSON string, and
// then obeys commands until they end or the workload fails. The process must
// exit when Work returns.
func Work(job Job, commands io.Reader, replies io.Writer) error {
	if job.Profile != "" {
		f, err := os.Create(job.Profile)
		if err != nil {
			return err
		}
		defer f.Close()
		if err := pprof.StartCPUProfile(f); err != nil {
			return err
		}
		defer pprof.StopCPUProfile()
	}
	if job.Role == AsDaemon {
		job.Size = 0 // it has no messages of its own
	}
	e := newEnd(job)
	addr, err := e.open()
	if err != nil {
		return err
	}
	if err := json.NewEncoder(replies).Encode(addr); err != nil {
		return err
	}
	go func() { e.fail(e.obey(bufio.NewReader(commands), replies)) }()
	<-e.ctx.Done()
	if err := context.Cause(e.ctx); err != context.Canceled { //nolint:errorlint // only fail(nil) gives this very value
		return err
	}
	return nil
}

func newEnd(job Job) *end {
	e := &end{Job: job, data: newData(job.Spec)}
	e.ctx, e.fail = context.WithCancelCause(context.Background())
	return e
}

func (e *end) open() (addr string, err error) {
	if e.OneProcess && e.Role == AsClient {
		server := newEnd(Job{Spec: e.Spec, Role: AsServer, Addr: "127.0.0.1:0"})
		server.ctx, server.fail = e.ctx, e.fail
		if e.Addr, err = server.open(); err != nil {
			return "", err
		}
	}
	var serve func() error
	switch {
	case e.Role == AsDaemon:
		_, err = server.Start(server.Config{Socket: e.Socket})
	case e.Kind.shared():
		addr, serve, err = e.openShared()
	case e.Role == AsServer && e.Stack.isNet():
		addr, serve, err = e.listenNet()
	case e.Role == AsServer:
		addr, serve, err = e.listenVerbs()
	case e.Stack.isNet():
		e.drive, err = e.dialNet()
	case e.Stack == Hosted:
		e.drive, err = e.dialHosted()
	case e.Stack == Regions:
		e.drive, err = e.dialRegions()
	default:
		e.drive, err = e.dialVerbs()
	}
	if serve != nil {
		go func() { e.fail(serve()) }()
	}
	return addr, err
}

// obey allocates nothing between Begin and End.
func (e *end) obey(commands io.ByteReader, replies io.Writer) error {
	var (
		m       meter
		memory  int64
		nothing = []byte("{}\n")
	)
	for {
		command, err := commands.ReadByte()
		if err != nil {
			return nil // the benchmark is done with this process
		}
		var s Sample
		switch command {
		case Warm:
			if e.Kind == Idle {
				memory = memoryInUse() - e.baseline
			}
			if e.Role == AsPeers {
				e.background.start()
			}
			if e.drive != nil {
				_, err = e.drive(e.Duration / warmShare)
			}
		case Begin:
			m.start()
		case End:
			s, err = m.stop(), e.background.stop()
		case Run:
			m.start()
			var ops int64
			ops, err = e.drive(e.Duration)
			s = m.stop()
			s.Ops, s.P50, s.P99 = ops, e.trips.percentile(50), e.trips.percentile(99)
		default:
			err = fmt.Errorf("unknown command %q", command)
		}
		if err != nil {
			return err
		}
		if s == (Sample{}) {
			_, err = replies.Write(nothing)
		} else {
			err = report(replies, s, memory)
		}
		if err != nil {
			return err
		}
	}
}

func report(replies io.Writer, s Sample, memory int64) error {
	s.Memory = memory
	return json.NewEncoder(replies).Encode(s)
}
