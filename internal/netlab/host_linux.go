package netlab

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"
	"sync"

	"github.com/vishvananda/netlink"
	"github.com/vishvananda/netns"
	"golang.org/x/sys/unix"
)

// A Host is a network namespace. It starts with loopback up, and with IPv6
// duplicate address detection and router solicitations off. Its methods may be
// called concurrently, but not with or after Close.
type Host struct {
	// Name labels the host in messages.
	Name string
	// Netlink reads and changes the host's links, routes, rules and neighbours.
	Netlink *netlink.Handle

	ns    netns.NsHandle
	close sync.Once
}

// Self returns the host in which this process runs. It fails unless [Inside].
func Self() (*Host, error) {
	return open("self", func() error { return nil })
}

// NewHost makes a host with no link but loopback. It fails unless [Inside].
func NewHost(name string) (*Host, error) {
	return open(name, func() error { return unix.Unshare(unix.CLONE_NEWNET) })
}

// open returns the host in which enter leaves its thread.
func open(name string, enter func() error) (*Host, error) {
	if !Inside() {
		return nil, errOutside
	}
	h := &Host{Name: name, ns: netns.None()}
	err := onSpareThread(func() (err error) {
		if err = enter(); err != nil {
			return err
		}
		if h.ns, err = netns.GetFromPath("/proc/thread-self/ns/net"); err != nil {
			return err
		}
		if h.Netlink, err = netlink.NewHandle(unix.NETLINK_ROUTE); err != nil {
			return err
		}
		for _, key := range []string{"all.accept_dad", "default.accept_dad", "default.router_solicitations"} {
			// The files are missing from a kernel without IPv6.
			if err = sysctl("net.ipv6.conf."+key, "0"); err != nil && !errors.Is(err, fs.ErrNotExist) {
				return err
			}
		}
		return h.Netlink.LinkSetUp(&netlink.Device{LinkAttrs: netlink.LinkAttrs{Name: "lo", Index: 1}})
	})
	if err != nil {
		h.Close()
		return nil, h.wrap("set up", err)
	}
	return h, nil
}

// Close lets go of the namespace. The kernel deletes it, with its links, once
// no process or socket is left in it.
func (h *Host) Close() {
	h.close.Do(func() {
		if h.Netlink != nil {
			h.Netlink.Close()
		}
		if h.ns.IsOpen() {
			_ = h.ns.Close()
		}
	})
}

// Do runs f on a thread inside the host and returns its error. Sockets that f
// opens stay in the host, wherever they are used later. Goroutines that f
// starts are not in the host.
func (h *Host) Do(f func() error) error {
	return onSpareThread(func() error {
		if err := h.enter(); err != nil {
			return err
		}
		return f()
	})
}

func (h *Host) enter() error { return h.wrap("enter", netns.Set(h.ns)) }

// Sysctl sets one of the host's kernel parameters, such as
// "net.ipv4.ip_forward". Only those under "net." belong to a host.
func (h *Host) Sysctl(key, value string) error {
	if !strings.HasPrefix(key, "net.") {
		return fmt.Errorf("netlab: sysctl %s would change the whole machine", key)
	}
	return h.wrap("set "+key, h.Do(func() error { return sysctl(key, value) }))
}

func sysctl(key, value string) error {
	return os.WriteFile("/proc/sys/"+strings.ReplaceAll(key, ".", "/"), []byte(value), 0)
}

// wrap says in which host, and doing what, err arose. It keeps nil.
func (h *Host) wrap(doing string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("netlab: host %s: %s: %w", h.Name, doing, err)
}
