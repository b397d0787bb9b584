package rdma

import (
	"math"
	"time"
)

// never is a deadline that does not come.
const never = time.Duration(math.MaxInt64)

var epoch = time.Now()

func monotonic() time.Duration { return time.Since(epoch) }

// A notice is a handler to run once the device's lock is free.
type notice struct {
	cq    *CQ // if nil, the event's queue pair is told
	event AsyncEvent
}

// enter takes the device and reads the clock for all that follows.
func (d *Device) enter() {
	d.mu.Lock()
	d.now = d.clock()
}

// leave sends what the work since enter has made ready, and frees the device.
// No queued packet outlives it, so none points into memory that a verb has
// given back.
func (d *Device) leave() {
	d.transmit()
	deadline := d.setDeadline(d.notices.len() > 0)
	d.mu.Unlock()
	if d.loop != nil {
		d.loop.wakeBy(deadline)
	}
}

// turn runs one batch to completion: packets in, timers, packets out, handlers.
// It returns the number of packets in and out.
func (d *Device) turn() (packets uint64) {
	d.enter()
	if d.closed {
		d.mu.Unlock()
		return 0
	}
	before := d.counters[receivedPackets] + d.counters[sentPackets]
	d.link.Receive(d.deliver)
	d.releaseHeld()
	d.runTimers()
	d.transmit()
	packets = d.counters[receivedPackets] + d.counters[sentPackets] - before
	deadline := d.setDeadline(false)
	for d.notices.len() > 0 {
		d.runNotice()
	}
	d.mu.Unlock()
	if d.loop != nil {
		d.loop.wakeBy(deadline)
	}
	return packets
}

func (d *Device) runNotice() {
	slot := d.notices.pop()
	next := *slot
	*slot = notice{}
	if next.cq != nil {
		next.cq.noticed = false
	}
	d.mu.Unlock()
	defer d.mu.Lock()
	if next.cq != nil {
		next.cq.config.OnCompletion()
	} else {
		next.event.QP.config.OnEvent(next.event)
	}
}

// setDeadline publishes when the next turn is due.
func (d *Device) setDeadline(dueNow bool) time.Duration {
	deadline := min(d.nextTimer, d.held.next())
	if dueNow || d.ready.len() > 0 {
		deadline = d.now
	}
	d.deadline.Store(int64(deadline))
	return deadline
}

// runTimers walks the queue pairs only when a timer may have run out. Timers
// mostly move later, and that needs no bookkeeping.
func (d *Device) runTimers() {
	if d.now < d.nextTimer {
		return
	}
	d.nextTimer = never
	for _, qp := range d.qpsByAge {
		if qp.requester.deadline() <= d.now {
			qp.requester.expire()
			qp.wake()
		}
		d.nextTimer = min(d.nextTimer, qp.requester.deadline())
	}
}

// transmit gives each ready queue pair one go.
func (d *Device) transmit() {
	d.settleOverruns()
	for range d.ready.len() {
		qp := *d.ready.pop()
		qp.ready = false
		qp.responder.transmit()
		qp.requester.transmit()
		d.nextTimer = min(d.nextTimer, qp.requester.deadline())
		if qp.responder.responses.len() > 0 {
			qp.wake()
		}
	}
	d.settleOverruns()
	d.link.Flush()
}
