//go:build interop

package interop

import (
	"bytes"
	"crypto/md5"
	"crypto/rand"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
)

const (
	nvmeDiskSize  = 8 << 20
	nvmeKeepAlive = 10 * time.Second

	linuxTarget = ipv4 + "2"
	ourTarget   = ipv4 + "1"
	ourDisk     = "/dev/nvme0n1" // in the guest
)

// An nvmeLab is a guest that is both a target and a host, and examples/nvme facing it.
type nvmeLab struct {
	*guest
	program string
	file    string           // what our target serves
	target  *labtest.Process // ours
}

// TestLinuxNVMe runs the example's host against nvmet-rdma, and nvme-rdma against
// the example's target.
func TestLinuxNVMe(t *testing.T) {
	labtest.Run(t, func(t *testing.T, self *labtest.Host) {
		l := &nvmeLab{program: labtest.Build(t, "examples/nvme"), file: filepath.Join(t.TempDir(), "disk")}
		l.guest = boot(t, self, "stock")
		l.startLinuxTarget(t)
		labtest.Check(t, os.WriteFile(l.file, randomBytes(nvmeDiskSize), 0o600))
		l.startOurTarget(t)
		l.connectLinuxHost(t)
		finishIdling := l.idle(t)

		t.Run("our-host", l.testOurHost)
		t.Run("our-host-refused", l.testOurHostRefused)
		t.Run("our-target", l.testOurTarget)
		t.Run("keep-alive", finishIdling)
		t.Run("reconnect", l.testReconnect)
	})
}

func randomBytes(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.Read(b) // never fails
	return b
}

// startLinuxTarget exports two RAM disks, of which the first holds random bytes.
func (l *nvmeLab) startLinuxTarget(t *testing.T) {
	l.start(t, fmt.Sprintf(`set -e; modprobe nvmet-rdma; modprobe brd rd_nr=2 rd_size=%[1]d
		head -c %[2]d /dev/urandom >/tmp/random; dd if=/tmp/random of=/dev/ram0 bs=1M oflag=direct
		mount -t configfs none /sys/kernel/config; cd /sys/kernel/config/nvmet
		s=$PWD/subsystems/linux; mkdir $s subsystems/private ports/1; echo 1 >$s/attr_allow_any_host
		for i in 1 2; do n=$s/namespaces/$i; mkdir $n; printf /dev/ram$((i-1)) >$n/device_path; echo 1 >$n/enable; done
		cd ports/1; echo rdma >addr_trtype; echo ipv4 >addr_adrfam; echo %[3]s >addr_traddr; echo 4420 >addr_trsvcid
		ln -s $s ${s%%/*}/private subsystems/`, nvmeDiskSize>>10, nvmeDiskSize, linuxTarget))()
	l.awaitListener(t, 4420)
}

func (l *nvmeLab) startOurTarget(t *testing.T) {
	l.target = l.host.For(t).Start(exec.Command(l.program, "serve", "-nqn", "ours", ourTarget, l.file))
	l.target.Await("listening on")
}

func (l *nvmeLab) connectLinuxHost(t *testing.T) {
	l.start(t, fmt.Sprintf(`set -e; modprobe nvme-rdma
		echo transport=rdma,traddr=%s,nqn=ours,reconnect_delay=1,keep_alive_tmo=%.0f >/dev/nvme-fabrics
		until [ -b %s ]; do sleep 0.1; done`, ourTarget, nvmeKeepAlive.Seconds(), ourDisk))()
}

// command returns one of our host's commands, for Linux's subsystem.
func (l *nvmeLab) command(name string, flags ...string) *exec.Cmd {
	return exec.Command(l.program, append(append([]string{name, "-nqn", "linux"}, flags...), linuxTarget)...)
}

// checkSum compares data with a file or a disk of the guest, past its page cache.
func (l *nvmeLab) checkSum(t *testing.T, data []byte, path string) {
	t.Helper()
	out := l.start(t, "f="+path+"; [ -b $f ] && direct=iflag=direct; dd if=$f bs=1M $direct status=none | md5sum")()
	if want := fmt.Sprintf("%x ", md5.Sum(data)); !strings.HasPrefix(out, want) {
		t.Errorf("the checksum of Linux's %s is %.33s, want %s", path, out, want)
	}
}

func (l *nvmeLab) served(t *testing.T) []byte {
	data, err := os.ReadFile(l.file)
	labtest.Check(t, err)
	return data
}

func (l *nvmeLab) testOurHost(t *testing.T) {
	self := l.host.For(t)
	out := self.Start(l.command("identify", "-depth", "1024", "-transfer", "8M")).Succeed()
	for _, want := range []string{`"Linux"`, "127 in flight, of 1048576 bytes; writes of up to 4096", "namespace 2  8388608 bytes in blocks of 512"} {
		if !strings.Contains(out, want) {
			t.Errorf("identify printed no %q:\n%s", want, out)
		}
	}

	disk := []byte(self.Start(l.command("read", "-transfer", "8M")).Succeed())
	l.checkSum(t, disk, "/dev/ram0")
	for _, w := range []struct {
		offset, length int
		flags          []string
	}{
		{0, 1 << 20, []string{"-depth", "1024", "-transfer", "4K"}},       // in the capsule, with the queue full
		{1 << 20, 2 << 20, []string{"-depth", "1024", "-transfer", "8K"}}, // by key
		{3<<20 + 7, 4<<20 + 1000, []string{"-transfer", "8M", "-fua"}},    // and with parts of blocks
	} {
		data := randomBytes(w.length)
		copy(disk[w.offset:], data)
		cmd := l.command("write", append(w.flags, "-offset", fmt.Sprint(w.offset))...)
		cmd.Stdin = bytes.NewReader(data)
		self.Start(cmd).Succeed()
	}
	l.checkSum(t, disk, "/dev/ram0")
}

func (l *nvmeLab) testOurHostRefused(t *testing.T) {
	for want, flags := range map[string][]string{
		"invalid connect parameter (NVMe status 0x182): the subsystem's NQN": {"-nqn", "absent"},
		"host not allowed (NVMe status 0x184)":                               {"-nqn", "private"},
		"namespace 3 is not active":                                          {"-namespace", "3"},
		"invalid namespace or format (NVMe status 0xb)":                      {"-namespace", "4294967295"},
	} {
		if p := l.host.For(t).Start(l.command("read", flags...)); p.Exit() != 1 || !strings.Contains(p.Stderr(), want) {
			t.Errorf("with %q the host said %q, want %q", flags, p.Stderr(), want)
		}
	}
}

func (l *nvmeLab) testOurTarget(t *testing.T) {
	l.checkSum(t, l.served(t), ourDisk)
	// Small writes come in their capsules, and the page cache writes many large ones at once.
	l.start(t, fmt.Sprintf(`set -e; dd if=/tmp/random of=%[1]s bs=512 count=16 oflag=direct
		dd if=/tmp/random of=%[1]s bs=4K skip=2 seek=2 count=62 oflag=direct
		dd if=/tmp/random of=%[1]s bs=256K skip=1 seek=1 conv=fsync`, ourDisk))()
	l.checkSum(t, l.served(t), "/tmp/random")
}

// idle connects our host, which then waits for its input. The function that it returns
// checks that this association and that of Linux's host have outlived their timers.
func (l *nvmeLab) idle(t *testing.T) (finish func(*testing.T)) {
	r, w, err := os.Pipe()
	labtest.Check(t, err)
	defer r.Close()
	cmd := l.command("write", "-namespace", "2", "-keep-alive", nvmeKeepAlive.String())
	cmd.Stdin = r
	writer := l.host.Start(cmd)
	l.start(t, "until dmesg | grep -q 'nvmet: creating'; do sleep 0.1; done")()
	expired := time.After(nvmeKeepAlive + 2*time.Second)

	return func(t *testing.T) {
		<-expired
		disk := make([]byte, nvmeDiskSize)
		_, err := w.Write(disk[:copy(disk, "still connected")])
		labtest.Check(t, err)
		w.Close()
		if writer.Exit() != 0 {
			t.Errorf("our host said %q", writer.Stderr())
		}
		l.checkSum(t, disk, "/dev/ram1")
		if log := l.target.Stderr(); strings.Count(log, "\n") != 1 {
			t.Errorf("our target saw more than one controller connect:\n%s", log)
		}
	}
}

// testReconnect kills our target while one dd is halfway and has writes in flight,
// and starts a new one.
func (l *nvmeLab) testReconnect(t *testing.T) {
	const half = nvmeDiskSize / 2
	zeros := make([]byte, nvmeDiskSize)
	labtest.Check(t, os.WriteFile(l.file, zeros, 0o600))
	finishWriting := l.start(t, fmt.Sprintf(`{ head -c %d /tmp/random; until [ -e /tmp/go ]; do sleep 0.1; done; tail -c %[1]d /tmp/random; } |
		dd of=%s bs=1M iflag=fullblock oflag=direct conv=fsync`, half, ourDisk))
	labtest.Eventually(t, func() error {
		for offset, data := 0, l.served(t); offset < half; offset += 4096 {
			if bytes.Equal(data[offset:][:4096], zeros[:4096]) {
				return fmt.Errorf("offset %d is not written yet", offset)
			}
		}
		return nil
	})
	awaitWrites := func(count string) string {
		return fmt.Sprintf("until awk '{ n += $2 } END { exit !(n %s) }' /sys/block/nvme*/inflight; do sleep 0.1; done", count)
	}
	l.start(t, awaitWrites("== 0"))()
	labtest.Check(t, l.target.Signal(syscall.SIGSTOP))
	l.start(t, "touch /tmp/go; "+awaitWrites("> 0"))()
	labtest.Check(t, l.target.Signal(syscall.SIGKILL))
	l.target.Exit()
	if !bytes.Equal(l.served(t)[half:], zeros[half:]) {
		t.Fatal("the first target wrote some of the second half")
	}

	l.startOurTarget(t)
	finishWriting()
	l.checkSum(t, l.served(t), "/tmp/random")
	l.start(t, "dmesg | grep 'nvme0: Successfully reconnected'")()

	l.start(t, "echo 1 >/sys/class/nvme/nvme0/delete_controller")()
	l.target.Await(`(?s)controller connected.*controller ended`)
	if log := l.target.Stderr(); strings.Count(log, "\n") != 2 {
		t.Errorf("the second target saw more than one controller come and go:\n%s", log)
	}
}
