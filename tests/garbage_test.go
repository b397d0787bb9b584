package tests

import (
	"math/rand/v2"
	"testing"
	"time"

	"github.com/rocedisk/rocedisk/server/api"
	"github.com/rocedisk/rocedisk/tests/internal/harness"
)

// A litterer sends a server datagrams that range from noise to nearly valid.
type litterer struct {
	// own is a read-only attachment, whose queue pair gets requests with a good
	// ICRC, the right PSN and key, and a few bytes changed.
	own *handPeer
	// pacer's answers show that the server has caught up.
	pacer *handPeer
	// busy are the queue pairs of the client that must not be disturbed.
	busy   []api.Lane
	random *rand.Rand
	pool   []byte
}

func (l *litterer) bytes(length int) []byte {
	return append([]byte(nil), l.pool[l.random.IntN(len(l.pool)-length):][:length]...)
}

func (l *litterer) datagram() []byte {
	random, busy := l.random, l.busy[l.random.IntN(len(l.busy))].QPN
	write := func(qpn uint32) []byte {
		header := appendRETH(bth(opWriteOnly, qpn, random.Uint32()), 40*mib, l.own.RKey, 64)
		return l.own.seal(append(header, l.bytes(64)...))
	}
	switch random.IntN(8) {
	case 0:
		return l.bytes(random.IntN(1 << random.IntN(14)))
	case 1:
		return append(bth(byte(random.IntN(32)), busy, random.Uint32()), l.bytes(random.IntN(80))...)
	case 2:
		packet := write(busy)
		packet[bthSize+random.IntN(len(packet)-bthSize)] ^= 1 << random.IntN(8)
		return packet
	case 3:
		packet := write(busy)
		return packet[:random.IntN(len(packet))]
	case 4:
		return write(busy ^ 1<<random.IntN(24))
	case 5: // an answer to nothing
		return l.own.seal(append(bth(byte(opReadFirst+random.IntN(6)), busy, random.Uint32()), l.bytes(4*random.IntN(8))...))
	default:
		packet := l.own.request([]byte{opReadRequest, opWriteOnly}[random.IntN(2)], l.own.RKey, l.bytes(64))
		for range 1 + random.IntN(3) {
			packet[random.IntN(len(packet))] ^= 1 << random.IntN(8)
		}
		return l.own.seal(packet)
	}
}

// litter sends about n datagrams.
func (l *litterer) litter(n int) {
	const burst = 500
	for range n / burst {
		for range burst {
			l.own.send(l.datagram())
		}
		l.own.connect() // its queue pair has most likely failed
		l.pacer.send(l.pacer.seal(l.pacer.request(opReadRequest, l.pacer.RKey, l.pool[:4])))
		l.pacer.receive(100 * time.Millisecond)
	}
}

func TestMillionBadDatagramsLeaveABusyServerUnmoved(t *testing.T) {
	t.Parallel()
	const step, goal = 50_000, 1_000_000
	r := staticRig(t)
	d := r.attach()
	before := noise(1, 32*mib)
	d.write(0, before)
	d.write(32*mib, before)
	readOnly := api.AttachRequest{ReadOnly: true}
	l := &litterer{
		busy: r.region().Attachments[0].Lanes, own: r.handPeer(readOnly), pacer: r.handPeer(readOnly),
		random: rand.New(rand.NewPCG(1, 2)), pool: noise(2, mib),
	}
	dropped := func() uint64 {
		c := r.status().Counters
		return c["rx_malformed"] + c["rx_unknown_qp"] + c["rx_wrong_state"] + c["rx_stray"] + c["rx_icrc_encapsulated"] + c["stale_response"]
	}
	startFio := func() *harness.Process {
		return r.With("ROCEDISK=" + d.Where).StartFio(harness.FioJobFile("lossy-link", d.Where))
	}
	logs, fio := r.server.Log()+d.Log(), startFio()

	var warm int64
	for sent := 0; dropped() < goal; sent += step {
		if sent == 4*step {
			warm = r.server.Resident()
		} else if sent > 3*goal {
			t.Fatalf("the server counts only %d of %d datagrams", dropped(), sent)
		}
		l.litter(step)
		if !fio.Running() {
			fio.FioJobs()
			fio = startFio()
		}
	}
	fio.FioJobs()

	d.holds(32*mib, before)
	if grown := r.server.Resident() - warm; grown > 16*mib {
		t.Errorf("the server grew by %d MiB", grown/mib)
	}
	if now := r.server.Log() + d.Log(); now != logs {
		t.Errorf("something was logged:\n%s", now)
	}
}
