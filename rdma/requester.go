package rdma

import (
	"cmp"

	"github.com/rocedisk/rocedisk/rdma/internal/wire"
)

// A sendWQE is a posted send work request.
type sendWQE struct {
	SendWR
	inline     []byte
	length     int
	first, end seq // it owns the PSNs from first up to end
}

// The requester turns the send queue into packets. The responses come back to
// it in completer.go, and recovery.go deals with those that do not.
//
// Always unacked <= next <= high <= unassigned, and the oldest queued request
// holds unacked.
type requester struct {
	qp     *QP
	queue  ring[sendWQE]
	cursor int // index of the request that holds next

	unacked    seq // oldest PSN without an acknowledgement
	next       seq // next to send; a resend moves it back
	high       seq // one past the highest ever sent
	unassigned seq // first PSN of the next request to be posted

	awaitingAnswer int // begun requests that need a response of their own
	sinceAckReq    seq
	announceDrain  bool
	recovery
}

func newRequester(qp *QP) requester { return requester{qp: qp, recovery: newRecovery()} }

func (r *requester) startAt(first seq) {
	r.unacked, r.next, r.high, r.unassigned = first, first, first, first
}

func (r *requester) post(wr *SendWR) {
	w := r.queue.push()
	list := w.SGL[:0]
	w.SendWR = SendWR{
		ID: wr.ID, Op: wr.Op, Flags: wr.Flags, RemoteAddr: wr.RemoteAddr, RKey: wr.RKey, Imm: wr.Imm,
		Add: wr.Add, Compare: wr.Compare, Swap: wr.Swap,
		FlushType: wr.FlushType, FlushLength: wr.FlushLength, FlushWholeMR: wr.FlushWholeMR,
	} // field by field, so that the caller's list does not escape to the heap
	if wr.Flags&Inline != 0 {
		w.inline = w.inline[:0]
		for _, sge := range wr.SGL {
			w.inline = append(w.inline, sge.Buf...)
		}
		w.SGL = append(list, SGE{Buf: w.inline})
	} else {
		w.SGL = append(list, wr.SGL...)
	}
	w.length = totalLength(w.SGL)
	w.first, w.end = r.unassigned, r.unassigned+1
	if w.Op == OpRead || !w.Op.answered() {
		// A queue pair that failed before RTR has no MTU.
		w.end = w.first + cmp.Or(r.qp.attr.MTU, MTU4096).packets(w.length)
	}
	r.unassigned = w.end
	if d := r.qp.device; d.config.Trace != nil {
		d.trace(Trace{Kind: TracePost, QP: r.qp.num, Completion: r.completionOf(w, Success)})
	}
}

// transmit sends from next on, as far as the window and the ordering rules allow.
func (r *requester) transmit() {
	for r.qp.sending() && r.rnrUntil == never && r.cursor < r.queue.len() {
		w := r.queue.at(r.cursor)
		beginning := w.first == r.high
		if beginning && !r.mayBegin(w) {
			break
		}
		// A Read Request is one packet, but its responses all count.
		end := r.next + 1
		if w.Op == OpRead {
			end = w.end
		}
		window := r.window(w.Op)
		if r.next > r.unacked && end-r.unacked > window {
			break
		}
		if cause := r.sendPacket(w, end, window); cause != causeNone {
			// A local fault is reported in its turn, after the requests before it.
			if r.cursor == 0 {
				r.failOldest(localStatuses[cause], &QPError{Cause: cause})
			}
			break
		}
		if beginning && w.Op.answered() {
			r.awaitingAnswer++
		}
		r.sent(end)
		if end == w.end {
			r.cursor++
		}
	}
	if r.announceDrain && r.qp.attr.State == StateSQD && r.drained() {
		r.announceDrain = false
		r.qp.raise(EventSQDrained)
	}
}

var localStatuses = map[Cause]Status{
	CauseLocalLength:     LocalLengthError,
	CauseLocalProtection: LocalProtectionError,
	CauseBadResponse:     BadResponse,
}

func (r *requester) mayBegin(w *sendWQE) bool {
	switch {
	case r.qp.attr.State == StateSQD:
		return false
	case w.Flags&Fence != 0:
		return r.awaitingAnswer == 0
	case w.Op.answered():
		return r.awaitingAnswer < r.qp.attr.MaxReadAtomic
	}
	return true
}

// drained reports whether every begun request has completed.
func (r *requester) drained() bool { return r.queue.len() == 0 || r.queue.at(0).first == r.high }

// sendPacket sends the packet of w at next, which takes the PSNs up to end.
func (r *requester) sendPacket(w *sendWQE, end, window seq) Cause {
	qp := r.qp
	if (w.Op.isAtomic() || w.Op == OpAtomicWrite) && w.length != atomicSize {
		return CauseLocalLength
	}
	offset := int(r.next-w.first) * int(qp.attr.MTU)
	var h wire.Header
	w.fillHeader(&h, r.next, offset, end == w.end)
	// rxe acknowledges only when asked, so ask well before the window is full.
	h.AckReq = end == w.end || r.sinceAckReq+1 >= max(window/4, minAckInterval) || end-r.unacked >= window

	var payload []byte
	assembled := false // in a buffer that the next packet reuses
	if w.Op.sendsData() {
		if !qp.pd.allows(w.SGL, 0) {
			return CauseLocalProtection
		}
		size := min(int(qp.attr.MTU), w.length-offset)
		if payload = w.bufferFrom(offset); len(payload) >= size {
			payload = payload[:size]
		} else if !touch(func() { payload, assembled = gather(w.SGL, offset, size, qp.device.codec.gathered[:]) }) {
			return CauseLocalProtection
		}
	}
	if !qp.send(&h, payload, r.dataAfter(w, offset+len(payload)), assembled) {
		return CauseLocalProtection
	}
	qp.bytesOut += uint64(len(payload))
	if r.sinceAckReq++; h.AckReq {
		r.sinceAckReq = 0
	}
	return causeNone
}

// bufferFrom returns the request's first buffer from an offset on, if it reaches that far.
func (w *sendWQE) bufferFrom(offset int) []byte {
	if len(w.SGL) == 0 || offset >= len(w.SGL[0].Buf) {
		return nil
	}
	return w.SGL[0].Buf[offset:]
}

// fillHeader makes a zero h the headers of the request's packet at a PSN and byte offset.
func (w *sendWQE) fillHeader(h *wire.Header, at seq, offset int, last bool) {
	h.Opcode = families[w.Op].At(at == w.first || w.Op == OpRead, last)
	h.PSN, h.Addr, h.RKey, h.Length, h.Imm = at.psn(), w.RemoteAddr, w.RKey, uint32(w.length), w.Imm
	h.Solicited = last && w.Flags&Solicited != 0 && h.Opcode.Is(wire.IsSend|wire.HasImm)
	switch w.Op {
	case OpRead: // a retry asks only for what is missing
		h.Addr += uint64(offset)
		h.Length -= uint32(offset)
		if w.length == 0 {
			h.RKey = 0 // unchecked, but rxe drops the duplicate of an empty Read with any other
		}
	case OpCompareSwap:
		h.Compare, h.SwapAdd = w.Compare, w.Swap
	case OpFetchAdd:
		h.SwapAdd = w.Add
	case OpSendWithInvalidate:
		h.Imm = uint32(w.RKey)
	case OpFlush:
		h.Length, h.FlushFlags = w.FlushLength, uint8(w.FlushType/AccessFlushGlobal)
		if w.FlushWholeMR {
			h.FlushFlags |= wire.FlushWholeMR
		}
	}
}
