//go:build programs

package programs

import "testing"

// The programs here use no rdma_cm. They swap GIDs and QP numbers over a socket
// of their own, and give them to ibv_modify_qp.

// pingpong runs one of rdma-core's examples for 200 exchanges. The client must
// name its peer's GID, and both ends must report all the bytes.
func pingpong(server, client *host, line, gid, bytes string) {
	client.t.Helper()
	line += " -n 200"
	results := []string{`^` + bytes + ` bytes in `, `^200 iters in `}
	const failures = `invalid data|Failed|Couldn't`
	s := server.serve(line)
	client.start(line + " " + server4).passes(results...).printed(`remote address: .* GID ` + gid + `$`).never(failures)
	s.passes(results...).never(failures)
}

func TestPingpong(t *testing.T) {
	const (
		noGID   = "::"
		gid4    = "::ffff:" + server4
		regular = "1638400" // 200 times 4,096 bytes, each way
	)
	for _, tt := range []struct{ line, gid, bytes string }{
		{"ibv_rc_pingpong", noGID, regular},
		{"ibv_rc_pingpong -g 0", gid4, regular},
		{"ibv_rc_pingpong -g 1", server6, regular},
		{"ibv_rc_pingpong -g 0 -e", gid4, regular},
		{"ibv_rc_pingpong -g 0 -N", gid4, regular},
		{"ibv_rc_pingpong -g 0 -N -e -s 1", gid4, "400"},
		{"ibv_rc_pingpong -g 0 -c -s 100000", gid4, "40000000"},
		{"ibv_srq_pingpong", noGID, regular},
		{"ibv_srq_pingpong -g 0 -c", gid4, regular},
		{"ibv_srq_pingpong -g 0 -e", gid4, regular},
		// Each end posts up to a Send a QP too many, and the other may have left by then.
		{"ibv_srq_pingpong -g 1 -q 64", server6, regular},
	} {
		t.Run(tt.line, func(t *testing.T) {
			server, client := twoHosts(t)
			pingpong(server, client, tt.line, tt.gid, tt.bytes)
		})
	}
	t.Run("iwarp", func(t *testing.T) {
		server, client := twoHosts(t, "--iwarp")
		pingpong(server, client, "ibv_rc_pingpong -g 0", gid4, regular)
	})
}

func TestPerftestByNumber(t *testing.T) {
	for _, tt := range []struct {
		line  string
		size  int
		count string
	}{
		{"ib_send_lat", 2, "200"},
		{"ib_send_bw", 65536, "200"},
		{"ib_write_lat", 2, "200"},
		{"ib_write_bw", 65536, "200"},
		{"ib_read_lat", 2, "200"},
		{"ib_read_bw", 65536, "200"},
		{"ib_atomic_lat", 8, "200"},
		{"ib_atomic_bw", 8, "200"},
		{"ib_send_lat -e", 2, "200"},
		{"ib_send_bw -b", 65536, "200"},
		{"ib_send_bw --use-srq -q 4", 65536, "800"},
		{"ib_write_bw -q 4 -l 8", 65536, "800"},
		{"ib_read_bw -b -x 1", 65536, "200"},
	} {
		t.Run(tt.line, func(t *testing.T) {
			server, client := twoHosts(t)
			runPerftest(server, client, tt.line+" -n 200", tt.size, tt.count).printed(`rdma_cm QPs\s+: OFF`)
		})
	}
}

func TestQperfByNumber(t *testing.T) { qperf(t, "") }
