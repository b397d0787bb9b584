package rdma

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"slices"
	"sort"
	"sync"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/rocedisk/rocedisk/rdma/internal/wire"
)

// SimConfig describes a simulated link.
type SimConfig struct {
	// Seed decides the keys, queue pair numbers, random PSNs and corrupted bits.
	Seed uint64
	// Latency is the time one way, 10 µs if zero.
	Latency time.Duration
	// PacketTime is how long a device takes to send one packet, 1 µs if zero.
	PacketTime time.Duration
	// PSNsNearWrap makes [Device.RandomPSN] give one of the last 64 before the wrap.
	PSNsNearWrap bool
	// Link, if set, decides the fate of each packet as it is sent. It runs
	// under the sending device's lock, as [Config.Trace] does.
	Link func(*Packet) Fate
}

// A Sim is a network in virtual time. Devices opened with it in their [Config]
// use no socket and no goroutine: they receive, time out and run handlers only
// inside Step. The same seed and the same calls give the same run.
//
// One goroutine at a time may call Step, Run or RunFor.
type Sim struct {
	config SimConfig
	now    atomic.Int64

	mu       sync.Mutex // taken after a device's lock
	random   *rand.Rand
	ports    []*simPort
	inFlight []simPacket // by arrival
}

type simPacket struct {
	arrival time.Duration
	flow    wire.Flow
	bytes   []byte
}

// NewSim returns a network with no devices, at time zero.
func NewSim(config SimConfig) *Sim {
	config.Latency = cmp.Or(config.Latency, 10*time.Microsecond)
	config.PacketTime = cmp.Or(config.PacketTime, time.Microsecond)
	return &Sim{config: config, random: rand.New(rand.NewPCG(config.Seed, 0))}
}

// Now returns the virtual time.
func (s *Sim) Now() time.Duration { return time.Duration(s.now.Load()) }

// Next returns the time of the next arrival or timer, or false if the network is idle.
func (s *Sim) Next() (time.Duration, bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	at, _ := s.nextLocked()
	return at, at != never
}

// nextLocked also returns the port whose timer is next, unless a packet is.
func (s *Sim) nextLocked() (at time.Duration, due *simPort) {
	at = never
	if len(s.inFlight) > 0 {
		at = s.inFlight[0].arrival
	}
	for _, port := range s.ports {
		if deadline := time.Duration(port.device.deadline.Load()); deadline < at {
			at, due = deadline, port
		}
	}
	return max(at, s.Now()), due
}

// Step moves time to the next arrival or timer and lets one device act on it.
// It reports false if the network is idle.
func (s *Sim) Step() bool { return s.stepBy(never - 1) }

func (s *Sim) stepBy(limit time.Duration) bool {
	s.mu.Lock()
	at, port := s.nextLocked()
	if at > limit {
		s.mu.Unlock()
		return false
	}
	s.now.Store(int64(at))
	if port == nil {
		packet := s.inFlight[0]
		s.inFlight = s.inFlight[1:]
		if port = s.portFor(packet.flow.Dst, wire.PeekDestQP(packet.bytes)); port != nil {
			port.arrived = &packet
		}
	}
	s.mu.Unlock()
	if port != nil {
		port.device.turn()
	}
	return true
}

// Run steps until the network is idle, which with endless retries is never.
func (s *Sim) Run() {
	for s.Step() {
		continue
	}
}

// RunFor steps through the next d of virtual time.
func (s *Sim) RunFor(d time.Duration) {
	end := s.Now() + max(d, 0)
	for s.stepBy(end) {
		continue
	}
	s.now.Store(int64(end))
}

func (s *Sim) portFor(addr netip.AddrPort, qpn QPN) *simPort {
	for _, port := range s.ports {
		if port.addr == addr && int(qpn)%port.device.groupSize == port.device.index {
			return port
		}
	}
	return nil
}

func (s *Sim) open(config Config, n int) ([]*Device, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	addr := config.Addr
	if addr.Addr().IsUnspecified() {
		return nil, invalid("a simulated device needs an address of its own, not %v", addr.Addr())
	}
	taken := func() bool {
		return slices.ContainsFunc(s.ports, func(port *simPort) bool { return port.addr == addr })
	}
	for port := uint16(49152); config.Addr.Port() == 0 && (addr.Port() == 0 || taken()); port++ {
		addr = netip.AddrPortFrom(addr.Addr(), port)
	}
	if taken() {
		return nil, fmt.Errorf("listen on simulated %v: %w", addr, syscall.EADDRINUSE)
	}
	group := make([]*Device, n)
	for i := range group {
		port := &simPort{sim: s, addr: addr, buffer: 2 * config.SocketBuffer}
		port.device = newDevice(config, port, s.Now, rand.NewPCG(s.random.Uint64(), 0), i, n)
		s.ports, group[i] = append(s.ports, port), port.device
	}
	return group, nil
}

// A simPort is a device's link to a Sim.
type simPort struct {
	sim       *Sim
	device    *Device
	addr      netip.AddrPort
	buffer    int
	busyUntil time.Duration
	arrived   *simPacket // for the turn that Step is about to run
}

func (p *simPort) Addr() netip.AddrPort           { return p.addr }
func (p *simPort) FD() int                        { return -1 }
func (p *simPort) Buffer() int                    { return p.buffer }
func (p *simPort) Reserve(*wire.Flow, int) uint16 { return 0 }
func (p *simPort) Flush()                         {}
func (p *simPort) SendFailures() uint64           { return 0 }

func (p *simPort) Receive(deliver func(*wire.Flow, uint16, []byte)) {
	if packet := p.arrived; packet != nil {
		p.arrived = nil
		deliver(&packet.flow, 0, packet.bytes)
	}
}

func (p *simPort) Queue(flow *wire.Flow, head, payload, trailer []byte) {
	s := p.sim
	var fate Fate
	if s.config.Link != nil {
		fate = s.config.Link(newPacket(flow, 0, head, payload, trailer))
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	p.busyUntil = max(p.busyUntil, s.Now()) + s.config.PacketTime
	for range fate.copies() {
		packet := simPacket{arrival: p.busyUntil + s.config.Latency + fate.Delay, flow: *flow, bytes: slices.Concat(head, payload, trailer)}
		if fate.Corrupt {
			flipBit(packet.bytes, s.random)
		}
		place := sort.Search(len(s.inFlight), func(i int) bool { return s.inFlight[i].arrival > packet.arrival })
		s.inFlight = slices.Insert(s.inFlight, place, packet)
	}
}

func (p *simPort) Close() {
	p.sim.mu.Lock()
	defer p.sim.mu.Unlock()
	p.sim.ports = slices.DeleteFunc(p.sim.ports, func(other *simPort) bool { return other == p })
}
