package rdma

import (
	"github.com/rocedisk/rocedisk/rdma/internal/udp"
	"github.com/rocedisk/rocedisk/rdma/internal/wire"
)

// managementQPN is the queue pair of the connection manager.
const managementQPN QPN = 1

// codec is a device's scratch space for the packet in hand.
type codec struct {
	icrc     wire.ICRC
	arrived  wire.Packet
	head     [int(MTU4096) + 2*wire.MaxOverhead]byte
	gathered [MTU4096]byte
	held     [int(MTU4096) + 2*wire.MaxOverhead]byte
	heldFlow wire.Flow
	trailer  [3 + wire.ICRCSize]byte
}

// arrive takes a packet from the link.
func (d *Device) arrive(flow *wire.Flow, guessID uint16, packet []byte) {
	qp := d.qps[wire.PeekDestQP(packet)]
	if qp != nil && qp.faults.active() && qp.impair(inbound, flow, packet, nil) {
		return
	}
	d.accept(qp, flow, guessID, packet)
}

// accept makes the checks whose failure drops a packet in silence, and hands
// the packet on. qp is its destination, or nil if there is no such queue pair.
func (d *Device) accept(qp *QP, flow *wire.Flow, guessID uint16, packet []byte) {
	p := &d.codec.arrived
	if p.Parse(packet) != nil || !p.InDefaultPartition() {
		d.drop(malformedPackets, qp, flow, packet)
		return
	}
	management := p.DestQP == managementQPN && p.Opcode == wire.UDSendOnly && d.onManagement != nil
	switch {
	case management:
	case qp == nil:
		d.drop(unknownQPPackets, qp, flow, packet)
		return
	case !qp.receiving():
		d.drop(wrongStatePackets, qp, flow, packet)
		return
	case flow.Src.Addr() != qp.flow.Dst.Addr() || flow.Dst.Addr() != qp.flow.Src.Addr() || !p.Opcode.IsRC():
		d.drop(strayPackets, qp, flow, packet)
		return
	}
	var destination []byte
	if !management && len(p.Payload) == int(MTU4096) {
		destination = qp.likelyDestination(p)
	}
	id, ok := d.codec.icrc.Check(flow, guessID, packet, destination)
	if !ok || id >= udp.MaxTrain && id != guessID && !management && !qp.attr.Path.Foreign {
		d.drop(icrcErrors, qp, flow, packet)
		return
	}
	d.counters[receivedPackets]++
	d.counters[receivedBytes] += uint64(len(packet))
	if d.config.Trace != nil {
		d.trace(Trace{Kind: TraceReceive, QP: p.DestQP, Packet: newPacket(flow, id, packet)})
	}
	if management {
		d.onManagement(flow, p)
		return
	}
	qp.receive(p)
	d.settleOverruns()
}

func (d *Device) drop(reason counter, qp *QP, flow *wire.Flow, packet []byte) {
	d.counters[reason]++
	if d.config.Trace != nil && qp != nil {
		d.trace(Trace{Kind: TraceDrop, QP: qp.num, Packet: newPacket(flow, 0, packet), Reason: dropReasons[reason]})
	}
}

var dropReasons = map[counter]string{
	malformedPackets:  "malformed",
	wrongStatePackets: "the QP is not receiving",
	strayPackets:      "not of this connection",
	icrcErrors:        "bad ICRC",
}

// send queues a packet of a queue pair for the peer. It returns false, having
// sent nothing, if the payload's memory cannot be read. ahead is what the next
// packet is likely to carry.
//
// The kernel copies a payload some time after it was summed, so a change in
// between spoils the packet. With snapshot, the packet is made from a copy.
func (qp *QP) send(h *wire.Header, payload, ahead []byte, snapshot bool) bool {
	d := qp.device
	h.PKey, h.DestQP = wire.DefaultPKey, qp.attr.DestQP
	head := h.Append(d.codec.head[:0], len(payload))
	return touch(func() {
		if snapshot {
			head, payload = append(head, payload...), nil
		}
		if !qp.faults.active() || !qp.impair(outbound, qp.flow, head, payload) {
			d.seal(qp.num, qp.flow, head, payload, ahead, false)
		}
	})
}

// sendManagement queues a datagram from QP 1 to the peer's. The flow must not
// change afterwards.
func (d *Device) sendManagement(flow *wire.Flow, qkey uint32, psn PSN, mad []byte) {
	h := wire.Header{Opcode: wire.UDSendOnly, PKey: wire.DefaultPKey, DestQP: managementQPN, PSN: psn, QKey: qkey, SourceQP: managementQPN}
	d.seal(managementQPN, flow, append(h.Append(d.codec.head[:0], len(mad)), mad...), nil, nil, false)
}

// seal adds the ICRC and queues the packet. To be corrupted it must lie whole in head.
func (d *Device) seal(from QPN, flow *wire.Flow, head, payload, ahead []byte, corrupt bool) {
	size := len(head) + len(payload)
	size += wire.PadFor(size) + wire.ICRCSize
	id := d.link.Reserve(flow, size)
	trailer := d.codec.icrc.AppendTrailer(d.codec.trailer[:0], flow, id, head, payload, ahead)
	if corrupt {
		flipBit(head, d.random)
	}
	if d.config.Trace != nil {
		d.trace(Trace{Kind: TraceSend, QP: from, Packet: newPacket(flow, id, head, payload, trailer)})
	}
	d.link.Queue(flow, head, payload, trailer)
	d.counters[sentPackets]++
	d.counters[sentBytes] += uint64(size)
}
