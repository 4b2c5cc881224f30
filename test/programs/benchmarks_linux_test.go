//go:build programs

package programs

import (
	"errors"
	"fmt"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// perftest runs one of its programs with -R.
func perftest(server, client *host, line string, size int, count string) {
	client.t.Helper()
	runPerftest(server, client, line+" -R", size, count)
}

// runPerftest returns the client, which must print a row of results that begins
// with this size and count.
func runPerftest(server, client *host, line string, size int, count string) *job {
	client.t.Helper()
	line += " -F"
	s := server.serve(line)
	row := fmt.Sprintf(`^ %d\s+%s\s+`, size, count) // the heading is printed after a failure too
	c := client.start(line + " " + server4).passes(row)
	// perftest has no clock if it is preempted while it measures the processor's frequency, and says so.
	if !strings.Contains(c.Stderr(), "Correlation coefficient") {
		c.printed(row + `[\d.]+\s+[\d.]+\s+` + positive + `\s`) // the typical latency, or the message rate; a low bandwidth rounds to 0
	}
	s.passes()
	return c
}

func TestPerftest(t *testing.T) {
	for _, op := range []string{"send", "write", "read", "atomic"} {
		for _, measure := range []string{"lat", "bw"} {
			program := "ib_" + op + "_" + measure
			bothDevices(t, program, func(_ *testing.T, server, client *host) {
				if op == "atomic" {
					perftest(server, client, program+" -n 200", 8, "200")
				} else {
					perftest(server, client, program+" -n 200 -s 4096", 4096, "200")
				}
			})
		}
	}
}

func TestPerftestOptions(t *testing.T) {
	for _, tt := range []struct {
		line  string
		size  int
		count string
	}{
		{"ib_send_lat -e -n 200", 2, "200"},
		{"ib_send_lat -I 64 -s 64 -n 200", 64, "200"},
		{"ib_send_bw -e -n 200", 65536, "200"},
		{"ib_send_bw -b -n 200", 65536, "200"},
		{"ib_send_bw --use-srq -q 4 -n 200", 65536, "800"},
		{"ib_write_bw -q 4 -l 8 -n 200", 65536, "800"},
		{"ib_write_bw -a -n 5", 8 << 20, "5"},
		{"ib_write_bw -D 2 -f 0", 65536, `[1-9]\d*`}, // ends by SIGALRM
		{"ib_read_bw -b -n 200", 65536, "200"},
		{"ib_atomic_bw -A CMP_AND_SWAP -n 200", 8, "200"},
	} {
		t.Run(tt.line, func(t *testing.T) {
			server, client := twoHosts(t)
			perftest(server, client, tt.line, tt.size, tt.count)
		})
	}
}

// A program that polls for completions must learn that its peer has died.
func TestPerftestEndsWhenItsPeerIsKilled(t *testing.T) {
	for _, line := range []string{"ib_write_bw", "ib_read_bw", "ib_send_bw"} {
		t.Run(line, func(t *testing.T) {
			server, client := twoHosts(t)
			line += " -R -F -D 600"
			s := server.serve(line)
			c := client.start(line + " " + server4)
			labtest.Eventually(t, func() error {
				if stats := client.Link("eth0").Attrs().Statistics; stats.RxBytes+stats.TxBytes < 1<<20 {
					return errors.New("the transfer has not begun")
				}
				return nil
			})
			s.Kill()
			c.fails(`Failed status|Completion with error`)
		})
	}
}

func TestQperf(t *testing.T) { qperf(t, "-cm1") }

// qperf runs each of its RC tests with flags.
func qperf(t *testing.T, flags string) {
	for _, test := range []string{
		"rc_bw", "rc_bi_bw", "rc_lat",
		"rc_rdma_read_bw", "rc_rdma_read_lat", "rc_rdma_write_bw", "rc_rdma_write_lat", "rc_rdma_write_poll_lat",
		"rc_compare_swap_mr", "rc_fetch_add_mr", "ver_rc_compare_swap", "ver_rc_fetch_add",
	} {
		t.Run(test, func(t *testing.T) {
			result := "msg_rate"
			if strings.HasSuffix(test, "_bw") {
				result = "bw"
			} else if strings.HasSuffix(test, "_lat") {
				result = "latency"
			}
			server, client := twoHosts(t)
			server.serve("qperf")
			client.start("qperf "+server4+" "+flags+" -t 1 "+test).passes(`^`+test+`:$`, `^\s+`+result+`\s+=\s+`+positive+` `).never(`mismatch`)
		})
	}
}

func TestFio(t *testing.T) {
	for _, verb := range []string{"write", "read", "send"} {
		for _, depth := range []string{"1", "8"} {
			t.Run(verb+",iodepth="+depth, func(t *testing.T) {
				server, client := twoHosts(t)
				fio := "fio --name=job --ioengine=rdma --port=7174 --bs=64k --size=1m"
				if verb == "send" {
					fio += " --verify=crc32c" // the server checks each block; it never sees those of a Write
				}
				s := server.serve(fio + " --rw=read --iodepth=16")
				client.start(fio+" --rw=write --do_verify=0 --hostname="+server4+" --verb="+verb+" --iodepth="+depth).passes(`err= 0`, `io=1024KiB`)
				s.passes(`err= 0`)
				if verb == "send" {
					s.printed(`READ: .* io=1024KiB`).never(`verify`)
				}
			})
		}
	}
}
