package e2e

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab"
	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/transport"
)

// RDMAP's opcodes, and the length of the headers that come with each.
const opWrite, opReadRequest, opReadResponse, opSend = 0, 1, 2, 3

var headerSize = map[int]int{opWrite: 14, opReadRequest: 46, opReadResponse: 14, opSend: 18}

// An fpdu is what tshark makes of one.
type fpdu struct {
	active        bool // who sent it
	opcode, ulpdu int
}

// TestTsharkDecodesARun has a decoder that shares nothing with warpcm read its
// traffic.
func TestTsharkDecodesARun(t *testing.T) {
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		// At MTU 1500 the MSS is 1448. An FPDU's length and CRC take 6 of that.
		const size, mulpdu = 5000, 1442
		labtest.Program(t, "tshark")
		peer := labtest.NewHost(t, "peer")
		labtest.Pair(self, peer, 1500)
		self.DisableOffloads("eth0")
		peer.DisableOffloads("eth0")
		capture := self.Capture("eth0")
		runJob(t, self, peer, "192.0.2.2:7174", size)

		file := filepath.Join(t.TempDir(), "run.pcap")
		labtest.Check(t, os.WriteFile(file, netlab.Pcap(capture.Frames()), 0o644))
		tshark := func(args ...string) string {
			return self.Run("tshark", append([]string{"-n", "-r", file, "-o", "tcp.try_heuristic_first:TRUE",
				"-o", "tcp.reassemble_out_of_order:TRUE",
				// These would take our Sends for their own.
				"--disable-protocol", "rpcordma", "--disable-protocol", "smb_direct"}, args...)...)
		}
		fpdus := parseFPDUs(t, tshark("-Y", "iwarp_mpa.fpdu", "-T", "fields",
			"-e", "ip.src", "-e", "iwarp_rdma.opcode", "-e", "iwarp_mpa.ulpdulength"))
		text := tshark("-V", "-O", "iwarp_mpa")

		for phrase, want := range map[string]int{
			"Request frame header": 1, "Reply frame header": 1, "Revision: 2": 2,
			"Good CRC": len(fpdus), "Bad CRC": 0, "Malformed": 0,
		} {
			if got := strings.Count(text, phrase); got != want {
				t.Errorf("tshark says %q %d times, want %d", phrase, got, want)
			}
		}
		if nop := (fpdu{true, opWrite, headerSize[opWrite]}); fpdus[0] != nop {
			t.Errorf("the first FPDU is %+v, want the nop %+v", fpdus[0], nop)
		}
		if longest := slices.MaxFunc(fpdus, func(a, b fpdu) int { return a.ulpdu - b.ulpdu }); longest.ulpdu != mulpdu {
			t.Errorf("the longest FPDU is %+v, want one of the MULPDU, %d", longest, mulpdu)
		}
		// Counting the payload shows that tshark missed no FPDU. Besides the
		// data, each side Sends two descriptions of memory and two single bytes.
		want := map[int]int{opSend: size + 2*transport.RemoteSize + 2, opWrite: size, opReadRequest: 0, opReadResponse: size}
		for _, active := range []bool{true, false} {
			got := make(map[int]int)
			for _, f := range fpdus {
				if f.active == active {
					got[f.opcode] += f.ulpdu - headerSize[f.opcode]
				}
			}
			if !maps.Equal(got, want) {
				t.Errorf("active %v: the payload by opcode is %v, want %v", active, got, want)
			}
		}
	})
}

// parseFPDUs reads tshark's fields: a line for each packet, with its source and
// the lists of its FPDUs' opcodes and lengths.
func parseFPDUs(t *testing.T, text string) []fpdu {
	numbers := func(list string) (ns []int) {
		for s := range strings.SplitSeq(list, ",") {
			n, err := strconv.ParseInt(s, 0, 0)
			labtest.Check(t, err)
			ns = append(ns, int(n))
		}
		return ns
	}
	var fpdus []fpdu
	for line := range strings.Lines(text) {
		fields := strings.Fields(line)
		if len(fields) != 3 || strings.Count(fields[1], ",") != strings.Count(fields[2], ",") {
			t.Fatalf("tshark did not find RDMAP in each FPDU: %q", line)
		}
		lengths := numbers(fields[2])
		for i, opcode := range numbers(fields[1]) {
			fpdus = append(fpdus, fpdu{fields[0] == "192.0.2.1", opcode, lengths[i]})
		}
	}
	if len(fpdus) == 0 {
		t.Fatal("tshark found no FPDU")
	}
	return fpdus
}
