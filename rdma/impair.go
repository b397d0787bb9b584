package rdma

import (
	"math/rand/v2"
	"time"

	"github.com/rocedisk/rocedisk/rdma/internal/wire"
)

// maxHeld is the queue of a delaying link: packets beyond it are lost.
const maxHeld = 8192

// A Fate is what a link does to one packet. The zero value delivers it.
type Fate struct {
	Drop      bool
	Duplicate bool
	Corrupt   bool          // flip one bit that the ICRC covers
	Delay     time.Duration // on top of the link's own
}

func (f Fate) copies() int {
	switch {
	case f.Drop:
		return 0
	case f.Duplicate:
		return 2
	}
	return 1
}

type direction bool

const (
	inbound  direction = false
	outbound direction = true
)

// A heldPacket is one that a link fault has taken aside. An outbound one has
// no ICRC yet, since that depends on its place in the batch that carries it.
type heldPacket struct {
	until     time.Duration
	direction direction
	corrupt   bool
	from      QPN        // if outbound
	flow      *wire.Flow // if outbound
	arrivedBy wire.Flow  // if inbound
	bytes     []byte
}

// heldPackets is ordered by release time.
type heldPackets struct{ ring[heldPacket] }

func (h *heldPackets) next() time.Duration {
	if h.len() == 0 {
		return never
	}
	return h.at(0).until
}

// impair draws a packet's fate, and reports whether that has taken the packet over.
func (qp *QP) impair(way direction, flow *wire.Flow, head, payload []byte) bool {
	d, fate := qp.device, qp.faults.fate()
	if fate == (Fate{}) {
		return false
	}
	d.counters[injectedLinkFaults]++
	for range min(fate.copies(), maxHeld-d.held.len()) {
		// Copy first: if the payload's memory fails, the queue must be as it was.
		bytes := append(append(d.codec.held[:0], head...), payload...)
		p := heldPacket{until: d.now + fate.Delay, direction: way, corrupt: fate.Corrupt, from: qp.num, flow: flow, arrivedBy: *flow, bytes: bytes}
		if fate.Delay <= 0 {
			d.release(&p)
			continue
		}
		slot := d.held.push()
		p.bytes = append(slot.bytes[:0], bytes...)
		*slot = p
		for i := d.held.len() - 1; i > 0 && d.held.at(i-1).until > p.until; i-- {
			*d.held.at(i), *d.held.at(i - 1) = *d.held.at(i - 1), *d.held.at(i)
		}
	}
	return true
}

func (d *Device) releaseHeld() {
	for d.held.next() <= d.now {
		d.release(d.held.pop())
	}
}

func (d *Device) release(p *heldPacket) {
	if p.direction == outbound {
		d.seal(p.from, p.flow, p.bytes, nil, nil, p.corrupt)
		return
	}
	if p.corrupt {
		flipBit(p.bytes, d.random)
	}
	d.codec.heldFlow = p.arrivedBy
	d.accept(d.qps[wire.PeekDestQP(p.bytes)], &d.codec.heldFlow, 0, p.bytes)
}

// flipBit corrupts a packet anywhere but in the one BTH byte that the ICRC leaves out.
func flipBit(packet []byte, random *rand.Rand) {
	const uncovered = 4
	at := random.IntN(len(packet) - 1)
	if at >= uncovered {
		at++
	}
	packet[at] ^= 1 << random.IntN(8)
}
