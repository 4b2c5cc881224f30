package main

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func scrape(addr string) (string, error) {
	resp, err := (&http.Client{Transport: &http.Transport{DisableKeepAlives: true}}).Get("http://" + addr + "/metrics")
	if err != nil {
		return "", err
	}
	defer resp.Body.Close()
	text, err := io.ReadAll(resp.Body)
	return string(text), err
}

func TestALogThatNobodyReads(t *testing.T) {
	t.Parallel()
	labtest.Self(t)
	r, w, err := os.Pipe()
	labtest.Check(t, err)
	defer r.Close()
	must(unix.FcntlInt(w.Fd(), unix.F_SETPIPE_SZ, 4096))(t)
	socket := filepath.Join(labtest.TempDir(t), "d.sock")
	daemon := command(nil, "--socket", socket, "--metrics", "127.0.0.1:0", "--log-level", "debug")
	daemon.Stderr = w
	labtest.Check(t, daemon.Start())
	w.Close()
	defer time.AfterFunc(labtest.Patience, func() { _ = daemon.Process.Kill() }).Reset(0)
	log := bufio.NewReader(r)
	await := func(pattern string) string {
		for {
			if m := regexp.MustCompile(pattern).FindStringSubmatch(must(log.ReadString('\n'))(t)); m != nil {
				return m[1]
			}
		}
	}
	metrics := await(`msg=listening.* metrics=(\S+)`)

	ctx := patient(t)
	m := must(client.Open(ctx, client.Config{Socket: socket}))(t)
	defer m.Close()
	logLines := func(n int) {
		var listening sync.WaitGroup
		for range n / 2 {
			listening.Go(func() {
				if l, err := m.Listen(ctx, "127.0.0.1:0", cm.ListenConfig{}); err != nil {
					t.Error(err)
				} else {
					l.Close()
				}
			})
		}
		if listening.Wait(); t.Failed() {
			t.FailNow()
		}
	}
	dropped := func() string {
		return regexp.MustCompile(`\nwarpcm_log_dropped_lines_total (\d+)`).FindStringSubmatch(must(scrape(metrics))(t))[1]
	}
	for dropped() == "0" {
		logLines(500)
	}
	if told, _ := strconv.Atoi(await(`level=WARN .* dropped=(\d+)`)); told == 0 || strconv.Itoa(told) != dropped() {
		t.Errorf("the log says that %d lines were dropped, and the metric %s", told, dropped())
	}

	logLines(200) // more than the reader's buffer and the pipe take
	labtest.Check(t, daemon.Process.Signal(syscall.SIGTERM))
	labtest.Check(t, daemon.Wait())
}

// A fullDisk refuses writes until it has refused so many.
type fullDisk struct {
	bytes.Buffer
	refusals int
}

func (d *fullDisk) Write(b []byte) (int, error) {
	if d.refusals--; d.refusals >= 0 {
		return 0, syscall.ENOSPC
	}
	return d.Buffer.Write(b)
}

func TestLinesThatCannotBeWrittenAreCounted(t *testing.T) {
	disk, o := &fullDisk{refusals: 5}, options{logFormat: "json", logLevel: "error"}
	q := newLogQueue(disk, o.logger)
	const logged = 20
	for range logged {
		o.logger(q).Error("a line")
	}
	q.close()
	<-q.done
	written, told := uint64(0), uint64(0)
	for line := range strings.Lines(disk.String()) {
		var record struct{ Dropped uint64 }
		labtest.Check(t, json.Unmarshal([]byte(line), &record))
		if told += record.Dropped; record.Dropped == 0 {
			written++
		}
	}
	if told == 0 || told != q.dropped.Load() || written+told != logged {
		t.Errorf("of %d lines %d were written, and %d counted as dropped:\n%s", logged, written, q.dropped.Load(), disk)
	}
}

func TestSIGHUPChangesNothing(t *testing.T) {
	t.Parallel()
	p, socket := startDaemon(t)
	labtest.Check(t, p.Signal(syscall.SIGHUP))
	p.Await("ignoring SIGHUP")
	must(client.Open(patient(t), client.Config{Socket: socket}))(t).Close()
	labtest.Check(t, p.Signal(syscall.SIGTERM))
	p.Succeed()
}

func TestAMetricsAddressThatComesLate(t *testing.T) {
	t.Parallel()
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		start := func(metrics string) (*labtest.Process, string) {
			socket := filepath.Join(labtest.TempDir(t), "d.sock")
			return self.Start(command(nil, "--socket", socket, "--metrics", metrics)), socket
		}
		late, socket := start("192.0.2.1:9174")
		never, _ := start("[fe80::1%eth7]:9174")
		for _, p := range []*labtest.Process{late, never} {
			p.Await("(?s)cannot serve metrics yet.*msg=listening")
		}
		must(client.Open(patient(t), client.Config{Socket: socket}))(t).Close()

		labtest.Pair(self, labtest.NewHost(t, "peer"), 1500)
		late.Await(`msg="serving metrics" metrics=192.0.2.1:9174`)
		if text := must(scrape("192.0.2.1:9174"))(t); !strings.Contains(text, "\nwarpcm_log_dropped_lines_total 0\n") {
			t.Errorf("the metrics are\n%s", text)
		}
		if taken, _ := start("192.0.2.1:9174"); taken.Exit() != 1 {
			t.Error("a daemon started although another has its metrics address")
		}
		labtest.Check(t, errors.Join(late.Signal(syscall.SIGTERM), never.Signal(syscall.SIGTERM)))
		late.Succeed()
		never.Succeed()
	})
}

func TestSystemdNeverGivesUp(t *testing.T) {
	unit := string(must(os.ReadFile("../../deploy/warpcmd.service"))(t))
	head, service, _ := strings.Cut(unit, "[Service]")
	for setting, section := range map[string]string{"StartLimitIntervalSec=0": head, "Restart=always": service} {
		if !strings.Contains(section, fmt.Sprintf("\n%s\n", setting)) {
			t.Errorf("the unit lacks %s in its section", setting)
		}
	}
}
