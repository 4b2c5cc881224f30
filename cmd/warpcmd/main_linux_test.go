package main

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/spf13/pflag"

	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/cm/client"
	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestMain(m *testing.M) {
	labtest.Roles(map[string]func([]string) error{
		"warpcmd": func(args []string) error { os.Exit(run(args, os.Stdout, os.Stderr)); return nil },
		"hoarder": hoarder,
	})
	labtest.Main(m)
}

// The tests return values with the help of must(f())(t).
func must[T any](v T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		labtest.Check(t, err)
		return v
	}
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), labtest.Patience)
	t.Cleanup(cancel)
	return ctx
}

func command(env []string, args ...string) *exec.Cmd {
	cmd := labtest.RoleCommand("warpcmd", args...)
	cmd.Env = append(cmd.Environ(), env...)
	return cmd
}

func startDaemon(t *testing.T) (p *labtest.Process, socket string) {
	socket = filepath.Join(labtest.TempDir(t), "d.sock")
	p = labtest.Self(t).Start(command(nil, "--socket", socket))
	p.Await("msg=listening")
	return p, socket
}

func TestWrongUsage(t *testing.T) {
	socket := "--socket=" + filepath.Join(labtest.TempDir(t), "no", "such", "dir")
	for _, tt := range []struct {
		arg, env string
		status   int
		want     string
	}{
		{"extra", "", 2, `"extra"`},
		{"--bogus", "", 2, "unknown flag"},
		{"--log-format=xml", "", 2, "one of text, json"},
		{"--max-listeners=0", "", 2, "from 1 to"},
		{"--max-hosted-memory=1,5G", "", 2, "write 1.5G or 15G"},
		{"--max-hosted-memory=0", "", 2, "a size from 1"},
		{"--max-calls=10k", "", 2, "1000 or 1024"},
		{"--metrics=localhost", "", 2, "localhost:9174"},
		{"--metrics=99999", "", 2, "0 to 65535"},
		{"--metrics=true", "", 2, "such as 9174"},
		{"--socket=@warpcm", "", 2, "abstract"},
		{"--socket=--no-cache", "", 2, "the path is missing"},
		{"--socket=/" + strings.Repeat("x", 107), "", 2, "allows 107"},
		{"--no-cache=maybe", "", 2, "true or false"},
		{"--nocache", "", 2, "did you mean --no-cache?"},
		{"-metrics", "", 2, "did you mean --metrics?"},
		{"version", "", 2, "did you mean --version?"},
		{"--\u009b2J", "", 2, `--\u009b2J`},
		{"--max-hosted-memory=99999999999T", "", 2, "such as 4096"},
		{"--stop-timeout=-1s", "", 2, "such as 5s"},
		{"--log-level=warn", "many", 2, `"many" in WARPCM_MAX_CALLS`},
		{"--max-calls=5", "many", 1, "no such file or directory"}, // the flag wins
		{"--help", "", 0, "(default 1G)"},
	} {
		t.Setenv("WARPCM_MAX_CALLS", tt.env)
		var out bytes.Buffer
		if status := run([]string{socket, tt.arg}, &out, &out); status != tt.status || !strings.Contains(out.String(), tt.want) {
			t.Errorf("%s: status %d and %q, want %d and %q", tt.arg, status, &out, tt.status, tt.want)
		}
	}
}

func TestTheManualHasEveryFlagAndLimit(t *testing.T) {
	manual := string(must(os.ReadFile("../../docs/operations.md"))(t))
	flags := pflag.NewFlagSet("", pflag.ContinueOnError)
	new(options).define(flags)
	flags.VisitAll(func(f *pflag.Flag) {
		row := "| `--" + f.Name + "` | "
		if strings.HasPrefix(f.Name, "max-") {
			row += f.DefValue + " |"
		}
		if !strings.Contains(strings.ReplaceAll(manual, "`", ""), strings.ReplaceAll(row, "`", "")) {
			t.Errorf("docs/operations.md lacks %q", row)
		}
	})
}

func TestEnvironmentReadinessAndSignals(t *testing.T) {
	for _, signal := range []syscall.Signal{syscall.SIGTERM, syscall.SIGINT} {
		dir := labtest.TempDir(t)
		socket := filepath.Join(dir, "d.sock")
		systemd := must(net.ListenPacket("unixgram", filepath.Join(dir, "notify")))(t)
		defer systemd.Close()
		p := labtest.Self(t).Start(command([]string{
			"WARPCM_SOCKET=" + socket, "WARPCM_LOG_FORMAT=json", "WARPCM_MAX_HOSTED_MEMORY=3M", "NOTIFY_SOCKET=" + systemd.LocalAddr().String(),
		}))
		buf := make([]byte, 64)
		labtest.Check(t, systemd.SetDeadline(time.Now().Add(labtest.Patience)))
		if n, _, err := systemd.ReadFrom(buf); err != nil || string(buf[:n]) != "READY=1" {
			t.Fatalf("systemd got %q, %v", buf[:n], err)
		}
		admin := must(client.OpenAdmin(patient(t), client.Config{Socket: socket}))(t)
		defer admin.Close()
		if q := must(admin.Status(patient(t)))(t).Quotas[2]; q.Limit != 3<<20 {
			t.Errorf("the limit is %+v", q)
		}

		second := labtest.Self(t).Start(command(nil, "--socket", socket))
		if second.Await("another process is listening"); second.Exit() != 1 {
			t.Error("a second daemon did not fail")
		}

		labtest.Check(t, p.Signal(signal))
		p.Succeed()
		var messages []string
		for line := range strings.Lines(p.Stderr()) {
			var record struct{ Msg string }
			labtest.Check(t, json.Unmarshal([]byte(line), &record))
			messages = append(messages, record.Msg)
		}
		if _, err := os.Lstat(socket); !errors.Is(err, os.ErrNotExist) || strings.Join(messages, " ") != "listening stopping stopped" {
			t.Errorf("after %v the socket gives %v, and the log is %q", signal, err, messages)
		}
	}
}

// The daemon's own user is an operator too, and needs no privilege at all.
func TestADaemonThatIsNotRoot(t *testing.T) {
	labtest.NeedUsers(t)
	const uid = 61003
	dir, host := labtest.TempDir(t), labtest.Self(t)
	labtest.Check(t, os.Chown(dir, uid, uid))
	homeless := host.Start(command([]string{"XDG_RUNTIME_DIR=", "WARPCM_SOCKET="}), netlab.User(uid, uid))
	homeless.Await("XDG_RUNTIME_DIR is not set")

	socket := filepath.Join(dir, "warpcm", "warpcm.sock")
	host.Start(command([]string{"XDG_RUNTIME_DIR=" + dir, "WARPCM_SOCKET="}), netlab.User(uid, uid)).Await("socket=" + socket + " .*cap_net_raw=false")
	m := must(client.Open(patient(t), client.Config{Socket: socket}))(t)
	defer m.Close()
	l := must(m.Listen(patient(t), "127.0.0.1:0", cm.ListenConfig{}))(t)

	cmctl := labtest.Build(t, "cmd/cmctl")
	var roots struct{ ID json.Number }
	labtest.Check(t, json.Unmarshal([]byte(host.Start(exec.Command(cmctl, "--socket", socket, "--json", "conns"), netlab.User(uid, uid)).Succeed()), &roots))
	host.Start(exec.Command(cmctl, "--socket", socket, "conns", "close", roots.ID.String()), netlab.User(uid, uid)).Succeed()
	if _, err := l.Next(patient(t)); !errors.Is(err, net.ErrClosed) {
		t.Errorf("root's listener gives %v", err)
	}
}

func TestTheSystemdUnit(t *testing.T) {
	analyze := labtest.Program(t, "systemd-analyze")
	unit := string(must(os.ReadFile("../../deploy/warpcmd.service"))(t))
	if !strings.Contains(unit, "\nUser=warpcm\n") {
		t.Error("the unit does not run as its own user")
	}
	// The check wants the program to be there.
	path := filepath.Join(t.TempDir(), "warpcmd.service")
	unit = strings.Replace(unit, "/usr/local/bin/warpcmd", must(os.Executable())(t), 1)
	labtest.Check(t, os.WriteFile(path, []byte(unit), 0o644))
	if out, err := exec.Command(analyze, "verify", path).CombinedOutput(); err != nil || bytes.Contains(out, []byte("warpcmd.service")) {
		t.Errorf("systemd-analyze verify: %v\n%s", err, out)
	}
	if out, err := exec.Command(analyze, "security", "--offline=true", "--threshold=30", path).CombinedOutput(); err != nil {
		t.Errorf("the unit's exposure is above 3.0: %v\n%s", err, out)
	}
}
