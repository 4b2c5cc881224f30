//go:build programs

package programs

import "testing"

// TestDAPLTools runs uDAPL's programs other than dtest.
func TestDAPLTools(t *testing.T) {
	t.Run("dtestcm", func(t *testing.T) {
		server, client := twoHosts(t)
		useDAPL(server, client)
		s := server.serve("dtestcm -P warp -c 50")
		client.start("dtestcm -P warp -c 50 -h " + server4).passes(`Connections: .* Num=50$`).never(`ERR|Error`)
		// The server takes its first 50 events for ESTABLISHED without looking. Events of
		// different connections have no order, so only its checks up to there count.
		s.passes(`ALL 50 CONNECTED`)
	})

	// uDAPL keeps an SRQ's receives in a ring, which is sound only if they complete in the order
	// of their posting. Verbs promises that for one connection alone. ibv_srq_pingpong and
	// perftest cover an SRQ with many.
	for name, line := range map[string]string{
		"dtestsrq with long messages": "dtestsrq -P warp -c 1 -b 4096",
		"dtestsrq with bursts":        "dtestsrq -P warp -c 1 -b 1024 -B 8",
	} {
		t.Run(name, func(t *testing.T) {
			server, client := twoHosts(t)
			useDAPL(server, client)
			const proof = `DAPL RC SRQ Test Complete`
			s := server.serve(line)
			client.start(line + " -h " + server4).passes(proof).never(`ERR|Error`)
			s.passes(proof).never(`ERR|Error`)
		})
	}

	// Two threads with two endpoints each mix Sends, Writes and Reads, and -V checks the data.
	t.Run("dapltest", func(t *testing.T) {
		server, client := twoHosts(t)
		useDAPL(server, client)
		s := server.serve("dapltest -T S -D warp")
		client.start("dapltest -T T -D warp -i 50 -t 2 -w 2 -V -s "+server4+
			" client SR 256 server RW 4096 server SR 256 client RR 4096 client SR 256 server SR 256").
			passes(`Total Send\s+:\s+`+positive, `Total RDMA Read\s+:\s+`+positive).never(`(?i)error|fail`)
		client.start("dapltest -T Q -D warp -s " + server4).passes()
		s.passes(`Transaction Test Finished`).never(`(?i)error|fail`)
	})
}
