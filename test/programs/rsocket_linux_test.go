//go:build programs

package programs

import (
	"bytes"
	"crypto/rand"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

// rstreamRow matches a whole row of rstream's results.
func rstreamRow(name string) string { return `^` + name + `\s.*s\s+[\d.]+\s+` + positive + `$` }

// rstream exits 0 after most failures, which it prints.
const rstreamFailure = `failed|rsend|rrecv|rpoll|rconnect|raccept|sockopt`

func TestRstream(t *testing.T) {
	for name, tt := range map[string]struct{ server, client, both string }{
		"nonblocking":  {"", "-s " + server4, "-T n"},
		"blocking":     {"", "-s " + server4, "-T b"},
		"async":        {"", "-s " + server4, "-T a"},
		"async,blocks": {"", "-s " + server4, "-T a -T b"},
		"resolve":      {"", "-s " + server4, "-T r"},
		"IPv6":         {"-b " + server6, "-s " + server6, "-T b"},
		"options":      {"-b " + server4, "-s " + server4 + " -b 192.0.2.1 -p 7471", "-T b -B 4096 -k 30"},
	} {
		t.Run(name, func(t *testing.T) {
			server, client := twoHosts(t)
			capture := server.Capture("eth0")
			args := " -T v -S 70001 -C 8 -I 2 " + tt.both
			s := server.serve("rstream " + tt.server + args)
			client.start("rstream " + tt.client + args).passes(rstreamRow("custom")).never(rstreamFailure)
			s.passes(rstreamRow("custom")).never(rstreamFailure)
			carriedByMPA(t, capture, 2*70001*8*2)
		})
	}
}

func TestRstreamLosesItsConnection(t *testing.T) {
	for _, spec := range []string{"cut:after=100ms", "port_down:after=3s"} {
		t.Run(spec, func(t *testing.T) {
			server, client := twoHosts(t)
			client.flags = append(client.flags, "--fail", spec)
			const args, reset = " -T b -S 1 -C 1 -I 1000000000", `^r(send|recv): Connection reset by peer$`
			s := server.serve("rstream" + args)
			client.start("rstream -s "+server4+args).fails(`^warpcm: fault: `, reset)
			s.fails(reset)
		})
	}
}

// randomFile makes a file of 3 MB, and returns its path.
func (h *host) randomFile(name string) string {
	data := make([]byte, 3_000_001)
	rand.Read(data)
	return h.writeFile(name, data)
}

func sameFiles(t *testing.T, original, copied string) {
	t.Helper()
	want, err := os.ReadFile(original)
	labtest.Check(t, err)
	got, err := os.ReadFile(copied)
	labtest.Check(t, err)
	if !bytes.Equal(got, want) {
		t.Errorf("the copy, of %d bytes, differs from the original, of %d", len(got), len(want))
	}
}

func TestRcopy(t *testing.T) {
	bothDevices(t, "twice", func(t *testing.T, server, client *host) {
		s := server.serve("rcopy") // it never exits
		for _, name := range []string{"first", "second"} {
			file := client.randomFile(name)
			client.start(fmt.Sprintf("rcopy %s %s:%s", file, server4, name)).passes(`closing\.\.\.done$`, `^3000001 bytes in `)
			sameFiles(t, file, filepath.Join(server.dir, name))
		}
		s.printed(`client: 192\.0\.2\.1$`).never(`error|unable|invalid`)
	})
}

// preloadRsockets makes the host's programs load Debian's librspreload, which turns their sockets into rsockets.
func (h *host) preloadRsockets() {
	found, _ := filepath.Glob("/usr/lib/*/rsocket/librspreload.so")
	if len(found) == 0 {
		labtest.Unavailable(h.t, "librspreload.so is not installed")
	}
	h.env = append(h.env, "LD_PRELOAD="+found[0])
}

// librspreload falls back to TCP without a word, so the capture must show that it has not.
func TestNetcatUnderRsocketsPreload(t *testing.T) {
	for name, tt := range map[string]struct{ server, client string }{
		"to the server": {"<empty >copy", "-q 0 <file"},
		"to the client": {"-q 0 <file", "<empty >copy"},
	} {
		t.Run(name, func(t *testing.T) {
			server, client := twoHosts(t)
			client.dir = server.dir
			labtest.Program(t, "nc.traditional")
			file, capture := server.randomFile("file"), server.Capture("eth0")
			server.writeFile("empty", nil)
			server.writeFile("server.sh", []byte("exec nc.traditional -n -l -p 7000 "+tt.server))
			server.writeFile("client.sh", []byte("exec nc.traditional -n "+server4+" 7000 "+tt.client))
			server.preloadRsockets()
			client.preloadRsockets()
			s := server.serve("sh server.sh")
			client.start("sh client.sh").passes()
			s.passes()
			sameFiles(t, file, filepath.Join(server.dir, "copy"))
			carriedByMPA(t, capture, 3_000_001)
		})
	}
}

// A forked child looks at every descriptor, which librspreload must not turn into calls of librdmacm.
func TestForkUnderRsocketsPreload(t *testing.T) {
	t.Parallel()
	h := newHost(t, "alone")
	h.preloadRsockets()
	h.writeFile("fork.pl", []byte(`socket(S, 2, 1, 0) or die; system("grep", "libwarpcm-core", "/proc/$$/maps")`))
	h.start("perl fork.pl").passes(`libwarpcm-core\.so$`)
}
