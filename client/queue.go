package client

import (
	"sync"
	"time"

	"github.com/rocedisk/rocedisk/blockdev"
	"github.com/rocedisk/rocedisk/rdma"
)

const (
	// stripeSize spreads the disk over the lanes. A byte always travels on the
	// same lane, so the order within each lane is all the order there is to keep.
	stripeSize = 4 << 20
	// A refused Write changes nothing, so a request stays whole up to this size.
	maxWritePiece = 1 << 20
	// maxCommandPiece bounds how long a reconnect may have to wait for a command.
	maxCommandPiece = 256 << 20
)

// A job is a submitted request, which is done when all its pieces are.
type job struct {
	Extent
	request   *blockdev.Request
	queue     *queue
	caller    chan<- *job // takes the job in place of Reap, for a blocking call
	submitted time.Duration
	covers    uint64 // for a flush, Disk.changes when it was submitted

	// Guarded by the queue's mu.
	pieces  int
	failure *Error
	landed  bool
}

// A queue cuts requests into pieces for the lanes, and drives the devices of
// those lanes from its caller's goroutine.
type queue struct {
	disk    *Disk
	poller  *rdma.Poller
	cut     [][]piece      // by lane, during submit
	devices []*rdma.Device // with pieces of this queue in flight
	reaped  []*job

	mu       sync.Mutex // taken after a lane's
	inFlight []int      // pieces, by lane
	finished []*job
	idle     []*job
	waiting  bool
}

// NewQueue implements [blockdev.Disk]. A queue holds a descriptor until it is closed.
func (d *Disk) NewQueue() (blockdev.Queue, error) {
	q, err := d.newQueue()
	if err != nil {
		return nil, err
	}
	return q, nil
}

func (d *Disk) newQueue() (*queue, error) {
	poller, err := rdma.NewPoller(d.lanes[0].device)
	if err != nil {
		return nil, err
	}
	return &queue{disk: d, poller: poller, cut: make([][]piece, len(d.lanes)), inFlight: make([]int, len(d.lanes))}, nil
}

func (q *queue) Submit(batch []*blockdev.Request) { q.submit(batch, nil) }

func (q *queue) submit(batch []*blockdev.Request, caller chan<- *job) {
	d, now := q.disk, q.disk.now()
	q.mu.Lock()
	for _, r := range batch {
		j := q.newJobLocked()
		*j = job{Extent: Extent{r.Op, r.Offset, r.Len()}, request: r, queue: q, caller: caller, submitted: now}
		if j.failure = d.check(j.Extent); j.failure == nil {
			q.cutLocked(j)
		}
		if j.pieces == 0 {
			q.finishLocked(j)
		}
	}
	q.mu.Unlock()
	for i, pieces := range q.cut {
		if len(pieces) > 0 {
			d.lanes[i].submit(pieces, now)
			clear(pieces)
			q.cut[i] = pieces[:0]
		}
	}
}

func (q *queue) newJobLocked() *job {
	last := len(q.idle) - 1
	if last < 0 {
		return new(job)
	}
	j := q.idle[last]
	q.idle = q.idle[:last]
	return j
}

func (q *queue) cutLocked(j *job) {
	d := q.disk
	add := func(lane int, extent Extent, data []byte) {
		// A nanosecond apart, the lanes expire in a fixed order, and a simulation replays.
		deadline := j.submitted + d.patience - time.Duration(lane)
		q.cut[lane] = append(q.cut[lane], piece{Extent: extent, data: data, job: j, deadline: deadline})
		q.inFlight[lane]++
		j.pieces++
	}
	if j.Op == blockdev.Flush {
		j.Offset, j.covers = 0, d.changes.Load()
		add(0, j.Extent, nil)
		return
	}
	for done := int64(0); done < j.Length; {
		offset, length, lane := j.Offset+done, j.Length-done, 0
		if len(d.lanes) > 1 {
			lane, length = int(offset/stripeSize)%len(d.lanes), min(length, stripeSize-offset%stripeSize)
		}
		var data []byte
		switch j.Op {
		case blockdev.Read:
			length = min(length, d.lanes[lane].maxReadPiece.Load())
			data = j.request.Data[done : done+length]
		case blockdev.Write:
			length = min(length, maxWritePiece)
			data = j.request.Data[done : done+length]
		default:
			length = min(length, maxCommandPiece)
		}
		add(lane, Extent{j.Op, offset, length}, data)
		done += length
	}
	if j.request.FUA && d.fileBacked && changesData(j.Op) {
		// A flush runs after all that is ahead of it on its lane.
		for lane, pieces := range q.cut {
			if len(pieces) > 0 && pieces[len(pieces)-1].job == j {
				add(lane, Extent{Op: blockdev.Flush}, nil)
			}
		}
	}
}

// pieceDone takes the outcome of a piece from its lane.
func (q *queue) pieceDone(lane int, j *job, failure *Error, landed bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.inFlight[lane]--
	j.landed = j.landed || landed
	// A piece's own fault says more than its having been flushed behind another.
	if failure != nil && (j.failure == nil || j.failure.Status == rdma.Flushed && failure.Status != rdma.Flushed) {
		j.failure = failure
	}
	if j.pieces--; j.pieces == 0 {
		q.finishLocked(j)
	}
}

func (q *queue) finishLocked(j *job) {
	if j.caller != nil {
		j.caller <- j
		q.poller.Wake()
		return
	}
	q.finished = append(q.finished, j)
	if q.waiting {
		q.poller.Wake()
	}
}

// busyDevicesLocked lists the devices that have pieces of this queue.
func (q *queue) busyDevicesLocked() []*rdma.Device {
	q.devices = q.devices[:0]
	for i, pieces := range q.inFlight {
		if pieces > 0 {
			q.devices = append(q.devices, q.disk.lanes[i].device)
		}
	}
	return q.devices
}

func (q *queue) poll() {
	q.mu.Lock()
	q.waiting = false
	devices := q.busyDevicesLocked()
	q.mu.Unlock()
	for _, device := range devices {
		device.Poll()
	}
}

func (q *queue) Reap(done []*blockdev.Request) []*blockdev.Request {
	q.poll()
	q.mu.Lock()
	q.reaped, q.finished = q.finished, q.reaped[:0]
	q.mu.Unlock()
	if len(q.reaped) == 0 {
		return done
	}
	now := q.disk.now()
	for _, j := range q.reaped {
		done = append(done, q.collect(j, now))
	}
	q.recycle(q.reaped...)
	return done
}

// collect gives a finished job's outcome to its request.
func (q *queue) collect(j *job, now time.Duration) *blockdev.Request {
	d, r := q.disk, j.request
	d.metrics.Load().observe(j, now-j.submitted)
	r.Err = nil
	if j.failure == nil {
		d.noteFlush(j.covers)
		return r
	}
	err := *j.failure
	err.Op, err.Offset, err.Length, err.MayHaveLanded = j.Op, j.Offset, j.Length, j.landed
	r.Err = &err
	if d.options.OnFailure != nil {
		d.options.OnFailure(&err)
	}
	return r
}

func (q *queue) recycle(jobs ...*job) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, j := range jobs {
		j.request = nil
	}
	q.idle = append(q.idle, jobs...)
}

func (q *queue) Wait(fd int, events int16) int16 {
	q.mu.Lock()
	q.waiting = true
	if len(q.finished) > 0 {
		q.poller.Wake()
	}
	devices := q.busyDevicesLocked()
	q.mu.Unlock()
	return q.poller.Wait(devices, fd, events)
}

func (q *queue) Wake() { q.poller.Wake() }

func (q *queue) Close() error {
	for q.Reap(nil); !q.empty(); q.Reap(nil) {
		q.Wait(-1, 0)
	}
	return q.poller.Close()
}

func (q *queue) empty() bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return len(q.busyDevicesLocked()) == 0 && len(q.finished) == 0
}
