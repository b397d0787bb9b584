package rdma_test

import (
	"testing"
	"time"

	"github.com/rocedisk/rocedisk/rdma"
	"github.com/rocedisk/rocedisk/rdma/internal/wire"
)

// abuseStep is how many bytes of input make one packet: opcode, PSN, flags,
// syndrome, address, length and payload size.
const abuseStep = 7

// abuse turns input into nearly valid packets for a busy queue pair. Whatever
// they are, they must stay inside the memory that was offered, all that is sent
// must be sound, and each work request must complete once, in order.
func abuse(t *testing.T, input []byte) {
	const slot, slots = 4 * mtu, 8 // every other slot is offered, to a request or as a region
	s := newScript(t, func(s *setup) { s.attr.NoEarlyResend = false })
	arena := make([]byte, 2*slots*slot)
	offered := func(i, size int) []byte { return arena[2*i*slot:][:size] }
	key := s.register(offered(0, slot), everyAccess|rdma.AccessRemoteInvalidate).RKey()
	readOnly := s.register(s.memory, rdma.AccessRemoteRead).RKey()
	s.post(
		work(rdma.OpWrite, offered(1, 2*mtu), peerKey, 0), work(rdma.OpRead, offered(2, slot), peerKey, 0),
		work(rdma.OpFetchAdd, offered(3, 8), peerKey, 0), work(rdma.OpSend, offered(4, 9), 0, 0),
		work(rdma.OpRead, offered(5, mtu+1), peerKey, 0), wordOp(rdma.OpFlush),
	)
	sends := s.lastID
	s.postRecv(sgl(offered(6, slot))...)
	s.postRecv(sgl(offered(7, 3), offered(7, slot)[3:])...)

	s.device.Inject(inbound, input)
	if len(input) >= wire.BTHSize {
		s.device.Inject(inbound, seal(inbound, 0, append(s.unsealed(forge(wire.Opcode(input[0]), 0))[:8], input[8:]...)))
	}
	sizes := [8]int{0, 1, 8, mtu - 1, mtu, mtu + 1, 2 * mtu, slot}
	var batch []forged
	for b := input; len(b) >= abuseStep; b = b[abuseStep:] {
		op, flags, status := wire.Opcode(b[0]&0x1f), b[2], s.qp.Query()
		p := forge(op, 0).with(noise(sizes[b[6]%8])).to([4]rdma.RKey{key, key, readOnly, 0}[flags&3], uint64(int8(b[4]))*12, uint32(sizes[b[5]%8]))
		p.PSN = status.ExpectedPSN
		if op.Is(wire.IsResponse) {
			p.PSN = status.UnackedPSN
		}
		p.PSN += rdma.PSN(int8(b[1]) / 16)
		p.AckReq, p.Syndrome, p.FlushFlags, p.Imm, p.SwapAdd = flags&4 != 0, wire.Syndrome(b[3]), b[3], uint32(p.RKey), 1
		if batch = append(batch, p); flags&8 == 0 {
			s.arriveTogether(batch...)
			batch = nil
			s.pass(time.Duration(flags>>4) * ackTimeout / 16)
		}
	}
	s.sim.Run()
	s.moveTo(rdma.StateError)

	nextSend, nextReceive := uint64(1), sends+1
	for _, c := range s.completions() {
		next := &nextSend
		if c.ID > sends {
			next = &nextReceive
		}
		if c.ID != *next {
			t.Fatalf("request %d completed in the turn of %d", c.ID, *next)
		}
		*next++
	}
	if nextSend != sends+1 || nextReceive != s.lastID+1 {
		t.Fatalf("requests from %d and receives from %d never completed", nextSend, nextReceive)
	}
	s.wantMemory(0, nil)
	for i := range slots {
		s.wantBytes(arena[(2*i+1)*slot:][:slot], make([]byte, slot))
	}
}

func FuzzLiveQueuePair(f *testing.F) {
	f.Add([]byte{
		byte(wire.WriteFirst), 0, 0, 0, 0, 6, 4, byte(wire.WriteLastImm), 0, 4, 0, 0, 0, 4,
		byte(wire.ReadRequest), 0, 8, 0, 0, 7, 0, byte(wire.ReadRequest), 0, 0, 0, 0, 7, 0,
		byte(wire.FetchAdd), 0, 0, 0, 2, 0, 0, byte(wire.FetchAdd), 0xf0, 0, 0, 2, 0, 0,
		byte(wire.SendOnlyInvalidate), 0, 4, 0, 0, 0, 2,
	})
	f.Add([]byte{
		byte(wire.Acknowledge), 16, 0, 0x1f, 0, 0, 0, byte(wire.ReadResponseFirst), 0, 0, 0x1f, 0, 0, 4,
		byte(wire.ReadResponseLast), 32, 0xf0, 0x1f, 0, 0, 4, byte(wire.Acknowledge), 0, 0, 0x21, 0, 0, 0,
		byte(wire.Acknowledge), 0xf0, 0, 0x62, 0, 0, 0,
	})
	f.Fuzz(abuse)
}
