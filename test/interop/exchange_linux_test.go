package interop

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"io"
	"net/netip"
	"os/exec"
	"strconv"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/api/cmerr"
	"github.com/warpcm/warpcm/cm"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/internal/rig"
)

func TestMain(m *testing.M) { labtest.Main(m) }

// An exchange is one connection between a Linux program and warpcm.
type exchange struct {
	active bool // warpcm dials

	// linux is the shell command for Linux's side, with ADDR and PORT for the
	// listener's address. Its programs exit 0 after some failures, so the
	// command must also print each of the lines in prints.
	linux  string
	prints []string

	// ours plays warpcm's side. If that is passive, it calls listening once it is.
	ours func(t *testing.T, s side, listening func())
}

// A side says where warpcm's end of an exchange runs.
type side struct {
	host   *labtest.Host
	socket string         // the daemon's; empty for none
	addr   netip.AddrPort // the listener's, whoever has it
}

// flag returns the flag that gives cmctl this side's way in.
func (s side) flag() string {
	if s.socket == "" {
		return "--embedded"
	}
	return "--socket=" + s.socket
}

// A role is what warpcm is in an exchange.
type role string

const (
	client role = "client"
	server role = "server"
)

// pings is how many an rping exchange has.
const pings = 2

// rping runs cmctl's rping, with any further flags, against rdma-core's.
func rping(r role, size int, flags ...string) exchange {
	common := fmt.Sprintf("-S %d -C %d -v -V", size, pings)
	e := exchange{active: r == client, linux: "rping -c -a ADDR -p PORT " + common}
	mode, prefix := "-s", "ping data: "
	if e.active {
		e.linux = "rping -s -a ADDR -p PORT " + common
		mode, prefix = "-c", "server ping data: "
	}
	for n := range pings {
		e.prints = append(e.prints, prefix+pingText(n, size))
	}
	e.ours = func(t *testing.T, s side, listening func()) {
		args := []string{"rping", mode, s.flag(), "-a", s.addr.Addr().String(), "-p", strconv.Itoa(int(s.addr.Port()))}
		args = append(append(args, strings.Fields(common)...), flags...)
		p := s.host.Start(exec.Command(labtest.Build(t, "cmd/cmctl"), args...))
		if !e.active {
			p.Await("(?i)listening")
			listening()
		}
		out := p.Succeed()
		for n := range pings {
			if !strings.Contains(out, pingText(n, size)+"\n") {
				t.Errorf("cmctl did not print the text of ping %d", n)
			}
		}
	}
	return e
}

// pingText returns what rdma-core's rping puts before the NUL of a ping.
func pingText(n, size int) string {
	text := fmt.Appendf(nil, "rdma-ping-%d: ", n)
	for c := n; len(text) < size-1; c++ {
		text = append(text, byte('A'+c%58))
	}
	return string(text)
}

// rdmaClientServer faces rdma_server or rdma_client. The client sends 16 bytes
// and the server answers with 16; Linux's are zeros.
func rdmaClientServer(r role) exchange {
	msg := []byte("sixteen bytes...")
	if r == client {
		return exchange{
			active: true, linux: "rdma_server -s ADDR -p PORT", prints: []string{"rdma_server: end 0"},
			ours: converse(r, cm.Params{}, send(msg, 1), receive(16, 1), awaitClose),
		}
	}
	return exchange{
		linux: "rdma_client -s ADDR -p PORT", prints: []string{"rdma_client: end 0"},
		ours: converse(r, cm.Params{}, receive(16, 1), send(msg, 1), awaitClose),
	}
}

// ucmatose faces the program of that name, whose passive side sends first. The
// active side then sends as many messages back, and waits for the close.
func ucmatose(r role, p cm.Params) exchange {
	const count, size = 3, 100
	msg := bytes.Repeat([]byte("warp"), size/4)
	e := exchange{active: r == client, prints: []string{"data transfers complete", "return status 0"}}
	e.linux = fmt.Sprintf("ucmatose -p PORT -C %d -S %d", count, size)
	if e.active {
		e.linux += " -b ADDR"
		e.ours = converse(r, p, receive(size, count), send(msg, count), awaitClose)
	} else {
		e.linux += " -s ADDR"
		e.ours = converse(r, p, send(msg, count), receive(size, count))
	}
	return e
}

// nvmetReject dials the kernel's NVMe over Fabrics target with a request that
// it refuses.
func nvmetReject() exchange {
	// The request has the right length, 32 bytes, but a record format other
	// than 0. The reason is a format of 0 and the status "invalid RECFMT".
	request, reason := append([]byte{1}, make([]byte, 31)...), []byte{0, 0, 2, 0}
	return exchange{
		active: true,
		linux: `set -e; modprobe nvmet-rdma
			cd /sys/kernel/config; [ -d nvmet ] || mount -t configfs none "$PWD"; cd "$PWD/nvmet"
			mkdir subsystems/PORT ports/PORT; cd ports/PORT
			echo rdma >addr_trtype; echo ipv4 >addr_adrfam; echo ADDR >addr_traddr; echo PORT >addr_trsvcid
			ln -s /sys/kernel/config/nvmet/subsystems/PORT subsystems/`,
		ours: func(t *testing.T, s side, _ func()) {
			_, err := rig.Manager(t, s.socket).Dial(rig.Context(t), s.addr.String(), cm.Params{PrivateData: request})
			e, ok := errors.AsType[*cmerr.Error](err)
			if !ok || e.Code != cmerr.Rejected {
				t.Fatalf("Dial returned %v, want a rejection", err)
			}
			if !bytes.Equal(e.Reject.PrivateData, reason) {
				t.Errorf("the reason is %x, want %x", e.Reject.PrivateData, reason)
			}
		},
	}
}

// A step is part of a conversation.
type step func(context.Context, *cm.Conn) error

// converse connects, takes the steps and closes.
func converse(r role, p cm.Params, steps ...step) func(*testing.T, side, func()) {
	return func(t *testing.T, s side, listening func()) {
		ctx, m := rig.Context(t), rig.Manager(t, s.socket)
		connect := func() (*cm.Conn, error) { return m.Dial(ctx, s.addr.String(), p) }
		if r == server {
			l, err := m.Listen(ctx, s.addr.String(), cm.ListenConfig{})
			labtest.Check(t, err)
			listening()
			req, err := l.Next(ctx)
			labtest.Check(t, err)
			connect = func() (*cm.Conn, error) { return req.Accept(ctx, p) }
		}
		conn, err := connect()
		labtest.Check(t, err)
		for _, step := range steps {
			labtest.Check(t, step(ctx, conn))
		}
		labtest.Check(t, conn.Close())
	}
}

func send(msg []byte, count int) step {
	return func(ctx context.Context, conn *cm.Conn) error {
		for range count {
			if err := conn.Send(ctx, msg); err != nil {
				return err
			}
		}
		return nil
	}
}

func receive(size, count int) step {
	return func(ctx context.Context, conn *cm.Conn) error {
		for n := range count {
			if msg, err := conn.RecvMessage(ctx); err != nil || len(msg) != size {
				return fmt.Errorf("message %d has %d bytes, want %d; error: %v", n, len(msg), size, err)
			}
		}
		return nil
	}
}

func awaitClose(ctx context.Context, conn *cm.Conn) error {
	if msg, err := conn.RecvMessage(ctx); !errors.Is(err, io.EOF) {
		return fmt.Errorf("got %x and %v, want an orderly close", msg, err)
	}
	return nil
}

// A row is an exchange with one build of siw, and what its handshake must be.
type row struct {
	variant string
	name    string
	exchange
	request, reply string // as described by handshake
}

// rows are the exchanges that are small enough to record. They cover each
// program, each role and each negotiation.
var rows = []row{
	{"stock", "rping-client", rping(client, 64), "rev2 crc p2p", "rev2 crc p2p"},
	{"stock", "rping-server", rping(server, 64), "rev2", "rev2 crc"},
	{"stock", "rping-client-no-crc", rping(client, 64, "--no-crc"), "rev2 p2p", "rev2 p2p"},
	{"stock", "rping-server-no-crc", rping(server, 64, "--no-crc"), "rev2", "rev2"},
	{"stock", "rping-client-no-nop", rping(client, 64, "--nop=none"), "rev2 crc", "rev2 crc"},
	{"stock", "rping-client-read-nop", rping(client, 64, "--nop=read"), "rev2 crc p2p", "rev2 crc p2p"},
	{"stock", "rdma-client", rdmaClientServer(client), "rev2 crc p2p", "rev2 crc p2p"},
	{"stock", "rdma-server", rdmaClientServer(server), "rev2", "rev2 crc"},
	{"stock", "ucmatose-client", ucmatose(client, cm.Params{}), "rev2 crc p2p", "rev2 crc p2p"},
	{"stock", "ucmatose-client-no-nop", ucmatose(client, cm.Params{Nop: cm.NopNone, NoNudge: true}), "rev2 crc", "rev2 crc"},
	{"stock", "ucmatose-server", ucmatose(server, cm.Params{SendFirst: true}), "rev2", "rev2 crc"},
	{"stock", "nvmet-reject", nvmetReject(), "rev2 crc p2p", "rev2 crc reject p2p"},

	{"p2p", "rping-client", rping(client, 64), "rev2 crc p2p", "rev2 crc p2p"},
	{"p2p", "rping-server", rping(server, 64), "rev2 p2p", "rev2 crc p2p"},
	{"p2p", "rping-server-read-nop", rping(server, 64, "--nop=read"), "rev2 p2p", "rev2 crc p2p"},
	{"p2p", "ucmatose-server", ucmatose(server, cm.Params{}), "rev2 p2p", "rev2 crc p2p"},

	{"crc", "rping-client", rping(client, 64), "rev2 crc p2p", "rev2 crc p2p"},
	{"crc", "rping-server", rping(server, 64), "rev2 crc", "rev2 crc"},
	{"crc", "rping-server-no-crc", rping(server, 64, "--no-crc"), "rev2 crc", "rev2 crc"},

	{"rev1", "rping-client", rping(client, 64), "rev2 crc p2p", "rev2 crc p2p"},
	{"rev1", "rping-client-rev1", withOwnQP(rping(client, 64, "--mpa-rev=1")), "rev1 crc", "rev1 crc"},
	{"rev1", "rping-server", rping(server, 64), "rev1", "rev1 crc"},

	{"gso", "rping-client", rping(client, 64), "rev2 crc p2p", "rev2 crc p2p"},
	{"gso", "rping-server", rping(server, 64), "rev2 gso", "rev2 crc"},
}

// withOwnQP makes Linux's rping server set up its queue pair by itself. After a
// revision 1 request it would otherwise get an ORD of 0, and could not Read.
func withOwnQP(e exchange) exchange {
	e.linux += " -q"
	return e
}

func (r row) file() string { return "testdata/" + r.variant + "-" + r.name + ".txt" }
