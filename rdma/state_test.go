package rdma_test

import (
	"fmt"
	"net/netip"
	"syscall"
	"testing"
	"time"

	"github.com/rocedisk/rocedisk/rdma"
	"github.com/rocedisk/rocedisk/rdma/internal/wire"
)

var allStates = []rdma.State{rdma.StateReset, rdma.StateInit, rdma.StateRTR, rdma.StateRTS, rdma.StateSQD, rdma.StateError}

func (e *endpoint) modify(to rdma.State, mask rdma.AttrMask) error {
	attr := e.attr
	attr.State = to
	return e.qp.Modify(attr, mask|rdma.AttrState)
}

// scriptIn returns a script that has gone from RESET through each state up to the given one.
func scriptIn(t *testing.T, state rdma.State) *script {
	s := newIdleScript(t)
	masks := map[rdma.State]rdma.AttrMask{rdma.StateInit: rdma.AttrsInit, rdma.StateRTR: rdma.AttrsRTR, rdma.StateRTS: rdma.AttrsRTS}
	for _, next := range allStates[1:] {
		if next <= state {
			s.must(s.modify(next, masks[next]))
		}
	}
	return s
}

func TestEveryTransitionWithEveryAttribute(t *testing.T) {
	const (
		tunable = rdma.AttrAccess | rdma.AttrMinRNRTimer
		retries = rdma.AttrTimeout | rdma.AttrRetryCount | rdma.AttrRNRRetry
		toRTR   = rdma.AttrPath | rdma.AttrMTU | rdma.AttrDestQP | rdma.AttrRecvPSN | rdma.AttrMaxDestReadAtomic | rdma.AttrMinRNRTimer
	)
	rules := map[string]struct{ required, optional rdma.AttrMask }{
		"RESET to INIT": {required: rdma.AttrAccess},
		"INIT to INIT":  {optional: rdma.AttrAccess},
		"INIT to RTR":   {required: toRTR, optional: rdma.AttrAccess},
		"RTR to RTS":    {required: rdma.AttrSendPSN | retries | rdma.AttrMaxReadAtomic, optional: tunable},
		"RTS to RTS":    {optional: tunable},
		"SQD to RTS":    {optional: tunable},
		"RTS to SQD":    {optional: rdma.AttrNotifyDrained},
		"SQD to SQD":    {optional: rdma.AttrPath | retries | rdma.AttrMaxReadAtomic | rdma.AttrMaxDestReadAtomic | tunable},
	}
	for _, from := range allStates {
		for to := range rdma.StateError + 2 { // SQE and an unknown state too
			name := fmt.Sprint(from, " to ", to)
			rule, exists := rules[name]
			exists = exists || to == rdma.StateReset || to == rdma.StateError && from != rdma.StateReset
			t.Run(name, func(t *testing.T) {
				for toggled := rdma.AttrState; toggled <= rdma.AttrNotifyDrained; toggled <<= 1 {
					s := scriptIn(t, from)
					before, err := s.qp.Query(), s.modify(to, rule.required^toggled)
					if exists && toggled&(rule.optional|rdma.AttrState) != 0 {
						s.must(err)
						s.wantState(to)
						continue
					}
					s.wantError(err, syscall.EINVAL)
					if after := s.qp.Query(); after != before {
						t.Fatalf("refused with %v toggled, yet %+v became %+v", toggled, before, after)
					}
				}
			})
		}
	}
}

func TestBadAttributesAreRefused(t *testing.T) {
	for name, spoil := range map[string]func(*rdma.QPAttr){
		"access":           func(a *rdma.QPAttr) { a.Access = 1 << 30 },
		"no address":       func(a *rdma.QPAttr) { a.Path = rdma.Path{} },
		"other family":     func(a *rdma.QPAttr) { a.Path.Remote = netip.MustParseAddrPort("[2001:db8::1]:4791") },
		"foreign source":   func(a *rdma.QPAttr) { a.Path.Local = farAddr.Addr() },
		"MTU 1500":         func(a *rdma.QPAttr) { a.MTU = 1500 },
		"MTU 8192":         func(a *rdma.QPAttr) { a.MTU = 8192 },
		"QPN 1":            func(a *rdma.QPAttr) { a.DestQP = 1 },
		"multicast QPN":    func(a *rdma.QPAttr) { a.DestQP = 0xffffff },
		"receive PSN":      func(a *rdma.QPAttr) { a.RecvPSN = 1 << 24 },
		"send PSN":         func(a *rdma.QPAttr) { a.SendPSN = 1 << 24 },
		"initiator depth":  func(a *rdma.QPAttr) { a.MaxReadAtomic = 129 },
		"responder depth":  func(a *rdma.QPAttr) { a.MaxDestReadAtomic = -1 },
		"RNR timer":        func(a *rdma.QPAttr) { a.MinRNRTimer = 32 },
		"timeout":          func(a *rdma.QPAttr) { a.Timeout = 32 },
		"retry count":      func(a *rdma.QPAttr) { a.RetryCount = 8 },
		"RNR retry number": func(a *rdma.QPAttr) { a.RNRRetry = 8 },
	} {
		t.Run(name, func(t *testing.T) {
			s := newIdleScript(t)
			spoil(&s.attr)
			s.wantError(s.qp.Connect(s.attr), syscall.EINVAL)
			s.wantState(rdma.StateReset)
		})
	}
}

func TestWhatEachStateDoes(t *testing.T) {
	for state, want := range map[rdma.State]struct {
		postSend, postRecv        error
		sent, completions, events string
	}{
		rdma.StateReset: {postSend: syscall.EINVAL, postRecv: syscall.EINVAL},
		rdma.StateInit:  {postSend: syscall.EINVAL},
		rdma.StateRTR:   {postSend: syscall.EINVAL, sent: "ACK 0, RF 1, RL 2", completions: "2 SUCCESS", events: "COMM_EST"},
		rdma.StateRTS:   {sent: "WO 0, ACK 0, RF 1, RL 2", completions: "2 SUCCESS"},
		rdma.StateSQD:   {sent: "ACK 0, RF 1, RL 2", completions: "2 SUCCESS"},
		rdma.StateError: {completions: "1 WR_FLUSH_ERR, 2 WR_FLUSH_ERR"},
	} {
		t.Run(state.String(), func(t *testing.T) {
			s := scriptIn(t, state)
			_, err := s.qp.PostSend(rdma.SendWR{ID: 1})
			s.wantError(err, want.postSend)
			_, err = s.qp.PostRecv(rdma.RecvWR{ID: 2})
			s.wantError(err, want.postRecv)
			s.arrive(forge(wire.SendOnly, 0), forge(wire.ReadRequest, 1).to(s.key, 0, 2*mtu))
			s.wantSent(want.sent)
			s.wantCompletions(want.completions)
			s.wantEvents(want.events)
		})
	}
}

func TestLeavingRTS(t *testing.T) {
	playScenes(t, []scene{
		{name: "SQD finishes what has begun and holds the rest", adjust: func(s *setup) { s.attr.NotifyDrained = true }, play: func(s *script) {
			s.qp.SetPeerWindow(2)
			s.post(spanning(rdma.OpWrite, 3), wordOp(rdma.OpSend))
			s.must(s.modify(rdma.StateSQD, rdma.AttrNotifyDrained))
			s.wantError(s.modify(rdma.StateSQD, rdma.AttrTimeout), syscall.EINVAL)
			s.arrive(ack(1))
			s.pass(ackTimeout)
			s.wantSent("WF 0, WM 1, WL 2, WL 2")
			s.wantEvents("")
			s.arrive(ack(2), ack(2))
			s.wantEvents("SQ_DRAINED")
			s.pass(time.Hour)
			s.wantSent("")
			s.moveTo(rdma.StateRTS)
			s.wantSent("SO 3")
		}},
		{name: "ERR flushes both queues, with no event", play: func(s *script) {
			s.post(wordOp(rdma.OpWrite))
			s.postRecv()
			s.moveTo(rdma.StateError)
			s.pass(time.Hour)
			s.wantSent("WO 0")
			s.wantCompletions("1 WR_FLUSH_ERR, 2 WR_FLUSH_ERR")
			s.wantEvents("")
			_ = s.wantFailed(rdma.CauseRequested)
		}},
		{name: "RESET forgets work, MSN, NAK and replay state", play: func(s *script) {
			s.post(wordOp(rdma.OpWrite))
			s.postRecv()
			s.arrive(fetchAdd(s, 0), forge(wire.WriteFirst, 1).to(s.key, 0, 2*mtu).with(fullPayload), s.writeOnly(5, ""))
			s.takeSent()
			s.moveTo(rdma.StateReset)
			s.attr.RecvPSN = psnAt(1)
			s.must(s.qp.Connect(s.attr))
			s.pass(time.Hour)
			s.arrive(fetchAdd(s, 0), s.writeOnly(5, ""), s.writeOnly(1, ""), forge(wire.SendOnly, 2))
			if msn := s.wantSent("NAK(60) 1, ACK 1, NAK(2c) 2")[1].MSN; msn != 1 {
				s.t.Fatalf("the first MSN is %d", msn)
			}
			s.wantCompletions("")
		}},
		{name: "Close leaves memory and the link alone", play: func(s *script) {
			s.post(work(rdma.OpRead, s.memory[:mtu], peerKey, 0))
			s.must(s.qp.Close())
			s.arrive(response(wire.ReadResponseOnly, 0, fullPayload), s.writeOnly(0, "late"))
			s.pass(time.Hour)
			s.wantSent("READ 0")
			s.wantCompletions("")
			s.wantMemory(0, nil)
		}},
	})
}
