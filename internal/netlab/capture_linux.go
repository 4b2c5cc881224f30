package netlab

import (
	"encoding/binary"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// A capture reads from a ring shared with the kernel, because an ordinary user
// cannot give a socket a receive buffer that survives a burst.
const (
	blockSize   = 128 << 10 // holds the largest frame
	leastBlocks = 256
	blockMillis = 10        // the kernel hands over a partly filled block after this long
	maxCaptured = 256 << 20 // bytes; later frames count as lost
)

// A Frame is one captured packet, from its link-layer header on.
type Frame struct {
	Time     time.Time
	Outgoing bool // sent by the capturing host; always false on loopback
	Data     []byte
}

// A Capture records the frames that cross one link, in both directions.
type Capture struct {
	fd    int
	ring  []byte
	stop  chan struct{}
	done  chan struct{}
	close sync.Once

	mu     sync.Mutex // guards the ring and the fields below
	next   int        // the block that the kernel hands over next
	frames []Frame
	bytes  int // in frames
	read   int // frames taken from the ring
	queued int // frames put in the ring, when the kernel was last asked
	lost   int
}

// Capture starts to record a link's frames. To see them as a wire would carry
// them, call [Host.DisableOffloads] on both ends first. The ring holds about 16 MiB
// of large frames that have not been read yet, and burst bytes more.
func (h *Host) Capture(name string, burst int) (*Capture, error) {
	link, err := h.Netlink.LinkByName(name)
	if err != nil {
		return nil, h.wrap("capture on "+name, err)
	}
	c := &Capture{stop: make(chan struct{}), done: make(chan struct{})}
	if err := h.Do(func() (err error) {
		c.fd, err = unix.Socket(unix.AF_PACKET, unix.SOCK_RAW|unix.SOCK_CLOEXEC, 0)
		return err
	}); err != nil {
		return nil, h.wrap("capture on "+name, err)
	}
	blocks := leastBlocks + burst/(blockSize/2) // a large frame leaves the rest of its block empty
	if err := c.attach(link.Attrs().Index, blocks, link.Attrs().Flags&net.FlagLoopback != 0); err != nil {
		c.release()
		return nil, h.wrap("capture on "+name, err)
	}
	go c.run()
	return c, nil
}

func (c *Capture) attach(index, blocks int, loopback bool) (err error) {
	if err := unix.SetsockoptInt(c.fd, unix.SOL_PACKET, unix.PACKET_VERSION, unix.TPACKET_V3); err != nil {
		return err
	}
	if loopback { // where each frame passes twice
		if err := unix.SetsockoptInt(c.fd, unix.SOL_PACKET, unix.PACKET_IGNORE_OUTGOING, 1); err != nil {
			return err
		}
	}
	if err := unix.SetsockoptTpacketReq3(c.fd, unix.SOL_PACKET, unix.PACKET_RX_RING, &unix.TpacketReq3{
		Block_size: blockSize, Block_nr: uint32(blocks), Frame_size: blockSize, Frame_nr: uint32(blocks), Retire_blk_tov: blockMillis,
	}); err != nil {
		return err
	}
	if c.ring, err = unix.Mmap(c.fd, 0, blockSize*blocks, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED); err != nil {
		return err
	}
	all := binary.NativeEndian.Uint16([]byte{0, unix.ETH_P_ALL}) // in network order
	return unix.Bind(c.fd, &unix.SockaddrLinklayer{Protocol: all, Ifindex: index})
}

func (c *Capture) run() {
	defer close(c.done)
	tick := time.NewTicker(blockMillis * time.Millisecond)
	defer tick.Stop()
	for {
		select {
		case <-c.stop:
			return
		case <-tick.C:
			c.mu.Lock()
			c.drain()
			c.mu.Unlock()
		}
	}
}

// drain copies the frames out of each block that the kernel has handed over.
func (c *Capture) drain() {
	for {
		block := c.ring[c.next*blockSize:][:blockSize]
		head := (*unix.TpacketHdrV1)(unsafe.Pointer(&block[unsafe.Offsetof(unix.TpacketBlockDesc{}.Hdr)]))
		if atomic.LoadUint32(&head.Block_status)&unix.TP_STATUS_USER == 0 {
			return
		}
		rest := block[head.Offset_to_first_pkt:]
		for range head.Num_pkts {
			pkt := (*unix.Tpacket3Hdr)(unsafe.Pointer(&rest[0]))
			from := (*unix.RawSockaddrLinklayer)(unsafe.Pointer(&rest[unix.SizeofTpacket3Hdr]))
			c.read++
			if c.bytes += int(pkt.Snaplen); c.bytes > maxCaptured {
				c.lost++
			} else {
				c.frames = append(c.frames, Frame{
					Time:     time.Unix(int64(pkt.Sec), int64(pkt.Nsec)),
					Outgoing: from.Pkttype == unix.PACKET_OUTGOING,
					Data:     slices.Clone(rest[pkt.Mac:][:pkt.Snaplen]),
				})
			}
			rest = rest[pkt.Next_offset:]
		}
		atomic.StoreUint32(&head.Block_status, unix.TP_STATUS_KERNEL)
		c.next = (c.next + 1) % (len(c.ring) / blockSize)
	}
}

// Frames returns every frame that crossed the link before the call, oldest
// first, or an error if any was lost. It must not be called after Close.
func (c *Capture) Frames() ([]Frame, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	stats, err := unix.GetsockoptTpacketStatsV3(c.fd, unix.SOL_PACKET, unix.PACKET_STATISTICS)
	if err != nil {
		return nil, fmt.Errorf("netlab: capture: %w", err)
	}
	c.queued += int(stats.Packets - stats.Drops)
	c.lost += int(stats.Drops)
	err = settle(func() error {
		if c.drain(); c.read < c.queued {
			return fmt.Errorf("netlab: capture: the kernel withholds %d frames", c.queued-c.read)
		}
		return nil
	})
	if err == nil && c.lost > 0 {
		err = fmt.Errorf("netlab: capture: %d frames were lost", c.lost)
	}
	return slices.Clip(c.frames), err
}

// Close stops the capture.
func (c *Capture) Close() {
	c.close.Do(func() {
		close(c.stop)
		<-c.done
		c.release()
	})
}

func (c *Capture) release() {
	if c.ring != nil {
		_ = unix.Munmap(c.ring)
	}
	_ = unix.Close(c.fd)
}

// Pcap returns Ethernet frames as the contents of a pcap file.
func Pcap(frames []Frame) []byte {
	const (
		magic    = 0xa1b23c4d // times in nanoseconds
		version  = 2 | 4<<16
		ethernet = 1
	)
	var b []byte
	put := func(words ...uint32) {
		for _, w := range words {
			b = binary.LittleEndian.AppendUint32(b, w)
		}
	}
	put(magic, version, 0, 0, blockSize, ethernet)
	for _, f := range frames {
		put(uint32(f.Time.Unix()), uint32(f.Time.Nanosecond()), uint32(len(f.Data)), uint32(len(f.Data)))
		b = append(b, f.Data...)
	}
	return b
}
