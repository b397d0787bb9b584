package rdma

import (
	"cmp"
	"slices"
	"time"

	"github.com/rocedisk/rocedisk/rdma/internal/wire"
)

const (
	defaultQueueDepth = 128
	maxQueueDepth     = 1 << 20
	maxSGE            = 256
	maxInline         = 4096
	qpLimit           = 1 << 16
	firstQPN          = 16 // those below have special uses
)

// QPConfig says how to create a [QP]. Only the completion queues are required.
type QPConfig struct {
	SendCQ, RecvCQ *CQ
	// MaxSendWR and MaxRecvWR are the depths of the work queues, 128 if zero.
	MaxSendWR, MaxRecvWR int
	// MaxSGE is the length of the longest scatter/gather list, 1 if zero.
	MaxSGE int
	// MaxInline is the most bytes in a request with the [Inline] flag.
	MaxInline int
	// SignalAll treats every send work request as [Signaled].
	SignalAll bool
	// OnEvent, if set, takes the queue pair's events in place of
	// [Device.NextEvent]. It runs as [CQConfig.OnCompletion] does.
	OnEvent func(AsyncEvent)
}

// A QP is a Reliable Connection queue pair.
type QP struct {
	device *Device
	pd     *PD
	num    QPN
	config QPConfig

	attr        QPAttr
	flow        *wire.Flow // from RTR on
	err         *QPError
	faults      *Faults
	peerWindow  int
	requester   requester
	responder   responder
	established bool // a request has arrived
	ready       bool // in the device's ready queue
	closed      bool
	bytesIn     uint64
	bytesOut    uint64
}

// CreateQP creates a queue pair in the RESET state, with a number that a
// stranger cannot guess.
func (pd *PD) CreateQP(config QPConfig) (*QP, error) {
	d := pd.device
	config.MaxSendWR = cmp.Or(config.MaxSendWR, defaultQueueDepth)
	config.MaxRecvWR = cmp.Or(config.MaxRecvWR, defaultQueueDepth)
	config.MaxSGE = cmp.Or(config.MaxSGE, 1)
	switch {
	case config.SendCQ == nil || config.RecvCQ == nil || config.SendCQ.device != d || config.RecvCQ.device != d:
		return nil, invalid("SendCQ and RecvCQ must be completion queues of this device")
	case min(config.MaxSendWR, config.MaxRecvWR) < 0 || max(config.MaxSendWR, config.MaxRecvWR) > maxQueueDepth:
		return nil, invalid("a work queue holds 1 to %d requests", maxQueueDepth)
	case config.MaxSGE < 0 || config.MaxSGE > maxSGE:
		return nil, invalid("MaxSGE is 1 to %d, not %d", maxSGE, config.MaxSGE)
	case config.MaxInline < 0 || config.MaxInline > maxInline:
		return nil, invalid("MaxInline is 0 to %d, not %d", maxInline, config.MaxInline)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	switch {
	case d.closed || config.SendCQ.closed || config.RecvCQ.closed:
		return nil, errClosed
	case config.SendCQ.overrun || config.RecvCQ.overrun:
		return nil, ErrOverrun
	case len(d.qps) >= qpLimit:
		return nil, errDeviceFull
	}
	qp := &QP{device: d, pd: pd, config: config}
	for qp.num < firstQPN || qp.num >= wire.Mask24 || d.qps[qp.num] != nil {
		qp.num = QPN(d.random.IntN(wire.Mask24/d.groupSize)*d.groupSize + d.index)
	}
	qp.reset()
	d.qps[qp.num] = qp
	d.qpsByAge = append(d.qpsByAge, qp)
	return qp, nil
}

// Num returns the queue pair's number, to give to the peer.
func (qp *QP) Num() QPN { return qp.num }

// QPStatus is a snapshot of a queue pair.
type QPStatus struct {
	// QPAttr holds the attributes as they were set; its PSNs are the first ones.
	QPAttr
	// Err says why the queue pair is in StateError, and is otherwise nil.
	Err *QPError

	UnackedPSN  PSN // the requester's oldest without an acknowledgement
	NextPSN     PSN // what the requester sends next
	ExpectedPSN PSN // what the responder executes next
	// SendQueue and RecvQueue count the unfinished work requests.
	SendQueue, RecvQueue int
	// Window is how many packets of Writes and Sends may now be in flight.
	Window int
	// RoundTrip is the smoothed time from a packet to its acknowledgement.
	RoundTrip time.Duration
	// BytesIn and BytesOut count payload placed and sent, resends included.
	BytesIn, BytesOut uint64
}

// Query returns the queue pair's attributes and progress.
func (qp *QP) Query() QPStatus {
	qp.device.mu.Lock()
	defer qp.device.mu.Unlock()
	r := &qp.requester
	status := QPStatus{
		QPAttr: qp.attr, Err: qp.err,
		UnackedPSN: r.unacked.psn(), NextPSN: r.next.psn(), ExpectedPSN: qp.responder.expected.psn(),
		SendQueue: r.queue.len(), RecvQueue: qp.responder.receives.len(),
		RoundTrip: r.roundTrip.smoothed, BytesIn: qp.bytesIn, BytesOut: qp.bytesOut,
	}
	if qp.flow != nil {
		status.Window = int(r.window(OpWrite))
	}
	return status
}

// SetPeerWindow says how many full packets the peer can take from this queue
// pair at once: its share of the peer's [Device.Capacity]. Until then, or with
// zero, the peer is taken to have the socket buffer that Linux gives by default.
func (qp *QP) SetPeerWindow(packets int) {
	qp.device.enter()
	defer qp.device.leave()
	qp.peerWindow = max(0, packets)
	qp.wake()
}

// SetFaults subjects the queue pair's packets to the [LinkFault] faults in f.
// Nil ends that.
func (qp *QP) SetFaults(f *Faults) {
	qp.device.mu.Lock()
	defer qp.device.mu.Unlock()
	qp.faults = f
}

// Close destroys the queue pair. Its work requests get no completions, and the
// engine touches no memory for it again.
func (qp *QP) Close() error {
	qp.device.mu.Lock()
	defer qp.device.mu.Unlock()
	if !qp.closed {
		qp.destroy()
	}
	return nil
}

func (qp *QP) destroy() {
	d := qp.device
	qp.closed = true
	qp.reset()
	delete(d.qps, qp.num)
	d.qpsByAge = slices.DeleteFunc(d.qpsByAge, func(other *QP) bool { return other == qp })
}

func (qp *QP) reset() {
	qp.attr, qp.flow, qp.err, qp.established = QPAttr{}, nil, nil, false
	qp.requester, qp.responder = newRequester(qp), responder{qp: qp}
}

func (qp *QP) uses(cq *CQ) bool { return qp.config.SendCQ == cq || qp.config.RecvCQ == cq }

func (qp *QP) receiving() bool { return qp.attr.State == StateRTR || qp.sending() }

func (qp *QP) sending() bool { return qp.attr.State == StateRTS || qp.attr.State == StateSQD }

// wake gives the queue pair a go at sending before the device is left.
func (qp *QP) wake() {
	if !qp.ready {
		qp.ready = true
		*qp.device.ready.push() = qp
	}
}

func (qp *QP) count(c counter) { qp.device.counters[c]++ }

// receive takes a packet that has passed the device's checks.
func (qp *QP) receive(p *wire.Packet) {
	qp.wake()
	if p.Opcode.Is(wire.IsResponse) {
		qp.requester.receive(p)
		return
	}
	if !qp.established && qp.attr.State == StateRTR {
		qp.raise(EventEstablished)
	}
	qp.established = true
	qp.responder.receive(p)
}

func (qp *QP) setState(state State) {
	if state == qp.attr.State {
		return
	}
	qp.attr.State = state
	if d := qp.device; d.config.Trace != nil {
		d.trace(Trace{Kind: TraceState, QP: qp.num, State: state, Err: qp.err})
	}
}

// fail enters the error state in silence and flushes both work queues.
func (qp *QP) fail(err *QPError) {
	qp.responder.responses = ring[response]{}
	qp.failAfterResponses(err)
}

// failAfterResponses is like fail, but what the responder has queued still
// leaves: a fatal NAK follows the responses to earlier requests.
func (qp *QP) failAfterResponses(err *QPError) {
	if qp.err == nil {
		err.Peer = qp.attr.Path.Remote
		qp.err = err
	}
	qp.setState(StateError)
	qp.requester.flush()
	qp.responder.flush()
}
