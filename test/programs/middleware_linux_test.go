//go:build programs

package programs

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

func TestLibfabric(t *testing.T) {
	bothDevices(t, "fi_info", func(_ *testing.T, h, _ *host) {
		h.start("fi_info -p verbs -t FI_EP_MSG").passes(`^provider: verbs$`, `^\s+domain: warp0$`)
	})
	for name, flags := range map[string]string{"msg": "-p verbs -e msg", "rdm": "-p verbs;ofi_rxm -e rdm"} {
		// rdm sends the larger size by a Read.
		for label, size := range map[string]string{"1k": "1024", "1m": "1048576"} {
			bothDevices(t, name+","+label, func(_ *testing.T, server, client *host) {
				line := "fi_pingpong -I 10 -c -S " + size + " " + flags
				row := `^` + label + `\s+10\s+=10\s`
				s := server.start(line).awaitPort(47592)
				client.start(line + " " + server4).passes(row)
				s.passes(row)
			})
		}
	}
}

// useDAPL names uDAPL's rdma_cm provider "warp".
func useDAPL(hosts ...*host) {
	for _, h := range hosts {
		conf := h.writeFile("dat.conf", []byte(`warp u2.0 nonthreadsafe default libdaplofa.so.2 dapl.2.0 "eth0 0" ""`+"\n"))
		h.env = append(h.env, "DAT_OVERRIDE="+conf)
	}
}

func TestDAPL(t *testing.T) {
	for name, flags := range map[string]string{"plain": "", "polling": "-p", "CNO": "-c", "checkedWrites": "-W -D -B 20"} {
		bothDevices(t, name, func(_ *testing.T, server, client *host) {
			useDAPL(server, client)
			line := "dtest -P warp -b 4096 " + flags
			s := server.serve(line)
			client.start(line + " -h " + server4).passes(`Complete\. PASSED`).never(`FAILED|ERR`)
			s.passes(`Complete\. PASSED`).never(`FAILED|ERR`)
		})
	}
}

func TestISER(t *testing.T) {
	const (
		target    = "iqn.2026-01.example:target"
		initiator = "iqn.2026-01.example:initiator"
		written   = 256 * 512 // the test writes from 1 to 256 blocks of 0xa6, at each end of the disk
	)
	bothDevices(t, "tgtd", func(t *testing.T, server, client *host) {
		disk := server.writeFile("disk", make([]byte, 32<<20))
		server.env = append(server.env, "TGT_IPC_SOCKET="+filepath.Join(server.dir, "tgtd"))
		// Left alone, the TCP portal would take iSER's port.
		server.start("tgtd -f --iscsi portal=127.0.0.1:3262 --iser pool_sz_mb=128").awaitPort(3260)
		for _, args := range []string{
			"--op new --mode target -T " + target,
			"--op new --mode logicalunit --lun 1 -b " + disk,
			"--op bind --mode target -I ALL",
			"--op bind --mode target -Q " + initiator,
		} {
			server.startPlain(labtest.Program(t, "tgtadm"), strings.Fields("--lld iser --tid 1 "+args)...).passes()
		}

		run := func(test string) *job {
			return client.start("iscsi-test-cu -i " + initiator + " -d -t SCSI." + test + " iser://" + server4 + "/" + target + "/1")
		}
		run("Write10.Simple").passes(`asserts\s+768\s+768\s+768\s+0\s`)
		data, err := os.ReadFile(disk)
		labtest.Check(t, err)
		want := bytes.Repeat([]byte{0xa6}, written)
		if !bytes.HasPrefix(data, append(want, 0)) || !bytes.HasSuffix(data, append([]byte{0}, want...)) {
			t.Error("the disk does not hold what was written")
		}
		run("Read10.Simple").passes(`asserts\s+512\s+512\s+512\s+0\s`)
	})
}
