package rdma

import (
	"fmt"
	"net/netip"

	"github.com/rocedisk/rocedisk/rdma/internal/udp"
	"github.com/rocedisk/rocedisk/rdma/internal/wire"
)

type (
	// PSN is a 24-bit packet sequence number. p.Sub(q) gives the signed
	// distance between two of them, across the wrap.
	PSN = wire.PSN
	// QPN is a 24-bit queue pair number.
	QPN = wire.QPN
	// RKey is the key by which a peer names a memory region.
	RKey = wire.RKey
	// Opcode is a packet's opcode. Its String method gives the specification's name.
	Opcode = wire.Opcode
	// Syndrome is the byte that tells an ACK from the kinds of NAK. It has the
	// methods String, IsACK, IsRNR and IsFatal.
	Syndrome = wire.Syndrome
)

// The syndromes of the NAKs other than RNR. All but the first are fatal.
const (
	NAKSequence       = wire.NAKSequence
	NAKInvalidRequest = wire.NAKInvalidRequest
	NAKRemoteAccess   = wire.NAKRemoteAccess
	NAKRemoteOp       = wire.NAKRemoteOp
)

// LKey is the key by which a local work request names a memory region.
type LKey uint32

// Port is the UDP port on which kernels and cards receive RoCEv2.
const Port = wire.Port

// MaxMessage is the size in bytes of the largest message.
const MaxMessage = 1 << 31

// MTU is a path MTU: the most payload bytes in one packet.
type MTU int

// The path MTUs of InfiniBand.
const (
	MTU256  MTU = 256
	MTU512  MTU = 512
	MTU1024 MTU = 1024
	MTU2048 MTU = 2048
	MTU4096 MTU = 4096
)

// Valid reports whether m is one of the five path MTUs.
func (m MTU) Valid() bool { return m >= MTU256 && m <= MTU4096 && m&(m-1) == 0 }

// packets returns how many PSNs a message of length bytes takes.
func (m MTU) packets(length int) seq { return seq(max(1, (length+int(m)-1)/int(m))) }

// PathMTU returns the largest path MTU that fits this host's route to remote.
// It sends nothing, so a narrower link further on may go unnoticed.
func PathMTU(remote netip.Addr) (MTU, error) {
	remote = remote.Unmap()
	_, linkMTU, err := udp.Route(remote)
	if err != nil {
		return 0, fmt.Errorf("find the route to %v: %w", remote, err)
	}
	mtu := MTU4096
	for mtu > MTU256 && int(mtu)+wire.MaxOverhead+wire.Overhead(remote) > linkMTU {
		mtu /= 2
	}
	return mtu, nil
}

// seq is a PSN that does not wrap. Arriving PSNs are widened once, and
// everything after that compares plainly.
type seq int64

func (s seq) psn() PSN { return PSN(s & wire.Mask24) }

// nearest returns the seq closest to s that has the PSN p.
func (s seq) nearest(p PSN) seq { return s + seq(p.Sub(s.psn())) }

// nameOf returns the name of an enumeration's value, or its number.
func nameOf[T ~uint8](names []string, value T) string {
	if int(value) < len(names) && names[value] != "" {
		return names[value]
	}
	return fmt.Sprint(uint8(value))
}
