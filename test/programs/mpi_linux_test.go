//go:build programs

package programs

import (
	"fmt"
	"os/exec"
	"path/filepath"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// This is not run with --iwarp. libfabric then offers no remote CQ data, and without
// that Open MPI 4.1 hangs in MPI_Ssend, on libfabric's own tcp provider too.
func TestOpenMPI(t *testing.T) {
	const (
		mpirun = "orterun -n 4 --oversubscribe --bind-to none --mca plm_rsh_agent sh " +
			"--mca pml cm --mca mtl ofi --mca mtl_ofi_provider_include verbs;ofi_rxm --mca btl self "
		sizes = 1 + 1000 + 50001 + 1000003 // of the messages in mpi.c
		// Each is sent 8 times blocking, 12 times nonblocking, and 3 times to a probe.
		pointToPoint = (8 + 12 + 3) * sizes
		// The broadcast, the allgather and the alltoall cannot do with less.
		collective = (3 + 12 + 12) * sizes
	)
	program := filepath.Join(labtest.TempDir(t), "mpi")
	build := exec.CommandContext(t.Context(), labtest.Program(t, "mpicc"), "-O2", "-Wall", "-Wextra", "-Werror", "-o", program, "testdata/mpi.c")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("mpicc: %v\n%s", err, out)
	}
	// libfabric ignores a host that has only loopback addresses, but the ranks' traffic crosses lo.
	h, _ := twoHosts(t)
	h.env = append(h.env, "TMPDIR="+h.dir)
	capture := h.CaptureBulk("lo", pointToPoint+collective)
	h.start(mpirun+program).passes(
		`^ok blocking\nok nonblocking\nok unexpected\nok broadcast\nok allgather\nok alltoall\nok allreduce$`,
		fmt.Sprintf(`^4 ranks received %d bytes point to point$`, pointToPoint),
	).never(`FAIL`)
	carriedByMPA(t, capture, pointToPoint+collective)
}
