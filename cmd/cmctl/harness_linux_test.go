package main

import (
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"

	"github.com/warpcm/warpcm/cm/server"
	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// beCmctl makes the test binary act as cmctl, as do the processes that the
// demo starts from it.
const beCmctl = "WARPCM_TEST_BE_CMCTL"

func TestMain(m *testing.M) {
	if os.Getenv(beCmctl) != "" {
		main()
	}
	labtest.Roles(map[string]func([]string) error{"daemon": func(args []string) error {
		config := server.Config{Socket: args[0]}
		if slices.Contains(args, "one connection") {
			config.Limits.Connections = 1
		}
		if _, err := server.Start(config); err != nil {
			return err
		}
		fmt.Println("ready")
		select {}
	}})
	labtest.Main(m)
}

// A host runs cmctl in one network namespace.
type host struct {
	*labtest.Host
	t      *testing.T
	global []string // the flags that choose a daemon
	form   string   // the flag that chooses text or JSON
	env    []string
	opts   []netlab.Option
}

// twoHosts returns 192.0.2.1 and 192.0.2.2, joined by eth0. Until a test says
// otherwise, cmctl is embedded, so that it cannot meet a daemon of the machine's.
func twoHosts(t *testing.T) (a, b *host) {
	a = &host{Host: labtest.NewHost(t, "a"), t: t, global: []string{"--embedded"}, form: "--json"}
	b = &host{Host: labtest.NewHost(t, "b"), t: t, global: []string{"--embedded"}, form: "--json"}
	labtest.Pair(a.Host, b.Host, 1500)
	return a, b
}

// startDaemon starts a daemon and has cmctl use it.
func (h *host) startDaemon(opts ...netlab.Option) (socket string) {
	socket = filepath.Join(labtest.TempDir(h.t), "warpcm.sock")
	h.Start(labtest.RoleCommand("daemon", socket), opts...).Await("ready")
	h.global = []string{"--socket", socket}
	return socket
}

// A job is a running cmctl.
type job struct {
	*labtest.Process
	t    *testing.T
	line string
}

func (h *host) command(args ...string) *exec.Cmd {
	self, err := os.Executable()
	labtest.Check(h.t, err)
	cmd := exec.Command(self, slices.Concat(h.global, []string{h.form}, args)...)
	cmd.Env = slices.Concat(os.Environ(), []string{beCmctl + "=1", "WARPCM_SOCKET=", "GODEBUG=netdns=go", "GORACE=atexit_sleep_ms=0"}, h.env)
	return cmd
}

// start starts cmctl with the words of line, and then those of more.
func (h *host) start(line string, more ...string) *job {
	h.t.Helper()
	args := slices.Concat(strings.Fields(line), more)
	return &job{h.Start(h.command(args...), h.opts...), h.t, strings.Join(args, " ")}
}

// serve starts a server and waits until it listens.
func (h *host) serve(line string, more ...string) *job {
	h.t.Helper()
	j := h.start(line, more...)
	j.Await("listening")
	return j
}

// run runs cmctl to its end.
func (h *host) run(line string, more ...string) *job {
	h.t.Helper()
	j := h.start(line, more...)
	j.Exit()
	return j
}

func (j *job) interrupt() *job {
	labtest.Check(j.t, j.Signal(os.Interrupt))
	j.Exit()
	return j
}

type object = map[string]any

// objects waits for the job's exit status and returns its JSON output.
func (j *job) objects(status int) []object {
	j.t.Helper()
	if got := j.Exit(); got != status {
		j.t.Fatalf("cmctl %s: exit status %d, want %d\n%s%s", j.line, got, status, j.Stdout(), j.Stderr())
	}
	var all []object
	for line := range strings.Lines(j.Stdout()) {
		var o object
		if err := json.Unmarshal([]byte(line), &o); err != nil {
			j.t.Fatalf("cmctl %s printed %q: %v", j.line, line, err)
		}
		all = append(all, o)
	}
	if len(all) == 0 {
		j.t.Fatalf("cmctl %s printed nothing", j.line)
	}
	return all
}

// last returns the last of [job.objects].
func (j *job) last(status int) object {
	j.t.Helper()
	all := j.objects(status)
	return all[len(all)-1]
}

// fails checks that the job's last word is an error with the code and the text.
func (j *job) fails(code, text string) {
	j.t.Helper()
	e, _ := j.last(exitFailed)["error"].(object)
	if e["code"] != code || !strings.Contains(fmt.Sprint(e), text) {
		j.t.Errorf("cmctl %s: got %v, want code %s and %q", j.line, e, code, text)
	}
}

// varying matches what differs from run to run, and says what stands for it.
var varying = []struct {
	pattern *regexp.Regexp
	with    string
}{
	{regexp.MustCompile(`/[^\s"]*/warpcm\.sock`), "SOCKET"},
	{regexp.MustCompile(`(\d|\]):[3-6]\d{4}\b`), "$1:PORT"},
	{regexp.MustCompile(`no loss in \d+ round trip[^"\n]*`), "no loss in N round trips; MEASUREMENTS"},
	{regexp.MustCompile(`(?m)(^  up to .*\n)+`), "  HISTOGRAM\n"},
	{regexp.MustCompile(` *\b[\d.]+ (ns|µs|ms|s)\b *`), " TIME "},
	{regexp.MustCompile(`\d\d:\d\d:\d\d\.\d{3} `), "CLOCK "},
	{regexp.MustCompile(`"(time|since)":"[^"]+"`), `"$1":"CLOCK"`},
	{regexp.MustCompile(`("(\w+_us|\w+_per_s|pid|uid|name|route|neighbor|bind|tcp|handshake|nop|daemon)":)[\d.e+]+`), "${1}0"},
	{regexp.MustCompile(`("bench":"(lat|bw)".*"count":)\d+`), "${1}0"},
	{regexp.MustCompile(`[\d.]+ [kMG]?(B|bit|messages|connections)/s`), "N $1/s"},
	{regexp.MustCompile(`\d+ (sample|message)s?\b(,|\n| confirmed)`), "N ${1}s$2"},
	{regexp.MustCompile(`pid \d+`), "pid PID"},
	{regexp.MustCompile(`(?m)^ID +KIND`), "ID   KIND"},
	{regexp.MustCompile(`(?m)UID +PID +AGE +PROGRAM$`), "UID PID AGE PROGRAM"},
	{regexp.MustCompile(`(?m)\d+ +\d+ +\d+s +\S+$`), "UID PID AGE PROGRAM"},
	{regexp.MustCompile(`"program":"[^"]+"`), `"program":"PROGRAM"`},
	{regexp.MustCompile(`(?m)^(\d\S+ +eth0 +\S+ +)\d+s +`), "${1}EXPIRY   "},
	{regexp.MustCompile(` +(P50|P90|P99|MAX|TAKEN)`), " $1"},
	{regexp.MustCompile(` +\n`), "\n"},
}

// transcript shows finished jobs as a terminal would, with stderr marked.
func transcript(jobs ...*job) string {
	var b strings.Builder
	for _, j := range jobs {
		status := j.Exit()
		fmt.Fprintf(&b, "$ cmctl %s\n%s", j.line, j.Stdout())
		for line := range strings.Lines(j.Stderr()) {
			b.WriteString("stderr: " + line)
		}
		fmt.Fprintf(&b, "exit %d\n\n", status)
	}
	text := b.String()
	for _, v := range varying {
		text = v.pattern.ReplaceAllString(text, v.with)
	}
	return maskIDs(text)
}

var daemonID = regexp.MustCompile(`(?m)(^|\bid |closed? |"(?:id|closed)":)(\d{10,15})\b`)

// maskIDs calls the daemon's ids ID1, ID2 and so on, in order of appearance.
func maskIDs(text string) string {
	var seen []string
	return daemonID.ReplaceAllStringFunc(text, func(match string) string {
		parts := daemonID.FindStringSubmatch(match)
		if !slices.Contains(seen, parts[2]) {
			seen = append(seen, parts[2])
		}
		return fmt.Sprintf("%sID%d", parts[1], slices.Index(seen, parts[2])+1)
	})
}

// busyMachine matches what doctor can report when a thread is held up: TCP then
// retransmits, and steps and transfers take long.
var busyMachine = regexp.MustCompile(`this step is slow|slow_link|packets? lost in`)

// golden plays a scene on new hosts, once for text and once for JSON, and
// compares its jobs with testdata/TEST.txt and .json.txt. UPDATE_GOLDEN=1
// rewrites those.
func golden(t *testing.T, scene func(t *testing.T, a, b *host) []*job) {
	t.Parallel()
	name := filepath.Join("testdata", strings.ToLower(strings.TrimPrefix(t.Name(), "TestGolden")))
	for form, file := range map[string]string{"--json=false": name + ".txt", "--json": name + ".json.txt"} {
		t.Run(form, func(t *testing.T) {
			var got string
			for range 5 {
				a, b := twoHosts(t)
				a.form, b.form = form, form
				if got = transcript(scene(t, a, b)...); !busyMachine.MatchString(got) {
					break
				}
			}
			if os.Getenv("UPDATE_GOLDEN") != "" {
				labtest.Check(t, os.WriteFile(file, []byte(got), 0o644))
			}
			want, err := os.ReadFile(file)
			labtest.Check(t, err)
			if diff := cmp.Diff(string(want), got); diff != "" {
				t.Errorf("%s (-want +got):\n%s", file, diff)
			}
		})
	}
}
