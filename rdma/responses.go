package rdma

import "github.com/rocedisk/rocedisk/rdma/internal/wire"

const (
	// responseBurst is how many packets a responder sends before the other
	// queue pairs, and arriving packets, get their turn.
	responseBurst = 64
	// maxResponses bounds what duplicates can make a responder owe.
	maxResponses = 4 * maxReadAtomic
)

type responseKind uint8

const (
	acknowledgement responseKind = iota // ACK or NAK
	readResponse
	atomicResponse
	emptyResponse // to a Flush or an Atomic Write
)

// A response is what the responder owes for the PSNs from first up to end.
// Responses are queued while a batch is received and sent after it, so that one
// ACK covers the batch and Read data leaves in long trains.
type response struct {
	kind        responseKind
	syndrome    wire.Syndrome
	msn         wire.MSN
	first, end  seq
	next        seq
	target             // of a Read, from first on
	original    uint64 // of an atomic
	replayed    bool   // it takes no slot of its own
	resent      bool   // a Read that was asked for again
	losesMemory bool   // the MidRead fault
}

func (p *response) isACK() bool { return p != nil && p.kind == acknowledgement && p.syndrome.IsACK() }

// acknowledge owes an ACK for all up to and including at.
func (r *responder) acknowledge(at seq) {
	ack := r.responses.newest()
	if ack.isACK() {
		r.qp.count(coalescedACKs)
		at = max(at, ack.first)
	} else {
		ack = r.responses.push()
	}
	*ack = response{syndrome: wire.ACK, msn: r.msn, first: at, next: at, end: at + 1}
}

// nak owes a NAK for the expected PSN, and then silence until that arrives.
func (r *responder) nak(syndrome wire.Syndrome) {
	r.nakSent = true
	*r.responses.push() = response{syndrome: syndrome, msn: r.msn, first: r.expected, next: r.expected, end: r.expected + 1}
}

// answer moves past an answered request, owes its response, and keeps that for duplicates.
func (r *responder) answer(p response) {
	r.msn++
	p.syndrome, p.msn, p.first, p.next = wire.ACK, r.msn, r.expected, r.expected
	r.expected = p.end
	r.unanswered++
	for r.slots.len() >= r.qp.attr.MaxDestReadAtomic {
		r.slots.pop()
	}
	*r.slots.push() = p
	place := r.responses.newest()
	if place.isACK() {
		r.qp.count(coalescedACKs) // the response implies it
	} else {
		place = r.responses.push()
	}
	*place = p
}

// replay answers a duplicate. It never executes anything again but a Read, and never NAKs.
func (r *responder) replay(at seq, p *wire.Packet) {
	if r.responses.len() >= maxResponses {
		return
	}
	// Find the oldest slot that ends after the duplicate.
	var slot *response
	for i := r.slots.len() - 1; i >= 0 && r.slots.at(i).end > at; i-- {
		slot = r.slots.at(i)
	}
	holds := slot != nil && slot.first <= at
	switch op := p.Opcode; {
	case op.Is(wire.IsSend|wire.IsWrite) && p.AckReq && slot == nil:
		r.acknowledge(r.expected - 1)
	case op.Is(wire.IsSend|wire.IsWrite) && p.AckReq && !holds:
		// rxe would take an ACK that reaches an answered request as its completion.
		r.acknowledge(slot.first - 1)
	case !holds:
	case op == wire.ReadRequest && slot.kind == readResponse:
		r.replayRead(at, p, slot)
	case op.Is(wire.HasAtomicETH) && slot.kind == atomicResponse,
		(op == wire.Flush || op == wire.AtomicWrite) && slot.kind == emptyResponse:
		again := r.responses.push()
		*again = *slot
		again.replayed = true
	}
}

func (r *responder) replayRead(at seq, p *wire.Packet, slot *response) {
	again := *slot
	again.target, again.replayed, again.resent = target{p.RKey, p.Addr, p.Length}, true, true
	again.first, again.next, again.end = at, at, at+r.qp.attr.MTU.packets(int(p.Length))
	skipped := p.Addr - slot.addr
	if p.RKey != slot.rkey || skipped > uint64(slot.length) || uint64(p.Length) > uint64(slot.length)-skipped || again.end > slot.end {
		return
	}
	if _, cause := r.qp.pd.resolve(p.RKey, AccessRemoteRead, p.Addr, p.Length); cause != causeNone && p.Length > 0 {
		return
	}
	// If this Read is still being answered, the requester is discarding the
	// rest of that answer: start over in its place.
	if r.responses.len() > 0 {
		if current := r.responses.at(0); current.kind == readResponse && current.end == again.end && current.next >= at {
			again.replayed = current.replayed
			*current = again
			return
		}
	}
	*r.responses.push() = again
}

var readResponses = wire.Family{First: wire.ReadResponseFirst, Middle: wire.ReadResponseMiddle, Last: wire.ReadResponseLast, Only: wire.ReadResponseOnly}

// transmit sends a burst of what is owed, in order.
func (r *responder) transmit() {
	for burst := 0; burst < responseBurst && r.responses.len() > 0; burst++ {
		p := r.responses.at(0)
		var h wire.Header
		h.Opcode, h.PSN, h.Syndrome, h.MSN, h.Original = wire.Acknowledge, p.next.psn(), p.syndrome, p.msn, p.original
		switch p.kind {
		case atomicResponse:
			h.Opcode = wire.AtomicAcknowledge
		case readResponse, emptyResponse:
			h.Opcode = readResponses.At(p.next == p.first, p.next+1 == p.end)
		}
		data, cause := r.readData(p)
		size := min(len(data), int(r.qp.attr.MTU))
		// If a writer elsewhere spoiled the first answer, it must not spoil this one.
		if cause == causeNone && !r.qp.send(&h, data[:size], r.dataAfter(data[size:]), p.resent) {
			cause = CauseMemoryLost
		}
		if cause != causeNone {
			r.abandonRead(*p, cause)
			continue
		}
		r.qp.bytesOut += uint64(size)
		if p.next++; p.next == p.end {
			if p.kind != acknowledgement && !p.replayed {
				r.unanswered--
			}
			r.responses.pop()
		}
	}
}

// readData returns what a response has yet to send, checking the key afresh.
func (r *responder) readData(p *response) ([]byte, Cause) {
	if p.kind != readResponse || p.length == 0 {
		return nil, causeNone
	}
	if p.losesMemory && p.next >= (p.first+p.end)/2 {
		return nil, CauseMemoryLost
	}
	mr, cause := r.qp.pd.resolve(p.rkey, AccessRemoteRead, p.addr, p.length)
	if cause != causeNone {
		return nil, cause
	}
	return mr.memory[p.addr:][int(p.next-p.first)*int(r.qp.attr.MTU) : p.length], causeNone
}

// abandonRead sends a NAK in place of the rest of a Read, and of all behind it.
func (r *responder) abandonRead(read response, cause Cause) {
	qp, how := r.qp, refusalFor(cause)
	told := qp.err != nil // a later request has ended the connection already
	qp.count(how.counter)
	qp.fail(&QPError{
		Cause: cause, Opcode: wire.ReadRequest, PSN: read.next.psn(), Syndrome: how.nak, RKey: read.rkey, Addr: read.addr, Length: read.length,
	})
	*r.responses.push() = response{syndrome: how.nak, msn: read.msn, first: read.next, next: read.next, end: read.next + 1}
	if !told {
		qp.raise(how.event)
	}
}
