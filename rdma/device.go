package rdma

import (
	"cmp"
	cryptorand "crypto/rand"
	"fmt"
	"math/rand/v2"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rocedisk/rocedisk/rdma/internal/udp"
	"github.com/rocedisk/rocedisk/rdma/internal/wire"
)

const (
	defaultBusyPoll     = 50 * time.Microsecond
	defaultSocketBuffer = 4 << 20
	maxSocketBuffer     = 1 << 29
	maxGroup            = 64
)

// Config says how to open a [Device]. Only Addr is required.
type Config struct {
	// Addr is the UDP address to bind. Port 0 picks a free one, which suits
	// peers that use this package; kernels and cards send only to [Port].
	// The address "::" takes both IPv4 and IPv6.
	Addr netip.AddrPort
	// BusyPoll is how long to keep polling after traffic before sleeping.
	// Zero means 50 µs, and a negative value turns polling off.
	BusyPoll time.Duration
	// SocketBuffer is the size in bytes to ask for each socket buffer, 4 MiB
	// if zero. It bounds the packets in flight: see [Device.Capacity].
	SocketBuffer int
	// NoOffload does without UDP segmentation and receive offload, so that a
	// capture on this host shows packets as a cable would.
	NoOffload bool
	// Trace, if set, sees all that the engine does. It runs under the device's
	// lock, so it must be quick and must not call the device or its objects.
	Trace func(*Trace)
	// Sim, if set, puts the device on a simulated link in place of a socket.
	Sim *Sim
}

// A link carries a device's packets: a UDP socket, or a port of a [Sim].
// [udp.Socket] documents the methods.
type link interface {
	Addr() netip.AddrPort
	FD() int
	Buffer() int
	Receive(deliver func(flow *wire.Flow, position uint16, packet []byte))
	Reserve(flow *wire.Flow, size int) (id uint16)
	Queue(flow *wire.Flow, head, payload, trailer []byte)
	Flush()
	SendFailures() uint64
	Close()
}

// A Device is one RoCEv2 port: a socket and the engine behind it. A goroutine
// of its own serves peers until Close.
type Device struct {
	config    Config
	link      link
	clock     func() time.Duration
	index     int // in its group; its QPNs are index modulo groupSize
	groupSize int
	closing   chan struct{}
	loop      *packetLoop  // nil on a Sim
	deadline  atomic.Int64 // when the next turn is due, by clock
	deliver   func(*wire.Flow, uint16, []byte)

	// mu guards the fields below and every PD, MR, CQ and QP of the device.
	// Whoever holds it does the engine's work: see enter and leave.
	mu         sync.Mutex
	closed     bool
	now        time.Duration
	random     *rand.Rand
	qps        map[QPN]*QP
	qpsByAge   []*QP // for walks, whose order must not vary between runs
	mrs        map[RKey]*MR
	ready      ring[*QP]     // may have something to send
	nextTimer  time.Duration // no queue pair's timer is earlier
	held       heldPackets
	notices    ring[notice]
	overrunCQs []*CQ
	events     chan AsyncEvent
	counters   [counterCount]uint64
	codec      codec
	// onManagement takes the datagrams that arrive for QP 1. It runs under mu.
	onManagement func(flow *wire.Flow, p *wire.Packet)
	cm           *manager // nil until the first Listen or Dial
}

// Open opens a device.
func Open(config Config) (*Device, error) {
	group, err := OpenGroup(config, 1)
	if err != nil {
		return nil, err
	}
	return group[0], nil
}

// OpenGroup opens n devices on one address. They share no socket, lock or
// goroutine, so they can use n cores; the kernel steers each packet to the
// device that owns its queue pair. It steers a received train as a whole, so a
// peer must not reach two of them from one UDP port.
func OpenGroup(config Config, n int) ([]*Device, error) {
	switch {
	case !config.Addr.IsValid():
		return nil, invalid("Config.Addr is not set")
	case n < 1 || n > maxGroup:
		return nil, invalid("a group has 1 to %d devices, not %d", maxGroup, n)
	case config.SocketBuffer < 0 || config.SocketBuffer > maxSocketBuffer:
		return nil, invalid("a socket buffer has at most %d bytes, not %d", maxSocketBuffer, config.SocketBuffer)
	}
	config.Addr = unmap(config.Addr)
	config.BusyPoll = cmp.Or(config.BusyPoll, defaultBusyPoll)
	config.SocketBuffer = cmp.Or(config.SocketBuffer, defaultSocketBuffer)
	if config.Sim != nil {
		return config.Sim.open(config, n)
	}
	sockets, err := udp.Open(udp.Options{Addr: config.Addr, Buffer: config.SocketBuffer, NoOffload: config.NoOffload}, n)
	if err != nil {
		return nil, err
	}
	group := make([]*Device, n)
	for i, socket := range sockets {
		var seed [32]byte
		_, _ = cryptorand.Read(seed[:]) // never fails
		group[i] = newDevice(config, socket, monotonic, rand.NewChaCha8(seed), i, n)
	}
	for _, d := range group {
		if err := d.startLoop(); err != nil {
			for _, d := range group {
				_ = d.Close()
			}
			return nil, err
		}
	}
	return group, nil
}

func newDevice(config Config, link link, clock func() time.Duration, random rand.Source, index, groupSize int) *Device {
	d := &Device{
		config: config, link: link, clock: clock, index: index, groupSize: groupSize,
		closing:   make(chan struct{}),
		random:    rand.New(random),
		qps:       map[QPN]*QP{},
		mrs:       map[RKey]*MR{},
		events:    make(chan AsyncEvent, eventBacklog),
		nextTimer: never,
	}
	d.deliver = d.arrive
	d.deadline.Store(int64(never))
	return d
}

// Addr returns the address that the device is bound to.
func (d *Device) Addr() netip.AddrPort { return d.link.Addr() }

// Close destroys the device and its queue pairs, with no completions. Calls
// that are waiting, and later ones, fail with [net.ErrClosed]. It must not be
// called from a completion or event handler.
func (d *Device) Close() error {
	d.mu.Lock()
	if d.closed {
		d.mu.Unlock()
		return nil
	}
	for len(d.qpsByAge) > 0 {
		d.qpsByAge[0].destroy()
	}
	d.closed = true
	close(d.closing)
	d.mu.Unlock()
	if d.loop != nil {
		d.loop.stop()
	}
	d.link.Close()
	return nil
}

// RandomPSN returns a first PSN that a stranger cannot guess. On a [Sim] it
// follows the seed.
func (d *Device) RandomPSN() PSN {
	d.mu.Lock()
	defer d.mu.Unlock()
	if sim := d.config.Sim; sim != nil && sim.config.PSNsNearWrap {
		return wire.Mask24 - PSN(d.random.IntN(64))
	}
	return PSN(d.random.Uint32() & wire.Mask24)
}

// Capacity returns how many full packets the device's socket buffer holds. RC
// assumes a lossless link, so its peers together should keep no more in
// flight: see [QP.SetPeerWindow].
func (d *Device) Capacity(mtu MTU) int { return capacity(d.link.Buffer(), mtu) }

func capacity(buffer int, mtu MTU) int {
	// The kernel charges a lone datagram for a power of two above its size
	// plus its sk_buff, and is late to credit up to a quarter of the buffer.
	cost := max(2*int(mtu), 1024) + 256
	return max(1, buffer*3/4/cost)
}

// BufferHint says how to lift the limit if the socket buffer is small enough
// to slow bulk transfers, and is otherwise empty.
func (d *Device) BufferHint() string {
	granted := d.link.Buffer() / 2
	switch {
	case granted >= defaultSocketBuffer/4:
		return ""
	case granted >= d.config.SocketBuffer:
		return fmt.Sprintf("socket buffers of %d KiB slow bulk transfers; ask for %d MiB, and have net.core.rmem_max allow it",
			granted>>10, defaultSocketBuffer>>20)
	default:
		return fmt.Sprintf("this host limits socket buffers to %d KiB, which slows bulk transfers; run: sudo sysctl -w net.core.rmem_max=%d net.core.wmem_max=%[2]d",
			granted>>10, defaultSocketBuffer)
	}
}

func unmap(addr netip.AddrPort) netip.AddrPort {
	return netip.AddrPortFrom(addr.Addr().Unmap(), addr.Port())
}

// verbError is a refused call. It matches the errno that libibverbs would give.
type verbError struct {
	errno syscall.Errno
	text  string
}

func (e *verbError) Error() string { return "rdma: " + e.text }
func (e *verbError) Unwrap() error { return e.errno }

func invalid(format string, args ...any) error {
	return &verbError{syscall.EINVAL, fmt.Sprintf(format, args...)}
}

var errClosed = fmt.Errorf("rdma: %w", net.ErrClosed)
