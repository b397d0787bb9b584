package rdma

import (
	"github.com/rocedisk/rocedisk/rdma/internal/crc"
	"github.com/rocedisk/rocedisk/rdma/internal/wire"
)

// Summing a payload keeps the processor busy and the memory idle, and copying
// one to or from cold memory does the reverse. These guesses at what is needed
// next let the two overlap. They are only ever prefetched, so a wrong one does
// no harm, and a packet may prompt one before its ICRC has passed.

// likelyDestination returns where a packet's payload will be stored, or nil.
func (qp *QP) likelyDestination(p *wire.Packet) []byte {
	switch {
	case p.Opcode.Is(wire.IsResponse):
		if r := &qp.requester; r.queue.len() > 0 {
			w := r.queue.at(0)
			return w.bufferFrom(int(r.unacked-w.first) * int(qp.attr.MTU))
		}
	case p.Opcode.Is(wire.IsWrite):
		m := qp.responder.message
		if p.Opcode.Is(wire.Starts) {
			m = message{target: target{p.RKey, p.Addr, p.Length}}
		}
		if mr, cause := qp.pd.resolve(m.rkey, AccessRemoteWrite, m.addr, m.length); cause == causeNone {
			return mr.memory[m.addr:][min(m.received, int(m.length)):m.length]
		}
	}
	return nil
}

// dataAfter returns what is to be sent after the first bytes of w, which is at the cursor.
func (r *requester) dataAfter(w *sendWQE, sent int) []byte {
	if sent == w.length && r.cursor+1 < r.queue.len() {
		w, sent = r.queue.at(r.cursor+1), 0
	}
	return w.bufferFrom(sent)
}

// dataAfter returns what is to be sent after a packet that leaves rest of the
// oldest response. A page's translation takes longer than a sum, so it also
// asks for one byte of the response after the next.
func (r *responder) dataAfter(rest []byte) []byte {
	if len(rest) > 0 || r.responses.len() < 2 {
		return rest
	}
	if r.responses.len() > 2 {
		later, _ := r.readData(r.responses.at(2))
		crc.Prefetch(later[:min(1, len(later))])
	}
	next, _ := r.readData(r.responses.at(1))
	return next
}

// prepareRead is told the memory of a Read as it arrives. No earlier packet
// fetches the start of the first response.
func (r *responder) prepareRead(memory []byte) {
	if r.responses.len() == 0 {
		crc.Prefetch(memory[:min(int(MTU4096), len(memory))])
	}
}
