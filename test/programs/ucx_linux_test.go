//go:build programs

package programs

import "testing"

func TestUCX(t *testing.T) {
	for _, test := range []string{
		"am_lat", "am_bw", "am_bw -D zcopy -s 8000",
		"put_lat", "put_bw", "put_bw -D zcopy -s 262144",
		"get -D bcopy", "get -D zcopy -s 65536",
		"add_lat", "add_mr", "fadd", "cswap",
	} {
		t.Run(test, func(t *testing.T) {
			server, client := twoHosts(t)
			s := server.serve("ucx_perftest")
			client.start("ucx_perftest " + server4 + " -x rc_verbs -d warp0:1 -n 200 -w 10 -t " + test).
				passes(`^Final:\s+200\s+[\d.]+\s+` + positive + `\s`).never(`UCX +(ERROR|WARN)`)
			s.passes().never(`UCX +(ERROR|WARN)`)
		})
	}
}

// io_demo uses UCP, UCX's upper layer, and with -q checks all of its data. UCP sets
// its QPs up through a transport that needs none, and without UD that must be TCP.
func TestUCPWithAListener(t *testing.T) {
	server, client := twoHosts(t)
	for _, h := range []*host{server, client} {
		h.env = append(h.env, "UCX_TLS=rc_verbs,tcp", "UCX_SOCKADDR_TLS_PRIORITY=tcp", "UCX_LOG_LEVEL=info")
	}
	const (
		operations, size = 100, 100_000
		line             = "io_demo -q -d 100000:100000"
		failures         = `UCX +(ERROR|FATAL)|ERROR:`
	)
	capture := client.Capture("eth0")
	s := server.serve(line)
	client.start(line+" -i 100 -o read,write "+server4).passes(`tag\(rc_verbs/warp0:1\)`, `Client exit with status 'OK'`).never(failures)
	s.never(failures)
	carriedByMPA(t, capture, operations*size)
}
