//go:build systems

package systems

import (
	"bytes"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"
	"hash"
	"io"
	"net"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// rping runs rping to its end, with the server at addr.
func rping(t *testing.T, serverAt, clientAt place, addr string) (server, client *labtest.Process) {
	t.Helper()
	server = serverAt.start(t, "--json", "rping", "-s", "-v", "-p", "0")
	port := server.Await(`"tcp_port":(\d+)`)[1]
	client = clientAt.start(t, "--json", "rping", "-c", "-a", addr, "-p", port, "-C", "20", "-S", "2000", "-vV")
	for _, p := range []*labtest.Process{client, server} {
		out := p.Succeed()
		want(t, out, object{"event": "summary", "pings": 20.0})
		if !strings.Contains(out, `"data":"`+hex.EncodeToString([]byte("rdma-ping-19: "))) {
			t.Errorf("%v did not see the last ping's data", p)
		}
	}
	return server, client
}

// pipe sends random bytes both ways at once, with the server at addr.
func pipe(t *testing.T, serverAt, clientAt place, addr string) {
	t.Helper()
	start := func(at place, size int, args ...string) (p *labtest.Process, sent, received hash.Hash) {
		cmd, sent, received := at.command(args...), sha256.New(), sha256.New()
		cmd.Stdin, cmd.Stdout = io.TeeReader(io.LimitReader(rand.Reader, int64(size)), sent), received
		return at.host.For(t).Start(cmd), sent, received
	}
	server, serverSent, serverGot := start(serverAt, 1<<20+1, "--json", "pipe", "--listen", ":0")
	port := server.Await(`"tcp_port":(\d+)`)[1]
	client, clientSent, clientGot := start(clientAt, 4<<20+3, "pipe", net.JoinHostPort(addr, port))
	client.Succeed()
	server.Succeed()
	for _, way := range [][2]hash.Hash{{clientSent, serverGot}, {serverSent, clientGot}} {
		if sent, got := way[0].Sum(nil), way[1].Sum(nil); !bytes.Equal(sent, got) {
			t.Errorf("pipe sent bytes whose SHA-256 is %x, and those that arrived have %x", sent, got)
		}
	}
}

// testConnections is what every system must do, between the given addresses of
// the host and the peer.
func (n *network) testConnections(t *testing.T, host, peer string) {
	_, client := rping(t, n.peer, n.place, peer)
	n.wantNotice(t, client)
	server, _ := rping(t, n.place, n.peer, host)
	n.wantNotice(t, server)
	pipe(t, n.peer, n.place, peer)
	pipe(t, n.place, n.peer, host)
	n.wantFailure(t, "refused", "connect", net.JoinHostPort(peer, "7"))
}

// wantFailure runs a command that must fail with a code, and returns its output.
func (n *network) wantFailure(t *testing.T, code string, args ...string) string {
	t.Helper()
	p := n.start(t, append([]string{"--json"}, args...)...)
	if status := p.Exit(); status != 1 {
		t.Errorf("%v exited with %d", p, status)
	}
	want(t, p.Stdout(), object{"code": code})
	return p.Stdout()
}

// testErrors checks the codes of failures that need no peer.
func (n *network) testErrors(t *testing.T) {
	n.wantFailure(t, "no_route", "connect", "203.0.113.9:7174")
	n.wantFailure(t, "invalid", "connect", peer4+":7174", "--from", "192.0.2.9")
	n.wantFailure(t, "invalid", "connect", peer4+":7174", "--dev", "eth7")
	n.wantFailure(t, "invalid", "listen", "192.0.2.9:7174")

	server := n.start(t, "--json", "rping", "-s", "-a", host4, "-p", "0")
	port := server.Await(`"tcp_port":(\d+)`)[1]
	n.wantFailure(t, "in_use", "listen", host4+":"+port)
	n.start(t, "rping", "-c", "-a", host4, "-p", port, "-C", "1", "-V").Succeed()
	server.Succeed()
}

// testPortableAnswer checks what resolve says where only the portable answer is to be had.
func (n *network) testPortableAnswer(t *testing.T) {
	p := n.start(t, "--json", "resolve", peer4, gateway4, host4)
	out := p.Succeed()
	want(t, out, object{"destination": peer4, "port": "eth0", "source": host4, "next_hop": "", "hardware_addr": "", "origin": "none"})
	want(t, out, object{"destination": gateway4, "port": "eth0", "next_hop": gateway4, "hardware_addr": "", "origin": "none"})
	want(t, out, object{"destination": host4, "port": "eth0", "origin": "local"})
	n.wantNotice(t, p)
}

// testColdNeighbor resolves the peer before anything has been sent to the gateway.
func (n *network) testColdNeighbor(t *testing.T) {
	if entry := n.host.For(t).IP("neighbor show " + gateway4); entry != "" {
		t.Fatalf("the gateway is known already: %s", entry)
	}
	answer := func(origin string) object {
		return object{"port": "eth0", "source": host4, "next_hop": gateway4, "hardware_addr": gatewayMAC, "mtu": 1500.0, "origin": origin}
	}
	p := n.start(t, "--json", "resolve", peer4)
	want(t, p.Succeed(), answer("probe"))
	n.wantNotice(t, p)
	out := n.start(t, "--json", "resolve", peer4, peer4, peer4).Succeed()
	want(t, out, answer("kernel"))
	want(t, out, answer("cache"))
}
