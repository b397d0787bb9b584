package client

import (
	"fmt"
	"math"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocedisk/rocedisk/rdma"
	"github.com/rocedisk/rocedisk/server/api"
)

// A lane carries pieces over a device of its own, on one channel after
// another. Its pieces outlive the channels.
type lane struct {
	disk     *Disk
	index    int
	device   *rdma.Device
	mtu      atomic.Int64 // the last one proved
	queues   atomic.Int64 // whose home it is
	backlog  atomic.Int64 // bytes of bulk requests
	reads    atomic.Int64 // pieces
	carrying atomic.Bool  // its channel takes pieces; changed only under mu
	courier  *courier     // nil for a lone lane, and on a simulated link

	mu          sync.Mutex // taken before the device's
	schedule    schedule
	channel     *channel // the latest; nil at first and once the disk has ended
	arrivals    []piece  // during submit
	batch       postBatch
	completions [batchSize]rdma.Completion
	timer       *time.Timer   // fires no later than the earliest deadline
	heardAt     time.Duration // of the last completion
	progressAt  time.Duration // the same, or the end of idleness if that is later
	outage      string        // why the server is out of reach, if it is
	ended       *Error
	abandoned   []Extent // failed changes that may yet land, and so still hold their stripes
}

func newLane(d *Disk, index int, device *rdma.Device) *lane {
	l := &lane{disk: d, index: index, device: device}
	l.schedule.onDone = l.pieceDoneLocked
	l.mu.Lock()
	defer l.mu.Unlock()
	l.timer = time.AfterFunc(d.patience, l.expire)
	return l
}

func (l *lane) pieceDoneLocked(p *piece, failure *Error, landed bool) {
	if failure == nil && landed {
		l.disk.changes.Add(1)
	}
	if failure != nil && landed && !l.carrying.Load() {
		l.abandoned = append(l.abandoned, p.Extent)
	} else {
		l.disk.stripes.release(p.Offset, p.Length)
	}
	p.job.queue.pieceDone(l, p, failure, landed)
}

// submit takes what the courier has been handed, and then pieces, which it copies.
func (l *lane) submit(pieces []piece, now time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.submitLocked(pieces, now)
}

func (l *lane) submitLocked(pieces []piece, now time.Duration) {
	if l.courier != nil && l.courier.inFlight.Load() > 0 {
		l.arrivals = append(l.courier.emptyInto(l.arrivals[:0]), pieces...)
		pieces = l.arrivals
		defer clear(pieces)
	}
	if len(pieces) == 0 {
		return
	}
	failure := l.ended
	if failure == nil && l.outage != "" && now-l.progressAt >= l.disk.patience {
		failure = timedOut(l.disk.options.IOTimeout, l.outage)
	}
	if failure != nil {
		for i := range pieces {
			l.pieceDoneLocked(&pieces[i], failure, false)
		}
		return
	}
	if l.schedule.empty() && l.outage == "" {
		l.progressAt = now
	}
	l.schedule.pieces = append(l.schedule.pieces, pieces...)
	l.postLocked()
}

func (l *lane) postLocked() {
	if !l.carrying.Load() {
		return
	}
	for p, fence := l.schedule.take(); p != nil; p, fence = l.schedule.take() {
		if l.batch.add(p, fence, l.channel.rkey); l.batch.count == batchSize {
			l.batch.post(l.channel.qp)
		}
	}
	l.batch.post(l.channel.qp)
}

// onCompletion runs on whichever goroutine is serving the device.
func (l *lane) onCompletion() {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := l.channel
	if c == nil {
		return
	}
	// Even a stopped channel can have one more completion: that of a probe.
	if l.drainLocked() {
		l.stopLocked(outageOf(c.qp.Query().Err))
	}
	l.schedule.tidy()
	l.postLocked()
}

// drainLocked takes in the channel's completions, and reports whether any failed.
func (l *lane) drainLocked() (failed bool) {
	c, progress := l.channel, false
	for n := batchSize; n == batchSize; {
		n, _ = c.cq.Poll(l.completions[:]) // the queue is too deep to overrun
		for i := range n {
			wc := &l.completions[i]
			failed, progress = failed || wc.Status != rdma.Success, progress || wc.Status == rdma.Success
			switch {
			case wc.Op == rdma.OpRecv:
				l.takeReplyLocked(wc)
			case l.carrying.Load():
				l.schedule.complete(wc.Status, wc.PSN)
			default:
				c.probed <- wc.Status
			}
		}
	}
	if progress && l.carrying.Load() {
		l.heardAt = l.disk.now()
		l.progressAt = l.heardAt
	}
	return failed
}

func (l *lane) takeReplyLocked(wc *rdma.Completion) {
	if wc.Status != rdma.Success {
		return
	}
	// A reply that cannot be read leaves its command to the deadline.
	if reply, err := api.ParseReply(l.channel.replies[wc.ID][:wc.Length]); err == nil {
		refusal := refusalOf(reply)
		if command, found := l.schedule.reply(reply.ID, refusal); found && refusal != nil {
			l.disk.incidents.refused(command, refusal, 0, Fail)
		}
	}
	l.channel.awaitReply(wc.ID)
}

// outageOf explains a queue pair error if it blames the path.
func outageOf(err *rdma.QPError) string {
	if err == nil || err.Cause != rdma.CauseRetryExceeded {
		return ""
	}
	return fmt.Sprintf("%v did not answer %d tries in %v; the server is probably frozen or down, or the path drops UDP",
		err.Peer, err.Tries, err.Elapsed.Round(time.Millisecond))
}

// stopLocked puts the channel in error, after which the engine touches none of
// the pieces' memory, and calls for a new one. outage, unless empty, says why
// the server counts as out of reach.
func (l *lane) stopLocked(outage string) {
	if l.outage == "" && outage != "" {
		if l.outage = outage; l.schedule.empty() {
			l.progressAt = l.disk.now()
		}
	}
	if c := l.channel; c != nil && !c.stopped {
		_ = c.qp.Modify(rdma.QPAttr{State: rdma.StateError}, rdma.AttrState) // allowed from INIT on
		l.drainLocked()
		l.schedule.strand()
		if l.carrying.Load() {
			l.disk.supervisor.call()
		}
		c.stopped = true
		l.carrying.Store(false)
	}
}

// cutOff stops the lane because the server is out of reach, or updates the reason.
func (l *lane) cutOff(why string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.stopLocked(why)
	l.outage = why
}

// lastProgress returns when the lane began to wait for the server.
func (l *lane) lastProgress() time.Duration {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.progressAt
}

// shareOutage takes on another lane's outage, unless this lane has heard from
// the server since that began. An idle lane would not find out by itself.
func (l *lane) shareOutage(why string, since time.Duration) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.heardAt <= since && l.outage == "" {
		l.stopLocked(why)
	}
	if l.outage != "" {
		l.outage, l.progressAt = why, max(l.heardAt, since)
	}
}

// peerFailed takes the server's report that its end of a channel is in error.
func (l *lane) peerFailed(report *api.QPFailure) {
	l.mu.Lock()
	defer l.mu.Unlock()
	c := l.channel
	if c == nil || c.qp.Num() != rdma.QPN(report.PeerQPN) {
		return
	}
	c.report = report
	outage := ""
	if report.Kind == api.FailureOutage {
		outage = "the server's queue pair failed: " + report.Cause
	}
	l.stopLocked(outage)
}

// expire fails the requests whose deadline has come. RC cannot cancel one work
// request, so if one of them is posted, the whole queue pair stops first.
func (l *lane) expire() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended != nil {
		return
	}
	d, now := l.disk, l.disk.now()
	l.submitLocked(nil, now) // what waits for the courier has a deadline too
	earliest, earliestPosted := l.schedule.earliestDeadline()
	if earliest <= now {
		why := "the server or the path is too slow"
		if earliestPosted <= now {
			l.stopLocked("a request has waited out the I/O timeout; the server is probably frozen, or the path drops UDP")
		}
		if l.outage != "" {
			why = l.outage
		}
		l.schedule.expire(now, timedOut(d.options.IOTimeout, why))
		l.postLocked()
		earliest, _ = l.schedule.earliestDeadline()
	}
	// Requests still to come are due after that, so submit need not touch the timer.
	l.timer.Reset(min(earliest-now, d.patience))
}

// end fails every piece, now and from now on.
func (l *lane) end(why *Error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.ended != nil {
		return
	}
	l.ended = why
	l.timer.Stop()
	l.stopLocked("")
	l.schedule.expire(math.MaxInt64, why)
	if l.channel != nil {
		l.channel.close()
		l.channel = nil
	}
}
