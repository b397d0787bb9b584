package rdma

import (
	"sync/atomic"
	"time"
)

// standbyInterval is how soon a device's own goroutine takes over from a
// [Poller] that has gone quiet.
const standbyInterval = 2 * time.Millisecond

// A packetLoop is the goroutine that runs a device when no Poller does.
type packetLoop struct {
	device  *Device
	poller  *Poller
	stopped chan struct{}
	// driven is set by each outside poll. The loop then keeps off the socket,
	// where every packet would wake it for nothing.
	driven atomic.Bool
	// sleepsUntil is the deadline that the loop is waiting for, or 0 if it
	// will look again unprompted.
	sleepsUntil atomic.Int64
}

func (d *Device) startLoop() error {
	poller, err := NewPoller(d)
	if err != nil {
		return err
	}
	d.loop = &packetLoop{device: d, poller: poller, stopped: make(chan struct{})}
	go d.loop.run()
	return nil
}

func (l *packetLoop) run() {
	defer close(l.stopped)
	d, socket := l.device, []*Device{l.device}
	for {
		select {
		case <-d.closing:
			return
		default:
		}
		if l.driven.Swap(false) {
			l.poller.sleep(l.poller.watch(nil, -1, 0), standbyInterval)
			continue
		}
		traffic := d.turn()
		// Announce the sleep before reading the deadline, so that a verb which
		// moves it earlier is seen by one side or the other.
		l.sleepsUntil.Store(int64(never))
		deadline := d.deadline.Load()
		l.sleepsUntil.Store(deadline)
		l.poller.wait(l.poller.watch(socket, -1, 0), time.Duration(deadline), traffic)
		l.sleepsUntil.Store(0)
	}
}

// wakeBy makes sure that the loop runs a turn by the deadline.
func (l *packetLoop) wakeBy(deadline time.Duration) {
	if int64(deadline) < l.sleepsUntil.Load() {
		l.poller.Wake()
	}
}

func (l *packetLoop) stop() {
	l.poller.Wake()
	<-l.stopped
	_ = l.poller.Close()
}
