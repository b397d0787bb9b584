package rdma

import "github.com/rocedisk/rocedisk/rdma/internal/wire"

// Op is the operation of a work request or a completion.
type Op uint8

// The operations. The last two appear only in completions.
const (
	OpWrite Op = iota
	OpWriteWithImm
	OpSend
	OpSendWithImm
	OpRead
	OpCompareSwap
	OpFetchAdd
	OpSendWithInvalidate
	OpFlush
	OpAtomicWrite
	OpRecv
	OpRecvWriteWithImm
)

// String returns the name that libibverbs uses, without its prefix.
func (op Op) String() string {
	return nameOf([]string{
		"RDMA_WRITE", "RDMA_WRITE_WITH_IMM", "SEND", "SEND_WITH_IMM", "RDMA_READ", "COMP_SWAP", "FETCH_ADD",
		"SEND_WITH_INV", "FLUSH", "ATOMIC_WRITE", "RECV", "RECV_RDMA_WITH_IMM",
	}, op)
}

// families gives the opcodes of each operation's request packets.
var families = [...]wire.Family{
	OpWrite:              {First: wire.WriteFirst, Middle: wire.WriteMiddle, Last: wire.WriteLast, Only: wire.WriteOnly},
	OpWriteWithImm:       {First: wire.WriteFirst, Middle: wire.WriteMiddle, Last: wire.WriteLastImm, Only: wire.WriteOnlyImm},
	OpSend:               {First: wire.SendFirst, Middle: wire.SendMiddle, Last: wire.SendLast, Only: wire.SendOnly},
	OpSendWithImm:        {First: wire.SendFirst, Middle: wire.SendMiddle, Last: wire.SendLastImm, Only: wire.SendOnlyImm},
	OpSendWithInvalidate: {First: wire.SendFirst, Middle: wire.SendMiddle, Last: wire.SendLastInvalidate, Only: wire.SendOnlyInvalidate},
	OpRead:               {Only: wire.ReadRequest},
	OpCompareSwap:        {Only: wire.CompareSwap},
	OpFetchAdd:           {Only: wire.FetchAdd},
	OpFlush:              {Only: wire.Flush},
	OpAtomicWrite:        {Only: wire.AtomicWrite},
}

// answered reports whether only a response of its own can complete the operation.
func (op Op) answered() bool { return families[op].Only.Is(wire.IsAnswered) }

// sendsData reports whether the operation's local memory is its source.
func (op Op) sendsData() bool { return families[op].Only.Is(wire.HasPayload) }

func (op Op) isAtomic() bool { return op == OpCompareSwap || op == OpFetchAdd }

// SendFlags modify a [SendWR]. The values are those of ibv_send_flags.
type SendFlags uint8

// The flags of a [SendWR].
const (
	// Fence holds the request until earlier Reads and atomics have completed.
	// Without it, an earlier Read may return what this request writes.
	Fence SendFlags = 1 << iota
	// Signaled asks for a completion on success too.
	Signaled
	// Solicited sets the solicited event bit of a message that takes a receive.
	Solicited
	// Inline copies the data while posting, so that the buffers are free at once.
	Inline
)

// An SGE is one element of a scatter/gather list. Its memory belongs to the
// engine until the work request completes or the queue pair is closed or reset.
type SGE struct {
	Buf []byte
	// LKey, unless zero, names a region that must hold Buf and allow the
	// access, as on a card; the request otherwise ends in [LocalProtectionError].
	LKey LKey
}

// A SendWR is a work request for the send queue.
type SendWR struct {
	ID    uint64 // returned in the completion
	Op    Op
	Flags SendFlags
	// SGL is the data to send, or where to put what comes back. Atomics and
	// Atomic Write take 8 bytes, in host order; Flush takes none.
	SGL []SGE

	RemoteAddr uint64
	RKey       RKey   // of the target, or the key that OpSendWithInvalidate ends
	Imm        uint32 // big-endian on the wire

	Add           uint64 // for OpFetchAdd
	Compare, Swap uint64 // for OpCompareSwap

	// For OpFlush: AccessFlushGlobal, AccessFlushPersistent or both, over
	// FlushLength bytes at RemoteAddr or over the whole region.
	FlushType    Access
	FlushLength  uint32
	FlushWholeMR bool
}

// A RecvWR is a work request for the receive queue.
type RecvWR struct {
	ID  uint64 // returned in the completion
	SGL []SGE
}

func totalLength(list []SGE) (length int) {
	for _, sge := range list {
		length += len(sge.Buf)
	}
	return length
}

// gather returns n bytes of the list from offset on. If they span elements it
// assembles them in scratch.
func gather(list []SGE, offset, n int, scratch []byte) (data []byte, assembled bool) {
	out := scratch[:0]
	for _, sge := range list {
		if offset >= len(sge.Buf) {
			offset -= len(sge.Buf)
			continue
		}
		part := sge.Buf[offset:min(len(sge.Buf), offset+n-len(out))]
		if len(part) == n {
			return part, false
		}
		out, offset = append(out, part...), 0
	}
	return out, true
}

// scatter copies data into the list from offset on, and reports whether the
// memory took it.
func scatter(list []SGE, offset int, data []byte) bool {
	return touch(func() {
		for _, sge := range list {
			if offset < len(sge.Buf) {
				data = data[copy(sge.Buf[offset:], data):]
			}
			offset = max(0, offset-len(sge.Buf))
		}
	})
}
