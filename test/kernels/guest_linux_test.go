//go:build interop

package kernels

import (
	"errors"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/warpcm/warpcm/internal/netlab/labtest"
	"github.com/warpcm/warpcm/test/internal/vm"
)

// The tests share one guest for each of these.
var (
	linux61     = vm.Kernel{Series: "6.1"}
	linux612    = vm.Kernel{Series: "6.12"}
	withoutIPv6 = vm.Kernel{Series: "6.12", Args: "ipv6.disable=1"}
)

func TestMain(m *testing.M) {
	labtest.Roles(map[string]func([]string) error{"paths": printPaths})
	labtest.Main(m)
}

// The other tests would pass for the wrong reason on the wrong kernel.
func TestLinuxGuestsBootAsAsked(t *testing.T) {
	for name, k := range map[string]vm.Kernel{"6.1": linux61, "6.12": linux612, "without-IPv6": withoutIPv6} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			vm.Run(t, k, func(t *testing.T, self *labtest.Host) {
				if release := self.Run("uname", "-r"); !strings.HasPrefix(release, k.Series+".") {
					t.Errorf("the kernel is %s", release)
				}
				fd, err := unix.Socket(unix.AF_INET6, unix.SOCK_STREAM, 0)
				if err == nil {
					labtest.Check(t, unix.Close(fd))
				}
				if errors.Is(err, unix.EAFNOSUPPORT) != (k == withoutIPv6) {
					t.Errorf("opening an IPv6 socket gave the error %v", err)
				}
			})
		})
	}
}
