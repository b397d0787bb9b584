package rdma_test

import (
	"encoding/binary"
	"fmt"
	"math"
	"net/netip"
	"slices"
	"testing"

	"github.com/rocedisk/rocedisk/rdma"
	"github.com/rocedisk/rocedisk/rdma/internal/wire"
)

var fullPayload = noise(mtu)

func TestResponderDropsInSilence(t *testing.T) {
	stranger := wire.Flow{Src: netip.MustParseAddrPort("192.0.2.9:4791"), Dst: nearAddr}
	elsewhere := wire.Flow{Src: farAddr, Dst: stranger.Src}
	patched := func(at int, mask byte) func([]byte) []byte {
		return func(b []byte) []byte { b[at] ^= mask; return seal(inbound, 0, b) }
	}
	for _, c := range []struct {
		name, counter string
		flow          wire.Flow
		spoil         func(unsealed []byte) []byte
	}{
		{"too short", "rx_malformed", inbound, func(b []byte) []byte { return seal(inbound, 0, b[:20]) }},
		{"version 1", "rx_malformed", inbound, patched(1, 1)},
		{"another partition", "rx_malformed", inbound, patched(3, 1)},
		{"unknown QPN", "rx_unknown_qp", inbound, patched(7, 1)},
		{"UC transport", "rx_stray", inbound, patched(0, 0x20)},
		{"congestion notice", "rx_stray", inbound, patched(0, byte(wire.WriteOnly^wire.CNP))},
		{"another source", "rx_stray", stranger, func(b []byte) []byte { return seal(stranger, 0, b) }},
		{"another destination", "rx_stray", elsewhere, func(b []byte) []byte { return seal(elsewhere, 0, b) }},
		{"corrupt payload", "rx_icrc_encapsulated", inbound, func(b []byte) []byte { b = seal(inbound, 0, b); b[30] ^= 1; return b }},
		{"an IP ID that GSO cannot give", "rx_icrc_encapsulated", inbound, func(b []byte) []byte { return seal(inbound, 0x1234, b) }},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newScript(t)
			s.device.Inject(c.flow, c.spoil(s.unsealed(s.writeOnly(0, "evil"))))
			s.wantSent("")
			s.wantMemory(0, nil)
			s.wantCounter(c.counter, 1)
			s.wantEvents("")
			s.arrive(s.writeOnly(0, "good"))
			s.wantSent("ACK 0")
			s.wantMemory(0, []byte("good"))
		})
	}
}

func TestResponderToleratesWhatOtherPeersSend(t *testing.T) {
	s := newScript(t, func(s *setup) { s.attr.Path.Foreign = true })
	hashed := wire.Flow{Src: netip.AddrPortFrom(farAddr.Addr(), 0xc123), Dst: nearAddr}
	p := s.writeOnly(0, "card").where(func(h *wire.Header) { h.PKey, h.MigReq, h.Congestion = 0x7fff, true, 0xc0 })
	s.device.Inject(hashed, seal(hashed, 0xbeef, s.unsealed(p)))
	s.wantSent("ACK 0") // to port 4791, as the script checks
	s.wantMemory(0, []byte("card"))
}

func TestResponderSequence(t *testing.T) {
	playScenes(t, []scene{
		{name: "one NAK per gap", play: func(s *script) {
			s.arrive(s.writeOnly(0, "a"), s.writeOnly(2, "c"), s.writeOnly(3, "d"), s.writeOnly(0, "a"), s.writeOnly(2, "c"))
			s.wantSent("ACK 0, NAK(60) 1, ACK 0")
			s.wantMemory(0, []byte("a"))
			s.arrive(s.writeOnly(1, "b"), s.writeOnly(3, "d"))
			s.wantSent("ACK 1, NAK(60) 2")
			s.wantCounter("out_of_seq_request", 2)
			s.wantState(rdma.StateRTS)
		}},
		{name: "half of the PSNs are ahead and half behind", play: func(s *script) {
			s.arrive(s.writeOnly(1<<23, "a"))
			s.wantCounter("duplicate_request", 1)
			s.takeSent()
			s.arrive(s.writeOnly(1<<23-1, "a"))
			s.wantSent("NAK(60) 0")
			s.wantMemory(0, nil)
		}},
		{name: "an ACK only when asked", play: func(s *script) {
			s.arrive(s.writeOnly(0, "a").where(func(h *wire.Header) { h.AckReq = false }))
			s.wantSent("")
			s.arrive(forge(wire.WriteFirst, 1).to(s.key, 0, 2*mtu).with(fullPayload).where(func(h *wire.Header) { h.AckReq = true }))
			s.wantSent("ACK 1")
		}},
		{name: "one ACK covers a batch", play: func(s *script) {
			s.arriveTogether(s.writeOnly(0, "a"), s.writeOnly(1, "b"), s.writeOnly(2, "c"), s.writeOnly(0, "a"))
			s.wantSent("ACK 2")
		}},
		{name: "responses leave in order, and a Read sees earlier Writes", play: func(s *script) {
			s.arriveTogether(s.writeOnly(0, "new"), forge(wire.ReadRequest, 1).to(s.key, 0, 2*mtu+1), forge(wire.FetchAdd, 4).to(s.key, 1024, 0), s.writeOnly(5, ""))
			s.wantBytes(payloadOf(s.wantSent("RF 1, RM 2, RL 3, ATOMIC-ACK 4, ACK 5"))[:3], []byte("new"))
		}},
		{name: "the MSN counts executed messages", play: func(s *script) {
			s.arrive(forge(wire.WriteFirst, 0).to(s.key, 0, mtu+1).with(fullPayload), forge(wire.WriteLast, 1).with([]byte{1}))
			s.arrive(s.writeOnly(1, "duplicate"), s.writeOnly(9, "ahead"), forge(wire.ReadRequest, 2).to(s.key, 0, 1), s.writeOnly(3, "a"))
			var msns []string
			for _, p := range s.wantSent("ACK 1, ACK 1, NAK(60) 2, RO 2, ACK 3") {
				msns = append(msns, fmt.Sprint(p.MSN))
			}
			s.wantList("MSNs", msns, "1, 1, 1, 2, 3")
		}},
		{name: "no receive gives an RNR NAK and then silence", play: func(s *script) {
			send := forge(wire.SendOnly, 0).with([]byte("hi"))
			s.arrive(send, s.writeOnly(1, "behind"), send)
			s.wantSent("NAK(2c) 0, NAK(2c) 0")
			s.wantCounter("send_rnr_err", 2)
			s.wantMemory(0, nil)
			s.postRecv(s.mr.SGE(0, 2))
			s.arrive(send)
			s.wantSent("ACK 0")
			s.wantCompletions("1 SUCCESS")
			s.wantMemory(0, []byte("hi"))
		}},
		{name: "a Write with Immediate is not ready at its last packet", play: func(s *script) {
			last := forge(wire.WriteLastImm, 1).with([]byte("end"))
			s.arrive(forge(wire.WriteFirst, 0).to(s.key, 0, mtu+3).with(fullPayload), last)
			s.wantSent("NAK(2c) 1")
			s.postRecv()
			s.arrive(last)
			s.wantSent("ACK 1")
			s.wantCompletions("1 SUCCESS")
			s.wantMemory(0, slices.Concat(fullPayload, []byte("end")))
		}},
		{name: "a missing receive comes before a bad length or key", play: func(s *script) {
			s.arrive(forge(wire.WriteOnlyImm, 0).to(s.key+1, 0, 9).with([]byte("a")))
			s.wantSent("NAK(2c) 0")
		}},
		{name: "length 0 needs no key", play: func(s *script) {
			s.postRecv()
			s.arrive(forge(wire.WriteOnly, 0).to(0, math.MaxUint64, 0), forge(wire.ReadRequest, 1).to(0, math.MaxUint64, 0), forge(wire.WriteOnlyImm, 2))
			s.wantSent("ACK 0, RO 1, ACK 2")
			s.wantCompletions("1 SUCCESS")
		}},
		{name: "a whole-region Flush ignores its range", play: func(s *script) {
			s.arrive(forge(wire.Flush, 0).to(s.key, math.MaxUint64, math.MaxUint32).where(func(h *wire.Header) { h.FlushFlags |= wire.FlushWholeMR }))
			s.wantBytes(payloadOf(s.wantSent("RO 0")), nil)
		}},
	})
}

func fetchAdd(s *script, psn int) forged {
	return forge(wire.FetchAdd, psn).to(s.key, 0, 0).where(func(h *wire.Header) { h.SwapAdd = 5 })
}

func TestDuplicateRequests(t *testing.T) {
	playScenes(t, []scene{
		{name: "a Write is acknowledged but not applied", play: func(s *script) {
			s.arrive(s.writeOnly(0, "old"), s.writeOnly(1, "new"), s.writeOnly(0, "old"))
			s.wantSent("ACK 0, ACK 1, ACK 1")
			s.arrive(s.writeOnly(0, "old").where(func(h *wire.Header) { h.AckReq = false }))
			s.wantSent("")
			s.wantMemory(0, []byte("new"))
			s.wantCounter("duplicate_request", 2)
		}},
		{name: "a Send takes no second receive", play: func(s *script) {
			s.postRecv()
			s.postRecv()
			s.arrive(forge(wire.SendOnly, 0), forge(wire.SendOnly, 0))
			s.wantSent("ACK 0, ACK 0")
			s.wantCompletions("1 SUCCESS")
		}},
		{name: "the ACK stops short of the next answered request", play: func(s *script) {
			s.arrive(s.writeOnly(0, ""), s.writeOnly(1, ""), forge(wire.ReadRequest, 2), s.writeOnly(3, ""), fetchAdd(s, 4), s.writeOnly(5, ""))
			s.takeSent()
			s.arrive(s.writeOnly(0, ""), s.writeOnly(3, ""), s.writeOnly(5, ""))
			s.wantSent("ACK 1, ACK 3, ACK 5")
		}},
		{name: "a half-received message is undisturbed", play: func(s *script) {
			first := forge(wire.WriteFirst, 1).to(s.key, mtu, mtu+3).with(fullPayload)
			s.arrive(s.writeOnly(0, ""), first, s.writeOnly(0, "other"), first, forge(wire.WriteLast, 2).with([]byte("end")))
			s.wantSent("ACK 0, ACK 1, ACK 2")
			s.wantMemory(mtu, slices.Concat(fullPayload, []byte("end")))
		}},
		{name: "a Read is answered from current memory", play: func(s *script) {
			read := forge(wire.ReadRequest, 0).to(s.key, 0, 3)
			s.arrive(read, s.writeOnly(1, "new"), read)
			s.wantBytes(payloadOf(s.wantSent("RO 0, ACK 1, RO 0")), []byte("\x00\x00\x00new"))
		}},
		{name: "part of a Read opens with First or Only", play: func(s *script) {
			copy(s.memory, noise(regionSize))
			s.arrive(forge(wire.ReadRequest, 0).to(s.key, 7, 3*mtu+5))
			s.wantSent("RF 0, RM 1, RM 2, RL 3")
			s.arrive(forge(wire.ReadRequest, 1).to(s.key, 7+mtu, 2*mtu+5))
			s.wantBytes(payloadOf(s.wantSent("RF 1, RM 2, RL 3")), s.memory[7+mtu:][:2*mtu+5])
			s.arrive(forge(wire.ReadRequest, 3).to(s.key, 7+3*mtu, 5))
			s.wantBytes(payloadOf(s.wantSent("RO 3")), s.memory[7+3*mtu:][:5])
		}},
		{name: "a Read that differs from the original is dropped", play: func(s *script) {
			s.arrive(forge(wire.ReadRequest, 0).to(s.key, mtu, 2*mtu))
			s.takeSent()
			s.arrive(
				forge(wire.ReadRequest, 0).to(s.register(s.memory, everyAccess).RKey(), mtu, 2*mtu),
				forge(wire.ReadRequest, 0).to(s.key, mtu-1, 2*mtu),
				forge(wire.ReadRequest, 0).to(s.key, mtu+1, 2*mtu),
				forge(wire.ReadRequest, 1).to(s.key, mtu, 2*mtu),
				forge(wire.ReadRequest, -1).to(s.key, mtu, 1),
				fetchAdd(s, 0),
			)
			s.wantSent("")
			s.wantState(rdma.StateRTS)
		}},
		{name: "a Read of a region that has gone is dropped", play: func(s *script) {
			read := forge(wire.ReadRequest, 0).to(s.key, 0, 1)
			s.arrive(read)
			s.must(s.mr.Close())
			s.arrive(read)
			s.wantSent("RO 0")
			s.wantState(rdma.StateRTS)
		}},
		{name: "an atomic gets its saved result", play: func(s *script) {
			s.arrive(fetchAdd(s, 0), fetchAdd(s, 1), fetchAdd(s, 1), fetchAdd(s, 0))
			var originals []string
			for _, p := range s.wantSent("ATOMIC-ACK 0, ATOMIC-ACK 1, ATOMIC-ACK 1, ATOMIC-ACK 0") {
				originals = append(originals, fmt.Sprint(p.Original))
			}
			s.wantList("original values", originals, "0, 5, 5, 0")
			s.wantMemory(0, binary.NativeEndian.AppendUint64(nil, 10))
		}},
		{name: "slots hold the latest requests, rounded up", adjust: func(s *setup) { s.attr.MaxDestReadAtomic = 3 }, play: func(s *script) {
			s.arrive(fetchAdd(s, 0), fetchAdd(s, 1), fetchAdd(s, 2), fetchAdd(s, 3), fetchAdd(s, 4))
			s.takeSent()
			s.arrive(fetchAdd(s, 0), fetchAdd(s, 1))
			s.wantSent("ATOMIC-ACK 1")
			s.wantMemory(0, binary.NativeEndian.AppendUint64(nil, 25))
		}},
		{name: "an Atomic Write and a Flush get their empty responses", play: func(s *script) {
			write, flush := forge(wire.AtomicWrite, 0).to(s.key, 0, 8).with([]byte("old word")), forge(wire.Flush, 1).to(s.key, 0, 8)
			s.arrive(write, flush, s.writeOnly(2, "new"), write, flush)
			s.wantBytes(payloadOf(s.wantSent("RO 0, RO 1, ACK 2, RO 0, RO 1")), nil)
			s.wantMemory(0, []byte("new word"))
		}},
		{name: "nonsense causes no NAK", play: func(s *script) {
			s.arrive(s.writeOnly(0, ""))
			s.takeSent()
			s.arrive(forge(0x1f, 0), forge(wire.WriteMiddle, 0), forge(wire.ReadRequest, 0).to(0, 0, 9), forge(wire.CompareSwap, 0).to(0, 3, 0))
			s.wantSent("")
			s.wantState(rdma.StateRTS)
		}},
	})
}

// Each row is one batch, at an endpoint with two receives posted.
func TestResponderRefusesInvalidRequests(t *testing.T) {
	const byEvent, byReceive = "", "REM_INV_REQ_ERR"
	writeFirst := func(length uint32) forged { return forge(wire.WriteFirst, 0).to(0, 0, length).with(fullPayload) }
	writeOnly := func(length uint32, size int) forged {
		return forge(wire.WriteOnly, 0).to(0, 0, length).with(noise(size))
	}
	sendFirst, read := forge(wire.SendFirst, 0).with(fullPayload), func(psn int) forged { return forge(wire.ReadRequest, psn) }
	for _, c := range []struct {
		name    string
		denied  rdma.Access
		packets []forged
		sent    string
		cause   rdma.Cause
		receive string // the status of the receive in use
	}{
		{"Middle with no First", 0, []forged{forge(wire.WriteMiddle, 0).with(fullPayload)}, "NAK(61) 0", rdma.CauseOpcodeSequence, byEvent},
		{"Last with no First", 0, []forged{forge(wire.SendLast, 0).with(fullPayload)}, "NAK(61) 0", rdma.CauseOpcodeSequence, byEvent},
		{"Read inside a Write", 0, []forged{writeFirst(2 * mtu), read(1)}, "NAK(61) 1", rdma.CauseOpcodeSequence, byEvent},
		{"Send Last ends a Write", 0, []forged{writeFirst(2 * mtu), forge(wire.SendLast, 1).with(fullPayload)}, "NAK(61) 1", rdma.CauseOpcodeSequence, byEvent},
		{"Send Only inside a Send", 0, []forged{sendFirst, forge(wire.SendOnly, 1)}, "NAK(61) 1", rdma.CauseOpcodeSequence, byReceive},
		{"unsupported opcode", 0, []forged{forge(0x15, 0)}, "NAK(61) 0", rdma.CauseUnsupportedOpcode, byEvent},
		{"no Write on the QP, even of length 0", rdma.AccessRemoteWrite, []forged{writeOnly(0, 0)}, "NAK(61) 0", rdma.CauseQPAccess, byEvent},
		{"no Atomic Write on the QP", rdma.AccessRemoteWrite, []forged{forge(wire.AtomicWrite, 0).to(0, 0, 8).with(noise(8))}, "NAK(61) 0", rdma.CauseQPAccess, byEvent},
		{"no Read on the QP, before the range", rdma.AccessRemoteRead, []forged{read(0).to(0, regionSize, 1)}, "NAK(61) 0", rdma.CauseQPAccess, byEvent},
		{"no atomic on the QP", rdma.AccessRemoteAtomic, []forged{forge(wire.FetchAdd, 0)}, "NAK(61) 0", rdma.CauseQPAccess, byEvent},
		{"no Flush on the QP", rdma.AccessFlushGlobal, []forged{forge(wire.Flush, 0)}, "NAK(61) 0", rdma.CauseQPAccess, byEvent},
		{"slot overflow", 0, []forged{read(0), read(1), read(2), read(3), read(4)}, "RO 0, RO 1, RO 2, RO 3, NAK(61) 4", rdma.CauseTooManyReads, byEvent},
		{"short First", 0, []forged{writeFirst(2 * mtu).with(noise(mtu - 4))}, "NAK(61) 0", rdma.CauseBadLength, byEvent},
		{"short Middle", 0, []forged{sendFirst, forge(wire.SendMiddle, 1).with(noise(mtu - 1))}, "NAK(61) 1", rdma.CauseBadLength, byReceive},
		{"empty Last", 0, []forged{sendFirst, forge(wire.SendLast, 1)}, "NAK(61) 1", rdma.CauseBadLength, byReceive},
		{"Only above the MTU", 0, []forged{writeOnly(mtu+1, mtu+1)}, "NAK(61) 0", rdma.CauseBadLength, byEvent},
		{"more than the RETH says", 0, []forged{writeOnly(4, 5)}, "NAK(61) 0", rdma.CauseBadLength, byEvent},
		{"data in a Write of length 0", 0, []forged{writeOnly(0, 4)}, "NAK(61) 0", rdma.CauseBadLength, byEvent},
		{"less than the RETH says", 0, []forged{writeFirst(3 * mtu), forge(wire.WriteLast, 1).with(fullPayload)}, "NAK(61) 1", rdma.CauseBadLength, byEvent},
		{"Middle past the RETH's length", 0, []forged{writeFirst(mtu + 1), forge(wire.WriteMiddle, 1).with(fullPayload)}, "NAK(61) 1", rdma.CauseBadLength, byEvent},
		{"length above 2^31", 0, []forged{read(0).to(0, 0, 1<<31+1)}, "NAK(61) 0", rdma.CauseBadLength, byEvent},
		{"Atomic Write of 4 bytes", 0, []forged{forge(wire.AtomicWrite, 0).to(0, 0, 4).with(noise(4))}, "NAK(61) 0", rdma.CauseBadLength, byEvent},
		{"misaligned atomic, before the range", 0, []forged{forge(wire.CompareSwap, 0).to(0, regionSize+4, 0)}, "NAK(61) 0", rdma.CauseMisaligned, byEvent},
		{"misaligned Atomic Write", 0, []forged{forge(wire.AtomicWrite, 0).to(0, 4, 8).with(noise(8))}, "NAK(61) 0", rdma.CauseMisaligned, byEvent},
		{"Send longer than the receive", 0, []forged{sendFirst, forge(wire.SendMiddle, 1).with(fullPayload), forge(wire.SendLast, 2).with(noise(1))}, "NAK(61) 2", rdma.CauseReceiveTooShort, "LOC_LEN_ERR"},
	} {
		t.Run(c.name, func(t *testing.T) {
			s := newScript(t, func(s *setup) { s.attr.Access &^= c.denied })
			s.postRecv(sgl(make([]byte, 2*mtu))...)
			s.postRecv()
			for i := range c.packets {
				c.packets[i].RKey = s.key
			}
			s.arriveTogether(c.packets...)
			s.wantSent(c.sent)
			_ = s.wantFailed(c.cause)
			if c.receive == byEvent {
				s.wantEvents("QP_REQ_ERR")
				s.wantCompletions("1 WR_FLUSH_ERR, 2 WR_FLUSH_ERR")
			} else {
				s.wantEvents("")
				s.wantCompletions("1 " + c.receive + ", 2 WR_FLUSH_ERR")
			}
			s.arrive(c.packets...)
			s.wantSent("") // a fatal NAK is sent once
		})
	}
}

// badLocalBuffers are 8-byte buffers that a work request may not write to.
var badLocalBuffers = map[string]func(*endpoint) rdma.SGE{
	"unknown L_Key":  func(e *endpoint) rdma.SGE { return rdma.SGE{Buf: e.memory[:8], LKey: e.mr.LKey() + 1} },
	"another PD":     func(e *endpoint) rdma.SGE { return e.foreignMR().SGE(0, 8) },
	"no local write": func(e *endpoint) rdma.SGE { return e.register(e.memory, 0).SGE(0, 8) },
	"past the region": func(e *endpoint) rdma.SGE {
		return rdma.SGE{Buf: e.memory[1:9], LKey: e.register(e.memory[:8], everyAccess).LKey()}
	},
	"before the region": func(e *endpoint) rdma.SGE {
		return rdma.SGE{Buf: e.memory[:8], LKey: e.register(e.memory[1:], everyAccess).LKey()}
	},
}

func TestSendIntoABadReceiveBuffer(t *testing.T) {
	for name, buffer := range badLocalBuffers {
		t.Run(name, func(t *testing.T) {
			p := newSimPair(t, rdma.SimConfig{})
			p.far.postRecv(buffer(p.far))
			p.far.postRecv()
			p.run(work(rdma.OpSend, noise(8), 0, 0))
			p.near.wantCompletions("1 REM_OP_ERR")
			p.far.wantCompletions("1 LOC_PROT_ERR, 2 WR_FLUSH_ERR")
			_ = p.far.wantFailed(rdma.CauseReceiveProtection)
			p.far.wantMemory(0, nil)
		})
	}
}
