package rdma_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"github.com/rocedisk/rocedisk/rdma"
	"github.com/rocedisk/rocedisk/rdma/internal/wire"
)

func (e *endpoint) inject(fault rdma.Fault) *rdma.ActiveFault {
	var faults rdma.Faults
	e.mr.SetFaults(&faults)
	e.qp.SetFaults(&faults)
	return faults.Add(fault)
}

func TestRevocationStrikesItsRangeAndNotItsNeighbours(t *testing.T) {
	const ok, refused = "1 SUCCESS", "1 REM_ACCESS_ERR"
	middle := rdma.Revocation{Offset: 1024, Length: 512}
	for name, c := range map[string]struct {
		fault        rdma.Revocation
		op           rdma.Op
		addr, length int
		want         string
	}{
		"just before":       {middle, rdma.OpWrite, 0, 1024, ok},
		"first byte":        {middle, rdma.OpWrite, 0, 1025, refused},
		"last byte":         {middle, rdma.OpRead, 1535, 9, refused},
		"just after":        {middle, rdma.OpRead, 1536, 9, ok},
		"around it":         {middle, rdma.OpWrite, 0, regionSize, refused},
		"nothing inside it": {middle, rdma.OpWrite, 1100, 0, ok},
		"atomic":            {middle, rdma.OpFetchAdd, 1024, 8, refused},
		"to the end":        {rdma.Revocation{Offset: 1024}, rdma.OpFlush, regionSize - 1, 1, refused},
		"reads only, Read":  {rdma.Revocation{Access: rdma.AccessRemoteRead}, rdma.OpRead, 0, 1, refused},
		"reads only, Write": {rdma.Revocation{Access: rdma.AccessRemoteRead}, rdma.OpWrite, 0, 1, ok},
	} {
		t.Run(name, func(t *testing.T) {
			p := newSimPair(t, rdma.SimConfig{})
			p.far.inject(c.fault)
			p.run(work(c.op, noise(c.length), p.far.key, uint64(c.addr)))
			p.near.wantCompletions(c.want)
			if c.want == refused {
				_ = p.far.wantFailed(rdma.CauseRevoked)
				p.far.wantMemory(0, nil)
			}
		})
	}
}

func TestRevocationCountsAndRates(t *testing.T) {
	strikes := func(fault rdma.Revocation) (at []int, active *rdma.ActiveFault) {
		var faults rdma.Faults
		active = faults.Add(fault)
		for i := range 1000 {
			if faults.Refuses(rdma.AccessRemoteWrite, 0, 1) {
				at = append(at, i)
			}
		}
		active.Remove()
		if faults.Refuses(rdma.AccessRemoteWrite, 0, 1) {
			t.Errorf("%+v strikes after its removal", fault)
		}
		return at, active
	}
	if at, active := strikes(rdma.Revocation{Count: 2}); !slices.Equal(at, []int{0, 1}) || !active.Spent() || active.Hits() != 2 {
		t.Errorf("a count of 2 strikes %v; spent: %v", at, active.Spent())
	}
	first, active := strikes(rdma.Revocation{Rate: 0.1, Seed: 1})
	again, _ := strikes(rdma.Revocation{Rate: 0.1, Seed: 1})
	other, _ := strikes(rdma.Revocation{Rate: 0.1, Seed: 2})
	if len(first) < 60 || len(first) > 140 || active.Spent() || !slices.Equal(first, again) || slices.Equal(first, other) {
		t.Errorf("a rate of 10%% strikes %v, with the same seed %v, and with another %v", first, again, other)
	}
}

func TestInjectedFaultsOnTheWire(t *testing.T) {
	playScenes(t, []scene{
		{name: "a revocation spares a Write that has begun", play: func(s *script) {
			s.arrive(forge(wire.WriteFirst, 0).to(s.key, 0, 2*mtu).with(fullPayload))
			s.inject(rdma.Revocation{})
			s.arrive(forge(wire.WriteLast, 1).with(fullPayload), s.writeOnly(2, "a"))
			s.wantSent("ACK 1, NAK(62) 2")
		}},
		{name: "mid-read waits for a Read of several packets", play: func(s *script) {
			active := s.inject(rdma.MidRead{})
			s.arrive(forge(wire.ReadRequest, 0).to(s.key, 0, mtu), forge(wire.ReadRequest, 1).to(s.key, 0, 2*mtu))
			s.wantSent("RO 0, RF 1, NAK(62) 2")
			s.wantEvents("QP_ACCESS_ERR")
			s.wantList("spent", []string{fmt.Sprint(active.Spent())}, "true")
		}},
		{name: "drop, both ways", play: func(s *script) {
			active := s.inject(rdma.LinkFault{Drop: 1})
			s.post(wordOp(rdma.OpWrite))
			s.arrive(s.writeOnly(0, "lost"))
			s.wantMemory(0, nil)
			active.Remove()
			s.pass(ackTimeout)
			s.wantSent("WO 0")
			s.wantCounter("injected_link_faults", 2)
		}},
		{name: "duplication, both ways", play: func(s *script) {
			s.inject(rdma.LinkFault{Duplicate: 1})
			s.arrive(fetchAdd(s, 0))
			s.wantSent("ATOMIC-ACK 0, ATOMIC-ACK 0, ATOMIC-ACK 0, ATOMIC-ACK 0")
		}},
		{name: "delay, each way", play: func(s *script) {
			s.inject(rdma.LinkFault{Delay: time.Millisecond})
			s.arrive(s.writeOnly(0, "slow"))
			s.pass(2*time.Millisecond - 1)
			s.wantSent("")
			s.pass(1)
			s.wantSent("ACK 0")
		}},
		{name: "reordering", play: func(s *script) {
			active := s.inject(rdma.LinkFault{Reorder: 1})
			s.post(wordOp(rdma.OpWrite))
			active.Remove()
			s.post(wordOp(rdma.OpWrite))
			s.pass(ackTimeout - 1)
			s.wantSent("WO 1, WO 0")
		}},
	})
}

func TestCorruptionNeverPassesTheICRC(t *testing.T) {
	for _, atSender := range []bool{true, false} {
		p := newSimPair(t, rdma.SimConfig{}, func(s *setup) { s.attr.RetryCount = 7 })
		map[bool]*endpoint{true: p.near, false: p.far}[atSender].inject(rdma.LinkFault{Corrupt: 1})
		p.run(work(rdma.OpWrite, noise(regionSize), p.far.key, 0))
		p.near.wantCompletions("1 RETRY_EXC_ERR")
		p.far.wantCounter("rcvd_pkts", 0)
		if p.far.device.Counters().Get("rx_icrc_encapsulated") == 0 {
			t.Error("no bad ICRC was counted")
		}
	}
}
