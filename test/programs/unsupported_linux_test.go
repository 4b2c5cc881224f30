//go:build programs

package programs

import "testing"

// A program that needs what the libraries lack says so and exits. It does not
// hang, crash or report success.
func TestUnsupportedProgramsFailCleanly(t *testing.T) {
	for _, line := range []string{
		"udaddy",
		"udaddy -s " + server4,
		"mckey -m 233.252.0.1 -b 192.0.2.1",
		"ibv_ud_pingpong -g 0",
		"ibv_uc_pingpong -g 0",
		"ibv_xsrq_pingpong -g 0",
		"rdma_xserver -c x",
		"udpong",
	} {
		t.Run(line, func(t *testing.T) {
			_, h := twoHosts(t)
			h.start(line).fails(`not supported|is supported|XRC Domain 95`)
		})
	}
}
