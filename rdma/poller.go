package rdma

import (
	"os"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rocedisk/rocedisk/rdma/internal/udp"
)

// The states of a Poller.
const (
	pollerAwake int32 = iota
	pollerAsleep
	pollerWoken
)

// A Poller lets one goroutine do the work of devices itself, beside a
// descriptor of its own. Waking another thread costs more than a round trip on
// a fast link, and this saves two such hand-offs per request. Using one is
// optional: a device's own goroutine stands by while [Device.Poll] is being
// called, and takes over within 100 ms of the last call, or at a [CQ.Wait].
//
// Only Wake and Crowded may be called from other goroutines.
type Poller struct {
	polling busyPolling
	state   atomic.Int32
	fds     []unix.PollFd
	simBell chan struct{} // takes the place of bell on a Sim

	bellMu sync.Mutex // keeps a late Wake off a closed descriptor
	bell   int        // an eventfd
}

// NewPoller returns a poller for devices that are configured like d.
func NewPoller(d *Device) (*Poller, error) {
	if d.config.Sim != nil {
		return &Poller{bell: -1, simBell: make(chan struct{}, 1)}, nil
	}
	bell, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	return &Poller{polling: busyPolling{limit: d.config.BusyPoll}, bell: bell}, nil
}

// Poll handles the packets and timers that are due, and runs the completion
// and event handlers, all on the calling goroutine. It does not block. On a
// [Sim], where only the simulation moves a device, it does nothing.
func (d *Device) Poll() {
	if d.loop != nil {
		d.loop.driven.Store(true)
		d.turn()
	}
}

// Wait blocks until one of the devices needs a [Device.Poll], Wake is called,
// or fd is ready for one of the poll(2) events. It returns the events of fd
// that are ready, and may return early. A negative fd is ignored, as are the
// devices and fd on a [Sim].
func (p *Poller) Wait(devices []*Device, fd int, events int16) (ready int16) {
	if p.simBell != nil {
		<-p.simBell
		return 0
	}
	deadline := never
	for _, d := range devices {
		deadline = min(deadline, time.Duration(d.deadline.Load()))
	}
	fds := p.watch(devices, fd, events)
	p.wait(fds, deadline, true)
	return fds[1].Revents
}

// watch lists the bell, then fd, then the devices' sockets.
func (p *Poller) watch(devices []*Device, fd int, events int16) []unix.PollFd {
	p.fds = append(p.fds[:0], unix.PollFd{Fd: int32(p.bell), Events: unix.POLLIN}, unix.PollFd{Fd: int32(fd), Events: events})
	for _, d := range devices {
		p.fds = append(p.fds, unix.PollFd{Fd: int32(d.link.FD()), Events: unix.POLLIN})
	}
	return p.fds
}

// wait polls briefly if more traffic is likely, and then sleeps.
func (p *Poller) wait(fds []unix.PollFd, deadline time.Duration, traffic bool) {
	now := monotonic()
	pollUntil := now
	if traffic {
		pollUntil = p.polling.until(now)
	}
	for now < min(pollUntil, deadline) && p.state.Load() != pollerWoken {
		// Yield before looking: whoever was just sent something may be waiting for
		// this very core, and a steady trickle on fd would keep it waiting.
		udp.Yield()
		before := now
		now = monotonic()
		p.polling.yielded(before, now)
		if udp.Ready(fds[1:]) {
			return
		}
	}
	p.sleep(fds, deadline-now)
}

func (p *Poller) sleep(fds []unix.PollFd, timeout time.Duration) {
	if timeout > 0 && p.state.CompareAndSwap(pollerAwake, pollerAsleep) {
		udp.Sleep(fds, timeout)
	} else {
		udp.Ready(fds)
	}
	p.state.Store(pollerAwake)
	if fds[0].Revents != 0 {
		var count [8]byte
		_, _ = unix.Read(p.bell, count[:]) // only empties the bell
	}
}

// Crowded reports whether the caller has lately had to queue for its core. More
// threads would then only slow the host down.
func (p *Poller) Crowded() bool { return p.polling.crowded(monotonic()) }

// Wake ends the current or the next Wait.
func (p *Poller) Wake() {
	if p.simBell != nil {
		select {
		case p.simBell <- struct{}{}:
		default:
		}
		return
	}
	if p.state.Swap(pollerWoken) == pollerAsleep {
		p.bellMu.Lock()
		defer p.bellMu.Unlock()
		_, _ = unix.Write(p.bell, []byte{1, 0, 0, 0, 0, 0, 0, 0}) // fails only once closed
	}
}

// Close frees the poller.
func (p *Poller) Close() error {
	p.bellMu.Lock()
	defer p.bellMu.Unlock()
	bell := p.bell
	if p.bell = -1; bell < 0 {
		return nil
	}
	return os.NewSyscallError("close", unix.Close(bell))
}
