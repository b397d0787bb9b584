package client

import "sync/atomic"

const (
	stripeSize = 1 << 20
	// stripeSlots is the size of the table. Stripes that share a slot share a
	// lane, which costs balance but never order.
	stripeSlots = 1024
	// A slot has the lane in its low bits, and above them the number of holds.
	oneHold = 1 << 8
)

// A stripeTable keeps overlapping pieces on one lane, so that the order within
// each lane is all the order there is to keep. A stripe may take any lane, but
// stays there for as long as a piece holds it.
type stripeTable [stripeSlots]atomic.Uint64

func (t *stripeTable) slot(stripe int64) *atomic.Uint64 { return &t[stripe%stripeSlots] }

// hold holds the stripe at offset and returns its lane, which is wanted unless
// the stripe was held already.
func (t *stripeTable) hold(offset int64, wanted int) (lane int) {
	slot := t.slot(offset / stripeSize)
	for {
		was, now := slot.Load(), uint64(wanted)
		if was >= oneHold {
			now = was
		}
		if slot.CompareAndSwap(was, now+oneHold) {
			return int(now % oneHold)
		}
	}
}

// extend follows a hold at offset. It holds the further stripes of length bytes
// as far as they can be had on the same lane, and returns the length that is held.
func (t *stripeTable) extend(offset, length int64, lane int) int64 {
	for next := (offset/stripeSize + 1) * stripeSize; next < offset+length; next += stripeSize {
		if t.hold(next, lane) != lane {
			t.release(next, 1)
			return next - offset
		}
	}
	return length
}

// release ends one hold on each stripe of a range.
func (t *stripeTable) release(offset, length int64) {
	for stripe := offset / stripeSize; length > 0 && stripe*stripeSize < offset+length; stripe++ {
		t.slot(stripe).Add(^uint64(oneHold - 1))
	}
}
