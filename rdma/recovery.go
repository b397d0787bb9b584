package rdma

import (
	"time"

	"github.com/rocedisk/rocedisk/rdma/internal/wire"
)

const (
	// stockBuffer is the receive buffer that an unprivileged socket can get
	// from an untuned Linux.
	stockBuffer = 2 * 212992

	// Go-back-N throws away a window for each loss, so the window halves on
	// loss and regains one packet for every windowGrowth acknowledged. Below
	// minWindow, batches get so small that system calls cost more than the waste.
	minWindow      = 24
	maxWindow      = 4096
	windowGrowth   = 16
	minAckInterval = 8

	// On a clean link silence more likely means a peer that is waiting for a
	// core than a loss, so early resends are eager only for a while after one.
	calmResendFloor  = 50 * time.Millisecond
	eagerResendFloor = 250 * time.Microsecond
	eagerPeriod      = 500 * time.Millisecond
	maxBackoff       = 16
)

// recovery is the requester's state for losses: timers, retry counts and the window.
type recovery struct {
	ackDeadline   time.Duration
	earlyDeadline time.Duration
	rnrUntil      time.Duration // never, unless an RNR NAK is being waited out

	// Since the last progress:
	stalledAt  time.Duration
	retries    uint8
	rnrRetries uint8
	resends    int
	recovering bool // the loss at unacked has had its resend

	lossWindow seq // in packets, times windowGrowth
	eagerUntil time.Duration
	backoff    int
	roundTrip  roundTrip
}

func newRecovery() recovery {
	return recovery{ackDeadline: never, earlyDeadline: never, rnrUntil: never, lossWindow: maxWindow * windowGrowth}
}

// roundTrip estimates the time from a packet to its acknowledgement, as TCP
// does (RFC 6298), from one packet at a time.
type roundTrip struct {
	smoothed, variation time.Duration

	timing    bool
	timed     seq
	sentAt    time.Duration
	ambiguous seq // PSNs below were resent on a timer, so an ACK may be for either copy
}

func (t *roundTrip) add(sample time.Duration) {
	if t.smoothed == 0 {
		t.smoothed, t.variation = sample, sample/2
		return
	}
	t.variation += ((t.smoothed - sample).Abs() - t.variation) / 4
	t.smoothed += (sample - t.smoothed) / 8
}

// window returns how many PSNs may be in flight when sending op. The data of a
// Read lands in this device's socket buffer, and all else in the peer's.
func (r *requester) window(op Op) seq {
	qp, d := r.qp, r.qp.device
	room := qp.peerWindow
	if op == OpRead {
		room = d.Capacity(qp.attr.MTU) / len(d.qps)
	} else if room == 0 {
		room = capacity(stockBuffer, qp.attr.MTU)
	}
	return max(1, min(seq(room), r.lossWindow/windowGrowth))
}

func (r *requester) deadline() time.Duration { return min(r.ackDeadline, r.earlyDeadline, r.rnrUntil) }

func (r *requester) stopTimers() { r.ackDeadline, r.earlyDeadline, r.rnrUntil = never, never, never }

// restartTimers runs the timers afresh if anything is unacknowledged.
func (r *requester) restartTimers() {
	r.stopTimers()
	if r.unacked < r.high && r.qp.attr.Timeout != 0 {
		r.ackDeadline = r.qp.device.now + r.qp.attr.ackTimeout()
		r.restartEarlyTimer()
	}
}

func (r *requester) restartEarlyTimer() {
	if r.qp.attr.NoEarlyResend {
		return
	}
	now, expected := r.qp.device.now, r.roundTrip.smoothed+4*r.roundTrip.variation
	patience := max(calmResendFloor, 2*expected)
	if now < r.eagerUntil {
		patience = max(eagerResendFloor, expected)
	}
	r.earlyDeadline = now + patience<<r.backoff
}

// sent notes that the PSNs from next up to end have left.
func (r *requester) sent(end seq) {
	now, idle := r.qp.device.now, r.unacked == r.high
	if r.next < r.high {
		r.qp.count(resentPackets)
	}
	if t := &r.roundTrip; !t.timing && r.next >= t.ambiguous {
		t.timing, t.timed, t.sentAt = true, r.next, now
	}
	r.next, r.high = end, max(r.high, end)
	if idle {
		r.stalledAt = now
		r.restartTimers()
	}
}

// progressed notes that unacked has advanced by some packets.
func (r *requester) progressed(packets seq) {
	now := r.qp.device.now
	if t := &r.roundTrip; t.timing && r.unacked > t.timed {
		t.add(now - t.sentAt)
		t.timing, r.backoff = false, 0
	}
	r.stalledAt, r.retries, r.rnrRetries, r.resends, r.recovering = now, 0, 0, 0, false
	r.lossWindow = min(r.lossWindow+packets, maxWindow*windowGrowth)
	r.restartTimers()
}

// lossSignalled acts on a sequence NAK or an implied one. One gap costs one
// retry, however many packets behind it give the same sign.
func (r *requester) lossSignalled() {
	if r.recovering || r.rnrUntil != never {
		return
	}
	// The peer is answering, so there is no call to back off, and it has
	// dropped the first copies, so the resent ones can be timed.
	r.eagerUntil, r.backoff, r.roundTrip.ambiguous = r.qp.device.now+eagerPeriod, 0, 0
	r.retry()
}

// expire acts on whichever timer has run out.
func (r *requester) expire() {
	d := r.qp.device
	switch {
	case r.rnrUntil <= d.now:
		r.traceTimer("RNR wait over")
		r.restartTimers()
	case r.ackDeadline <= d.now:
		r.traceTimer("ACK timeout")
		r.qp.count(ackTimeouts)
		r.roundTrip.ambiguous = r.high
		r.retry()
	default:
		r.traceTimer("early resend")
		r.qp.count(earlyResends)
		// An eager resend may be needless, so it must not prolong the eagerness.
		if d.now >= r.eagerUntil {
			r.eagerUntil = d.now + eagerPeriod
		}
		r.roundTrip.ambiguous = r.high
		r.backoff = min(r.backoff+1, maxBackoff)
		r.goBack()
		r.restartEarlyTimer()
	}
}

func (r *requester) traceTimer(reason string) {
	if d := r.qp.device; d.config.Trace != nil {
		d.trace(Trace{Kind: TraceTimer, QP: r.qp.num, Reason: reason})
	}
}

// retry spends one of the retries on a resend, or fails for want of one.
func (r *requester) retry() {
	if r.retries >= r.qp.attr.RetryCount {
		r.qp.count(retriesExceeded)
		r.failOldest(RetryExceeded, &QPError{Cause: CauseRetryExceeded, Tries: r.resends + 1, Elapsed: r.qp.device.now - r.stalledAt})
		return
	}
	r.retries++
	r.qp.count(retries)
	r.goBack()
	r.restartTimers()
}

// goBack resends everything from unacked, through a smaller window.
func (r *requester) goBack() {
	// A loss among a handful of packets says nothing against a larger window.
	if inUse := min(r.lossWindow, (r.high-r.unacked)*windowGrowth); !r.recovering && inUse > minWindow*windowGrowth {
		r.lossWindow = max(inUse/2, minWindow*windowGrowth)
	}
	r.recovering = true
	r.resends++
	r.rewind()
}

func (r *requester) rewind() { r.next, r.cursor, r.roundTrip.timing = r.unacked, 0, false }

// receiverNotReady holds the send queue for the time that the NAK asks for.
func (r *requester) receiverNotReady(nak wire.Syndrome) {
	if r.rnrUntil != never {
		return
	}
	if limit := r.qp.attr.RNRRetry; limit != rnrRetryForever {
		if r.rnrRetries >= limit {
			r.qp.count(rnrRetriesExceeded)
			r.failOldest(RNRRetryExceeded, &QPError{Cause: CauseRNRRetryExceeded, Syndrome: nak})
			return
		}
		r.rnrRetries++
	}
	// The peer is alive: losses spread over a long wait must not add up.
	r.retries, r.recovering = 0, false
	r.rewind()
	r.stopTimers()
	r.rnrUntil = r.qp.device.now + nak.RNRWait()
}
