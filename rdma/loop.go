package rdma

import (
	"sync/atomic"
	"time"
)

// standbyInterval is how soon a device's own goroutine takes over from a
// [Poller] that has gone quiet. Each look wakes a thread, so they are rare.
const standbyInterval = 50 * time.Millisecond

// A packetLoop is the goroutine that runs a device when no Poller does.
type packetLoop struct {
	device  *Device
	poller  *Poller
	stopped chan struct{}
	needed  chan struct{} // ends a standby early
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
	d.loop = &packetLoop{device: d, poller: poller, stopped: make(chan struct{}), needed: make(chan struct{}, 1)}
	go d.loop.run()
	return nil
}

func (l *packetLoop) run() {
	defer close(l.stopped)
	d, socket, standby := l.device, []*Device{l.device}, time.NewTimer(never)
	for {
		select {
		case <-d.closing:
			return
		default:
		}
		if l.driven.Swap(false) {
			standby.Reset(standbyInterval)
			select {
			case <-standby.C:
			case <-l.needed:
			}
			continue
		}
		packets := d.turn()
		// Announce the sleep before reading the deadline, so that a verb which
		// moves it earlier is seen by one side or the other.
		l.sleepsUntil.Store(int64(never))
		deadline := d.deadline.Load()
		l.sleepsUntil.Store(deadline)
		l.poller.wait(l.poller.watch(socket, -1, 0), time.Duration(deadline), packets > 0)
		l.sleepsUntil.Store(0)
	}
}

// wakeBy makes sure that the loop runs a turn by the deadline.
func (l *packetLoop) wakeBy(deadline time.Duration) {
	if int64(deadline) < l.sleepsUntil.Load() {
		l.poller.Wake()
	}
}

// takeOver ends a standby, for a caller that is about to wait without polling.
func (l *packetLoop) takeOver() {
	l.driven.Store(false)
	select {
	case l.needed <- struct{}{}:
	default:
	}
}

func (l *packetLoop) stop() {
	l.takeOver()
	l.poller.Wake()
	<-l.stopped
	_ = l.poller.Close()
}
