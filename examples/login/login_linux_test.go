package main

import (
	"context"
	"errors"
	"os"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestMain(m *testing.M) {
	labtest.Roles(map[string]func([]string) error{"login": run})
	labtest.Main(m)
}

func start(t *testing.T, args ...string) *labtest.Process {
	return labtest.Self(t).Start(labtest.RoleCommand("login", args...))
}

func startTarget(t *testing.T) (*labtest.Process, string) {
	p := start(t, "target", "127.0.0.1:0", "web:one", "db:two")
	return p, p.Await(`listening on (\S+)\n`)[1]
}

func TestEachUserHasAVolume(t *testing.T) {
	server, addr := startTarget(t)
	for _, tt := range []struct {
		args []string
		want string
		exit int
	}{
		{[]string{"web:one", "pages"}, `the volume holds "pages"`, 0},
		{[]string{"db:two"}, `the volume holds ""`, 0},
		{[]string{"web:two"}, "wrong user or password", 1},
		{[]string{"mail:"}, "wrong user or password", 1},
		{[]string{"web:one", strings.Repeat("x", volumeSize+1)}, "4097", 1},
		{[]string{"web:one"}, `the volume holds "pages"`, 0},
	} {
		p := start(t, append([]string{"initiator", addr}, tt.args...)...)
		if exit, out := p.Exit(), p.Stdout()+p.Stderr(); exit != tt.exit || !strings.Contains(out, tt.want) {
			t.Errorf("%.20q: exit %d and %q, want %d and %q", tt.args, exit, out, tt.exit, tt.want)
		}
	}
	server.Await(`(?s)db logged in from 127\.0\.0\.1.*db logged out`)
	labtest.Check(t, server.Signal(os.Interrupt))
	server.Succeed()
}

func TestAnotherUsersKeyIsUseless(t *testing.T) {
	_, addr := startTarget(t)
	ctx, cancel := context.WithTimeout(t.Context(), labtest.Patience)
	defer cancel()
	m, err := cm.Open(cm.Config{})
	labtest.Check(t, err)
	defer m.Close()
	web, webVolume, err := logIn(ctx, m, addr, "web:one")
	labtest.Check(t, err)
	db, _, err := logIn(ctx, m, addr, "db:two")
	labtest.Check(t, err)

	if err := db.Read(ctx, make([]byte, 8), webVolume); !errors.Is(err, cmerr.Terminated) {
		t.Errorf("reading another user's volume gave %v, want a Terminate", err)
	}
	labtest.Check(t, web.Read(ctx, make([]byte, 8), webVolume))
}
