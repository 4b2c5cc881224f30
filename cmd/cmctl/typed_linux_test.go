package main

import (
	"fmt"
	"os/exec"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/cmd/cmctl/internal/preload"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestAddressesAndFlagsAsTyped(t *testing.T) {
	t.Parallel()
	a, b := twoHosts(t)
	b.serve("listen *:http --echo --no-crc=yes")
	if o := a.run("connect 192.0.2.2:HTTP --no-crc=on --nop read+send --timeout", "1 min").objects(exitOK)[0]; o["remote"] != "192.0.2.2:80" || o["crc"] != false || o["nop"] != "read" {
		t.Errorf("got %v", o)
	}

	server := b.serve("rping -s -d -a * -p ssh")
	client := a.run("rping -cdq -I 192.0.2.1:4000 -a 192.0.2.2 -p 22 -C 2")
	if o := client.objects(exitOK)[0]; o["local"] != "192.0.2.1:4000" || !strings.Contains(client.Stderr(), "ping 1 to 192.0.2.2:22") {
		t.Errorf("got %v and %q", o, client.Stderr())
	}
	if server.Succeed(); !strings.Contains(server.Stderr(), "ping 1 from 192.0.2.1:4000") {
		t.Errorf("the server printed %q", server.Stderr())
	}
}

func TestSocketAsTyped(t *testing.T) {
	t.Parallel()
	a, _ := twoHosts(t)
	socket := a.startDaemon()
	a.global = nil
	a.run("conns --socket unix://" + socket).Succeed()
	a.env = []string{"WARPCM_SOCKET=unix:" + socket}
	a.run("conns").Succeed()
	a.env = []string{"WARPCM_SOCKET=tcp://node2:1"}
	if got := fmt.Sprint(a.run("conns").last(exitUsage)); !strings.Contains(got, "WARPCM_SOCKET") {
		t.Errorf("got %s", got)
	}
	a.env = []string{"WARPCM_SOKET=" + socket, "WARPCM_MAX_CALLS=1"}
	if j := a.run("ports --embedded"); j.Exit() != exitOK || j.Stderr() != "cmctl: ignoring the unknown variable WARPCM_SOKET; did you mean WARPCM_SOCKET?\n" {
		t.Errorf("status %d, stderr %q", j.Exit(), j.Stderr())
	}
}

// The library finds these faults, in this process or in the daemon.
func TestWhatNoHostCouldDoIsWrongUsage(t *testing.T) {
	t.Parallel()
	a, _ := twoHosts(t)
	for range 2 {
		for line, cause := range map[string]string{
			"connect [fe80::2]:7174":                    "zone",
			"connect 0.0.0.0:7174":                      "wildcard",
			"connect 224.0.0.1:7174":                    "multicast",
			"connect 192.0.2.2:7174 --from 2001:db8::1": "IP version",
			"doctor 224.0.0.1:7174":                     "multicast",
			"resolve fe80::2":                           "zone",
		} {
			if got := fmt.Sprint(a.run(line).last(exitUsage)); !strings.Contains(got, "code:invalid") || !strings.Contains(got, cause) {
				t.Errorf("%s: got %s", line, got)
			}
		}
		a.run("resolve 203.0.113.1 fe80::2").objects(exitFailed)
		a.startDaemon()
	}
}

func TestAPortThatReadsAsPartOfAnAddress(t *testing.T) {
	t.Parallel()
	a, _ := twoHosts(t)
	const hint = "write [2001:db8:1::2]:7174"
	for _, command := range []string{"doctor", "resolve"} {
		if j := a.run(command + " 2001:db8:1::2:7174"); j.Exit() != exitFailed || !strings.Contains(j.Stderr(), hint) || !strings.Contains(j.Stdout(), hint) {
			t.Errorf("%s: status %d, stdout %q, stderr %q", command, j.Exit(), j.Stdout(), j.Stderr())
		}
	}
	if got := a.run("conns --remote 2001:db8:1::2:7174").Stderr(); !strings.Contains(got, hint) {
		t.Errorf("conns printed %q", got)
	}
}

func TestControlCharactersInAPortsName(t *testing.T) {
	t.Parallel()
	a, _ := twoHosts(t)
	const name = "a\u009b\u202e\x7f"
	a.Start(exec.Command(labtest.Program(t, "ip"), "link", "add", name, "type", "veth", "peer", "name", "other")).Succeed()
	if got := fmt.Sprint(a.run("ports").objects(exitOK)); !strings.Contains(got, name) {
		t.Errorf("the name does not decode as it was: %q", got)
	}
	for _, line := range []string{"ports", "ports --json=no", "__complete connect --dev a", "ports --" + name} {
		if j := a.run(line); strings.ContainsAny(j.Stdout()+j.Stderr(), name[1:]) {
			t.Errorf("%q printed %q", line, j.Stdout()+j.Stderr())
		}
	}
	const value = name + "'\x1b\n\xff"
	word := preload.Quote(value)
	if got := a.shell("printf %s " + word); got != value || strings.ContainsAny(word, name[1:]+"\x1b") {
		t.Errorf("the shell reads %q as %q", word, got)
	}
}

func TestRunReadsItsVariablesAsFlags(t *testing.T) {
	h, _ := runHost(t)
	h.global = nil
	h.env = append(h.env, "WARPCM_EMBEDDED=Yes", "WARPCM_IWARP=false", "WARPCM_CONFIRM_SENDS=on", "WARPCM_TCP_PORTS=7:9")
	env := variables(h.run("run env").Succeed())
	if got := fmt.Sprint([]any{env[embeddedEnv], env[iwarpEnv], env[confirmEnv], env[portsEnv]}); got != "[1 <nil> 1 7-9]" {
		t.Errorf("got %s", got)
	}
	h.env = append(h.env, "WARPCM_IWARP=maybe")
	h.run("run env").objects(exitUsage)
}
