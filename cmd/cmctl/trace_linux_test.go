package main

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestTraceFromTheEnvironmentToTheTimeline(t *testing.T) {
	t.Parallel()
	a, b := twoHosts(t)
	dir := filepath.Join(labtest.TempDir(t), "traces")
	b.serve("listen :7174 --echo")
	a.env = []string{"WARPCM_TRACE=" + dir}
	a.run("connect 192.0.2.2:7174 --send hello --recv 1").objects(exitOK)
	a.run("connect 192.0.2.2:9").fails("refused", "")

	events := map[any]int{}
	for _, o := range a.run("trace --summary", dir).objects(exitOK) {
		events[o["event"]]++
	}
	if events["start"] != 2 || events["closed"] != 1 || events["failed"] != 1 || events["post"] != 0 {
		t.Errorf("the events are %v", events)
	}
	a.run("trace", labtest.TempDir(t)).fails("invalid", "no connection has been traced")
	a.run("trace /dev/zero").fails("invalid", "not a trace")

	// A file that is missing does not keep the others from being drawn.
	a.form = "--json=false"
	j := a.run("trace", dir+"/missing", dir)
	for _, want := range []string{`(?s)--> sent +Send, 5 bytes.*<-- arrived +Send, 5 bytes.*the socket is closed`, `failed +nothing listens on 192.0.2.2:9`} {
		if !regexp.MustCompile(want).MatchString(j.Stdout()) {
			t.Errorf("want %s in\n%s", want, j.Stdout())
		}
	}
	if j.Exit() != exitFailed || !strings.Contains(j.Stderr(), "no such file") {
		t.Errorf("status %d and %q", j.Exit(), j.Stderr())
	}
}

func TestRunTrace(t *testing.T) {
	h, _ := runHost(t)
	dir := labtest.TempDir(t)
	got := h.shell(`cd ` + dir + `; "$0" --embedded run --trace a/b -- sh -c 'echo $WARPCM_TRACE; stat -c %a a/b; ls -A a/b' 2>/dev/null`)
	if want := dir + "/a/b\n700\n"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
	labtest.Check(t, os.WriteFile(dir+"/file", nil, 0o600))
	h.run("run --trace", dir+"/file", "true").fails("invalid", "cannot write traces in")
	h.run("run --trace= true").objects(exitUsage)
	h.env = append(h.env, "WARPCM_TRACE_SIZE=lots")
	h.run("run --trace", dir, "true").objects(exitUsage)
}
