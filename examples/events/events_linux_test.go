package main

import (
	"errors"
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestMain(m *testing.M) {
	labtest.Roles(map[string]func([]string) error{"events": run})
	labtest.Main(m)
}

func TestEcho(t *testing.T) {
	start := func(args ...string) *labtest.Process {
		return labtest.Self(t).Start(labtest.RoleCommand("events", args...))
	}
	server := start("server", "127.0.0.1:0")
	addr := server.Await(`listening on (\S+)\n`)[1]

	m, err := cm.Open(cm.Config{})
	labtest.Check(t, err)
	defer m.Close()
	if _, err := m.Dial(t.Context(), addr, cm.Params{}); !errors.Is(err, cmerr.Rejected) {
		t.Errorf("a caller without the greeting got %v", err)
	}

	var clients []*labtest.Process
	for i := range 3 {
		clients = append(clients, start("client", addr, "hello", fmt.Sprint(i)))
	}
	for i, p := range clients {
		want := fmt.Sprintf(`RDMA_CM_EVENT_ADDR_RESOLVED
RDMA_CM_EVENT_ROUTE_RESOLVED
RDMA_CM_EVENT_ESTABLISHED
echo: "hello"
echo: "%d"
RDMA_CM_EVENT_DISCONNECTED
`, i)
		if got := p.Succeed(); got != want {
			t.Errorf("the client printed:\n%swant:\n%s", got, want)
		}
	}
	server.Await(`(?s)(DISCONNECTED.*){3}`)
	labtest.Check(t, server.Signal(os.Interrupt))
	server.Succeed()

	if p := start("client", addr, "hello"); p.Exit() != 1 || !strings.HasSuffix(p.Stdout(), "REJECTED\n") {
		t.Errorf("without a server, the client printed %q and %q", p.Stdout(), p.Stderr())
	}
}
