package trace

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/netip"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
	"time"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// warnings collects the log until the test ends.
func warnings(t *testing.T) *bytes.Buffer {
	var log bytes.Buffer
	old := slog.Default()
	slog.SetDefault(slog.New(slog.NewTextHandler(&log, nil)))
	t.Cleanup(func() { slog.SetDefault(old) })
	return &log
}

func testSink(t *testing.T, size, total int64) *sink {
	return newSink(Settings{Dir: filepath.Join(t.TempDir(), "new", "traces"), Size: size, Total: total})
}

func connected(s *sink) *Conn {
	c := s.newConn()
	c.Begin(false, netip.MustParseAddrPort("192.0.2.2:7174"), Terms{})
	return c
}

func post(c *Conn, n int) {
	for i := range n {
		c.Add(Line{Event: Post, Request: uint64(i + 1), Op: "send"})
	}
}

func finish(c *Conn) {
	c.Add(Line{Event: End, By: "local"})
	c.Add(Line{Event: Closed})
	c.sink.sync(time.Hour)
}

// A summary is a file's events with the posts left out, and how many of those it has or admits to lack.
type summary struct {
	events         string
	posts, dropped int
	size           int64
}

func summarize(t *testing.T, path string) (s summary) {
	t.Helper()
	text, err := os.ReadFile(path)
	check(t, err)
	for line := range bytes.Lines(text) {
		var l Line
		check(t, json.Unmarshal(line, &l))
		if s.dropped += int(l.Count); l.Event == Post {
			s.posts++
		} else {
			s.events = strings.TrimSpace(fmt.Sprint(s.events, " ", l.Event, " ", l.Limit))
		}
	}
	s.size = int64(len(text))
	return s
}

func TestALongConnectionKeepsItsBeginningAndItsEnd(t *testing.T) {
	const limit, posts = 16 << 10, 1000
	c := connected(testSink(t, limit, defaultTotal))
	post(c, posts/2)
	c.sink.sync(time.Hour)
	post(c, posts/2)
	finish(c)
	got := summarize(t, c.file.path)
	if got.events != "start established truncated WARPCM_TRACE_SIZE dropped end closed" || got.posts+got.dropped != posts || got.size > limit || got.size < limit/2 {
		t.Errorf("got %+v", got)
	}
}

func TestTheTotalCountsEarlierRuns(t *testing.T) {
	const total = 64 << 10
	log, first := warnings(t), testSink(t, defaultSize, total)
	for _, s := range []*sink{first, newSink(first.settings)} { // the second finds its names taken too
		for range 5 {
			c := connected(s)
			post(c, 200)
			finish(c)
		}
	}
	paths, _ := filepath.Glob(filepath.Join(first.settings.Dir, "*"))
	var size int64
	var cut int
	for _, path := range paths {
		got := summarize(t, path)
		if size += got.size; !strings.HasSuffix(got.events, "end closed") || got.posts+got.dropped != 200 {
			t.Errorf("%s has %+v", path, got)
		}
		cut += strings.Count(got.events, TotalEnv)
	}
	if size > total || size < total/2 || cut == 0 || strings.Count(log.String(), TotalEnv) != 2 {
		t.Errorf("%d files have %d bytes, %d are cut, and the log is %q", len(paths), size, cut, log)
	}
}

func TestADiskThatHangsHoldsUpNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s, thaw := testSink(t, leastSize, defaultTotal), make(chan struct{})
		s.directory.append = func(d *directory, f *file) error { <-thaw; return appendToFile(d, f) }
		start := time.Now()
		busy, quiet := connected(s), connected(s)
		synctest.Wait()
		const posts = maxBacklog + 1000
		post(busy, posts)
		post(quiet, 3)
		busy.Add(Line{Event: End})
		if waited := time.Since(start); waited != 0 || s.backlog > maxBacklog+1 {
			t.Errorf("the connections waited %v, and %d lines are held", waited, s.backlog)
		}
		for range 10 {
			busy.Sync()
		}
		if waited := time.Since(start); waited != syncTimeout {
			t.Errorf("ten closes waited %v", waited)
		}

		close(thaw)
		time.Sleep(time.Second)
		if got := summarize(t, busy.file.path); got.posts+got.dropped != posts || !strings.HasSuffix(got.events, "dropped end") {
			t.Errorf("the busy connection has %+v", got)
		}
		if got := summarize(t, quiet.file.path); got.events != "start established dropped" || got.dropped != 3 {
			t.Errorf("the quiet connection has %+v", got)
		}
	})
}

func TestAFullDiskEndsTheTraceAndIsLoggedOnce(t *testing.T) {
	log, s, writes := warnings(t), testSink(t, defaultSize, defaultTotal), 0
	s.directory.append = func(*directory, *file) error { writes++; return syscall.ENOSPC }
	for range 3 {
		c := connected(s)
		s.sync(time.Hour)
		post(c, 100)
		finish(c)
	}
	if writes != 3 || strings.Count(log.String(), syscall.ENOSPC.Error()) != 1 {
		t.Errorf("after %d writes the log is %q", writes, log)
	}
}

func TestFilesArePrivateAndNoOtherIsWritten(t *testing.T) {
	if runtime.GOOS == "windows" {
		return // its files have no modes
	}
	log, s := warnings(t), testSink(t, defaultSize, defaultTotal)
	c := connected(s)
	s.sync(time.Hour)
	for _, path := range []string{s.settings.Dir, c.file.path} {
		info, err := os.Stat(path)
		if check(t, err); info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
	}

	// Links take the place of this trace, and the name of the next.
	other := filepath.Join(t.TempDir(), "other")
	check(t, errors.Join(os.WriteFile(other, nil, 0o600), os.Remove(c.file.path), os.Symlink(other, c.file.path),
		os.Symlink(other, strings.TrimSuffix(c.file.path, "1"+Extension)+"2"+Extension)))
	next := connected(s)
	finish(c)
	finish(next)
	if summarize(t, other).size != 0 || summarize(t, next.file.path).events != "start established end closed" || log.Len() == 0 {
		t.Errorf("a link was followed, or the next trace is missing; the log is %q", log)
	}
}

func TestWorkThatIsPostedBeforeTheConnection(t *testing.T) {
	s := testSink(t, defaultSize, defaultTotal)
	c := s.newConn()
	post(c, maxEarly+7)
	if _, err := os.Stat(s.settings.Dir); s.backlog != 0 || err == nil {
		t.Error("a queue pair that is not connected has a trace")
	}
	c.Begin(true, netip.AddrPort{}, Terms{})
	finish(c)
	if got := summarize(t, c.file.path); got.events != "start dropped established end closed" || got.posts != maxEarly || got.dropped != 7 {
		t.Errorf("got %+v", got)
	}
}

func TestErrorsHideKeysAndPayload(t *testing.T) {
	for message, want := range map[string]string{
		"a Write of 8 bytes to STag 0x8b24cee4 at offset 140737": "a Write of 8 bytes to STag (hidden) at offset (hidden)",
		"8 bytes at 0x7f00aa lie outside the lkey 0x1":           "8 bytes at (hidden) lie outside the lkey (hidden)",
		`it begins with "AUTH \"x\" y", which is not MPA`:        "it begins with (hidden), which is not MPA",
		"Terminate 1/1/0x00 from 192.0.2.2:7174":                 "Terminate 1/1/0x00 from 192.0.2.2:7174",
	} {
		if got := new(Conn).Describe(errors.New(message)).Message; got != want {
			t.Errorf("got %q, want %q", got, want)
		}
		if got := (&Conn{Keys: true, Payload: true}).Describe(errors.New(message)).Message; got != message {
			t.Errorf("with keys and payload, got %q", got)
		}
	}
}

func TestSettings(t *testing.T) {
	for _, name := range []string{SizeEnv, TotalEnv, KeysEnv, PayloadEnv} {
		t.Setenv(name, "")
	}
	for _, dir := range []string{"", " ", "0", "off", "1", "yes"} {
		if s, err := ReadSettings(dir); s.Dir != "" || (err != nil) != slices.Contains([]string{"1", "yes"}, dir) {
			t.Errorf("%q gives %+v, %v", dir, s, err)
		}
	}
	t.Setenv(SizeEnv, "1.5 MB")
	t.Setenv(KeysEnv, "Yes")
	t.Setenv(TotalEnv, "100")
	t.Setenv(PayloadEnv, "perhaps")
	s, err := ReadSettings("t")
	if dir, _ := filepath.Abs("t"); s != (Settings{Dir: dir, Size: 3 << 19, Total: defaultTotal, Keys: true}) {
		t.Errorf("got %+v", s)
	}
	if text := fmt.Sprint(err); !strings.Contains(text, TotalEnv) || !strings.Contains(text, PayloadEnv) {
		t.Errorf("got %v", err)
	}
	if t.Setenv(DirEnv, ""); New() != nil {
		t.Error("there is a trace without the variable")
	}
}
