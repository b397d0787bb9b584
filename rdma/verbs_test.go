package rdma_test

import (
	"encoding/binary"
	"fmt"
	"slices"
	"syscall"
	"testing"

	"github.com/rocedisk/rocedisk/rdma"
)

func TestTransfersOfEverySizeAtEveryMTU(t *testing.T) {
	for size := rdma.MTU256; size <= rdma.MTU4096; size *= 2 {
		for _, n := range []int{0, 1, 2, 3, 4, int(size) - 1, int(size), int(size) + 1, 2 * int(size), 300*int(size) + 2} {
			t.Run(fmt.Sprint(size, "/", n), func(t *testing.T) {
				p := newSimPair(t, rdma.SimConfig{}, func(s *setup) { s.attr.MTU = size })
				data, region, fetched, received := noise(n), make([]byte, n+2), make([]byte, n), make([]byte, n+1)
				key := p.far.register(region, everyAccess).RKey()
				p.far.postRecv(sgl(received)...)
				p.run(work(rdma.OpWrite, data, key, 1), work(rdma.OpRead, fetched, key, 1), work(rdma.OpSend, data, 0, 0))
				all := append(p.near.wantCompletions("1 SUCCESS, 2 SUCCESS, 3 SUCCESS"), p.far.wantCompletions("1 SUCCESS")...)
				for i, op := range []rdma.Op{rdma.OpWrite, rdma.OpRead, rdma.OpSend, rdma.OpRecv} {
					if all[i].Op != op || all[i].Length != n {
						t.Errorf("the completion of %v is %+v", op, all[i])
					}
				}
				p.far.wantBytes(region, slices.Concat([]byte{0}, data, []byte{0}))
				p.near.wantBytes(fetched, data)
				p.far.wantBytes(received, append(data, 0))
				p.near.wantCounter("resent_pkts", 0)
			})
		}
	}
}

func TestReceiveCompletionsCarryWhatCameWithTheMessage(t *testing.T) {
	const size, imm = mtu + 9, 0x01020304
	for op, want := range map[rdma.Op]rdma.Completion{
		rdma.OpSend:               {Op: rdma.OpRecv},
		rdma.OpSendWithImm:        {Op: rdma.OpRecv, HasImm: true, Imm: imm},
		rdma.OpWriteWithImm:       {Op: rdma.OpRecvWriteWithImm, HasImm: true, Imm: imm},
		rdma.OpSendWithInvalidate: {Op: rdma.OpRecv},
	} {
		t.Run(op.String(), func(t *testing.T) {
			p, buf := newSimPair(t, rdma.SimConfig{}), make([]byte, size)
			wr := flagged(work(op, noise(size), p.far.register(p.far.memory, everyAccess|rdma.AccessRemoteInvalidate).RKey(), 0), rdma.Solicited)
			wr.Imm = imm
			p.far.postRecv(sgl(buf)...)
			p.run(wr)
			want.ID, want.QP, want.Length, want.Solicited = 1, p.far.qp.Num(), size, true
			if op == rdma.OpSendWithInvalidate {
				want.Invalidated = wr.RKey
			}
			if got := p.far.wantCompletions("1 SUCCESS")[0]; got != want {
				t.Errorf("got %+v, want %+v", got, want)
			}
			if op == rdma.OpWriteWithImm {
				p.far.wantBytes(buf, make([]byte, size))
				p.far.wantMemory(0, noise(size))
			}
		})
	}
}

func TestSendWithInvalidate(t *testing.T) {
	t.Run("ends the key", func(t *testing.T) {
		p := newSimPair(t, rdma.SimConfig{})
		key := p.far.register(p.far.memory, everyAccess|rdma.AccessRemoteInvalidate).RKey()
		p.far.postRecv()
		p.run(work(rdma.OpWrite, []byte("before"), key, 0), work(rdma.OpSendWithInvalidate, nil, key, 0), work(rdma.OpWrite, []byte("after"), key, 0))
		p.near.wantCompletions("1 SUCCESS, 2 SUCCESS, 3 REM_ACCESS_ERR")
		p.far.wantMemory(0, []byte("before"))
	})
	t.Run("fails the receive if the key cannot be ended", func(t *testing.T) {
		p := newSimPair(t, rdma.SimConfig{})
		p.far.postRecv()
		p.run(work(rdma.OpSendWithInvalidate, nil, p.far.key, 0))
		p.far.wantCompletions("1 REM_INV_REQ_ERR")
		_ = p.far.wantFailed(rdma.CauseInvalidate)
		p.near.wantCompletions("1 RETRY_EXC_ERR")
	})
}

func TestAtomicsExecuteOnceThoughResponsesAreLost(t *testing.T) {
	const start = 0x0102030405060708
	for _, misalignedBy := range []int{0, 3} { // in the responder's address space
		responses := 0
		p := newSimPair(t, rdma.SimConfig{Link: func(p *rdma.Packet) rdma.Fate {
			if p.Src == farAddr {
				responses++
			}
			return rdma.Fate{Drop: p.Src == farAddr && responses <= 4}
		}})
		word := p.far.memory[misalignedBy:][:8]
		binary.NativeEndian.PutUint64(word, start)
		key, originals := p.far.register(word, everyAccess).RKey(), make([]byte, 24)
		p.run(
			rdma.SendWR{Op: rdma.OpFetchAdd, Add: 0x100, RKey: key, SGL: sgl(originals[:3], originals[3:8])},
			rdma.SendWR{Op: rdma.OpCompareSwap, Compare: start + 0x100, Swap: 7, RKey: key, SGL: sgl(originals[8:16])},
			rdma.SendWR{Op: rdma.OpCompareSwap, Compare: 8, Swap: 9, RKey: key, SGL: sgl(originals[16:])},
		)
		p.near.wantCompletions("1 SUCCESS, 2 SUCCESS, 3 SUCCESS")
		want, _ := binary.Append(nil, binary.NativeEndian, []uint64{start, start + 0x100, 7})
		p.near.wantBytes(originals, want)
		p.far.wantMemory(misalignedBy, want[16:])
		p.far.wantCounter("duplicate_request", 6)
	}
}

func TestFlushPlacements(t *testing.T) {
	memory, page := truncatedMapping(t)
	for _, c := range []struct {
		allowed, asked rdma.Access
		want           string
	}{
		{rdma.AccessFlushGlobal, rdma.AccessFlushGlobal, "1 SUCCESS"},
		{rdma.AccessFlushPersistent, rdma.AccessFlushPersistent, "1 SUCCESS"},
		{rdma.AccessFlushGlobal, rdma.AccessFlushPersistent, "1 REM_ACCESS_ERR"},
		{rdma.AccessFlushPersistent, rdma.AccessFlushGlobal | rdma.AccessFlushPersistent, "1 REM_ACCESS_ERR"},
	} {
		for _, whole := range []bool{false, true} {
			p := newSimPair(t, rdma.SimConfig{})
			p.run(rdma.SendWR{Op: rdma.OpFlush, RKey: p.far.register(memory[:page], c.allowed).RKey(), RemoteAddr: 5, FlushLength: 100, FlushType: c.asked, FlushWholeMR: whole})
			p.near.wantCompletions(c.want)
		}
	}
}

func TestScatterAndGather(t *testing.T) {
	for _, size := range []rdma.MTU{rdma.MTU256, rdma.MTU4096} {
		p, n := newSimPair(t, rdma.SimConfig{}, func(s *setup) { s.attr.MTU = size }), int(size)
		// The pieces lie out of order, and packets both span them and lie within them.
		pieces := func(b []byte) []rdma.SGE { return sgl(b[4*n-1:], nil, b[:n+3], b[n+3:4*n-1]) }
		joined := func(b []byte) []byte { return slices.Concat(b[4*n-1:], b[:4*n-1]) }
		data, region, fetched, received := noise(5*n), make([]byte, 5*n), make([]byte, 5*n), make([]byte, 5*n)
		key := p.far.register(region, everyAccess).RKey()
		p.far.postRecv(pieces(received)...)
		p.run(
			rdma.SendWR{Op: rdma.OpWrite, SGL: pieces(data), RKey: key},
			rdma.SendWR{Op: rdma.OpRead, SGL: pieces(fetched), RKey: key},
			work(rdma.OpSend, data, 0, 0),
		)
		p.far.wantBytes(region, joined(data))
		p.near.wantBytes(fetched, data)
		p.far.wantBytes(joined(received), data)
	}
}

func TestPosting(t *testing.T) {
	playScenes(t, []scene{
		{name: "copies inline data and ignores its L_Key", play: func(s *script) {
			data := noise(mtu + 1)
			s.post(rdma.SendWR{Op: rdma.OpSend, Flags: rdma.Inline, SGL: []rdma.SGE{{Buf: data[:5], LKey: 1}, {Buf: data[5:]}}})
			clear(data)
			s.takeSent()
			s.pass(ackTimeout)
			s.wantBytes(payloadOf(s.wantSent("SF 0, SL 1")), noise(mtu+1))
		}},
		{name: "copies the list", play: func(s *script) {
			list := sgl([]byte("posted"))
			s.post(rdma.SendWR{SGL: list})
			list[0].Buf = []byte("reused")
			s.pass(ackTimeout)
			s.wantBytes(payloadOf(s.wantSent("WO 0, WO 0")), []byte("postedposted"))
		}},
		{name: "gives no completion for an unsignalled success", adjust: func(s *setup) { s.qp.SignalAll = false }, play: func(s *script) {
			s.post(wordOp(rdma.OpWrite), flagged(wordOp(rdma.OpWrite), rdma.Signaled), wordOp(rdma.OpSend))
			s.arrive(ack(2))
			s.wantCompletions("2 SUCCESS")
		}},
		{name: "stops at a full queue", adjust: func(s *setup) { s.qp.MaxSendWR, s.qp.MaxRecvWR = 2, 3 }, play: func(s *script) {
			sends, err := s.qp.PostSend(make([]rdma.SendWR, 3)...)
			s.wantError(err, syscall.ENOMEM)
			receives, err := s.qp.PostRecv(make([]rdma.RecvWR, 5)...)
			s.wantError(err, syscall.ENOMEM)
			s.wantList("posted", []string{fmt.Sprint(sends), fmt.Sprint(receives)}, "2, 3")
			s.arrive(ack(0))
			s.post(wordOp(rdma.OpSend))
			s.wantSent("WO 0, WO 1, SO 2")
		}},
		{name: "refuses a long receive list", play: func(s *script) {
			_, err := s.qp.PostRecv(rdma.RecvWR{SGL: make([]rdma.SGE, 5)})
			s.wantError(err, syscall.EINVAL)
		}},
	})
}

func TestRequestsBeforeABadOneStayPosted(t *testing.T) {
	for name, bad := range map[string]rdma.SendWR{
		"long list":              {SGL: make([]rdma.SGE, 257)},
		"message above 2^31":     {SGL: sgl(slices.Repeat([][]byte{make([]byte, 1<<23+1)}, 256)...)},
		"too much inline":        flagged(work(rdma.OpSend, noise(2*mtu+1), 0, 0), rdma.Inline),
		"inline Read":            flagged(wordOp(rdma.OpRead), rdma.Inline),
		"receive opcode":         {Op: rdma.OpRecv},
		"Flush of no type":       {Op: rdma.OpFlush},
		"Read with a depth of 0": wordOp(rdma.OpRead),
	} {
		t.Run(name, func(t *testing.T) {
			s := newScript(t, func(s *setup) {
				s.qp.MaxSGE = 256
				if name == "Read with a depth of 0" {
					s.attr.MaxReadAtomic = 0
				}
			})
			n, err := s.qp.PostSend(wordOp(rdma.OpWrite), bad, wordOp(rdma.OpWrite))
			s.wantError(err, syscall.EINVAL)
			s.wantSent("WO 0")
			if n != 1 {
				t.Errorf("%d are said to be posted", n)
			}
		})
	}
}

func TestBadObjectsAreRefused(t *testing.T) {
	p := newSimPair(t, rdma.SimConfig{})
	e, cq := p.near, p.near.cq
	for _, access := range []rdma.Access{rdma.AccessRemoteWrite, rdma.AccessRemoteAtomic, 1 << 30} {
		_, err := e.pd.RegMR(e.memory, access)
		e.wantError(err, syscall.EINVAL)
	}
	for _, config := range []rdma.QPConfig{
		{SendCQ: cq}, {SendCQ: cq, RecvCQ: p.far.cq}, {SendCQ: cq, RecvCQ: cq, MaxSendWR: -1},
		{SendCQ: cq, RecvCQ: cq, MaxSGE: 1 << 30}, {SendCQ: cq, RecvCQ: cq, MaxInline: 1 << 30},
	} {
		_, err := e.pd.CreateQP(config)
		e.wantError(err, syscall.EINVAL)
	}
	_, err := e.device.CreateCQ(rdma.CQConfig{})
	e.wantError(err, syscall.EINVAL)
	_, err = rdma.Open(rdma.Config{})
	e.wantError(err, syscall.EINVAL)
	_, err = rdma.Open(rdma.Config{Addr: nearAddr, Sim: p.Sim})
	e.wantError(err, syscall.EADDRINUSE)
}
