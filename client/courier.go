package client

import (
	"sync"
	"sync/atomic"

	"github.com/rocedisk/rocedisk/rdma"
)

// A courier is the goroutine that drives a lane for queues that are busy with
// their own. Bulk data costs far more to sum and copy than to hand over, and
// this way one queue can use a core for each lane.
type courier struct {
	lane     *lane
	poller   *rdma.Poller
	inFlight atomic.Int64 // pieces that it was handed, and that are not done
	stopped  chan struct{}

	mu      sync.Mutex // taken after a lane's, and never held for long
	inbox   []piece
	closing bool
}

func startCourier(l *lane) error {
	poller, err := rdma.NewPoller(l.device)
	if err != nil {
		return err
	}
	l.courier = &courier{lane: l, poller: poller, stopped: make(chan struct{})}
	go l.courier.run()
	return nil
}

// hand takes pieces for the lane, which it copies.
func (c *courier) hand(pieces []piece) {
	c.mu.Lock()
	c.inbox = append(c.inbox, pieces...)
	closing := c.closing
	c.mu.Unlock()
	if closing {
		c.lane.submit(nil, c.lane.disk.now())
	}
	c.poller.Wake()
}

// emptyInto moves the inbox to the end of pieces.
func (c *courier) emptyInto(pieces []piece) []piece {
	c.mu.Lock()
	defer c.mu.Unlock()
	pieces = append(pieces, c.inbox...)
	clear(c.inbox)
	c.inbox = c.inbox[:0]
	return pieces
}

func (c *courier) run() {
	defer close(c.stopped)
	l, devices := c.lane, []*rdma.Device{c.lane.device}
	for {
		c.mu.Lock()
		handed, closing := len(c.inbox) > 0, c.closing
		c.mu.Unlock()
		if handed {
			l.submit(nil, l.disk.now())
		}
		if closing {
			return
		}
		if c.inFlight.Load() == 0 {
			c.poller.Wait(nil, -1, 0)
			continue
		}
		l.device.Poll()
		c.poller.Wait(devices, -1, 0)
	}
}

// stop follows the end of the lane, which fails whatever is handed over later.
func (c *courier) stop() {
	c.mu.Lock()
	c.closing = true
	c.mu.Unlock()
	c.poller.Wake()
	<-c.stopped
	_ = c.poller.Close()
}
