//go:build programs

package programs

import "testing"

func TestTraceOfACProgram(t *testing.T) {
	server, client := twoHosts(t, "--trace", "traces")
	rping(server, client, server4, 5000, "")
	draw := func(h *host) *job { return h.startPlain(h.cmctl, "trace", "traces") }
	draw(client).passes(`^rping \(pid \d+\) at 192\.0\.2\.1:\d+ connects to 192\.0\.2\.2:7174$`, `(?s)post +#1 Recv.*established`,
		`arrived +Read Request for 5000 bytes$`, `arrived +Write, 5000 bytes, 4 segments`, `the socket is closed`).never(`STag|rdma-ping|no end`)
	draw(server).passes(`is called by 192\.0\.2\.1`, `complete +#\d+ Read, \d+ bytes, after`, `the socket is closed`).never(`STag|rdma-ping|no end`)
}
