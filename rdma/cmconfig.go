package rdma

import (
	"cmp"
	"math/bits"
	"net/netip"

	"github.com/rocedisk/rocedisk/rdma/internal/mad"
	"github.com/rocedisk/rocedisk/rdma/internal/wire"
)

// What the connection manager asks of a queue pair.
const (
	defaultReadAtomic = 16
	connACKTimeout    = 18 // 1.07 s
	connRetryCount    = 7
	connMinRNRTimer   = 12 // 0.64 ms
)

// ConnConfig holds one end's part in making a [Conn]. The zero value will do.
type ConnConfig struct {
	// PrivateData goes to the peer: at most 56 bytes from [QP.Dial], and 196
	// from [ConnRequest.Confirm].
	PrivateData []byte
	// MTU is the path MTU that Dial asks for, and the largest that Confirm
	// agrees to. If zero it is that of [PathMTU].
	MTU MTU
	// MaxReadAtomic limits the outstanding Reads and atomics in each direction,
	// to 16 if zero. The peer may lower it.
	MaxReadAtomic int
}

// complete checks the configuration and fills in its defaults.
func (c *ConnConfig) complete(d *Device, peer netip.Addr, privateSize int) (err error) {
	c.MaxReadAtomic = cmp.Or(c.MaxReadAtomic, defaultReadAtomic)
	switch {
	case uint(c.MaxReadAtomic) > maxReadAtomic:
		return invalid("MaxReadAtomic is 1 to %d, not %d", maxReadAtomic, c.MaxReadAtomic)
	case c.MTU != 0 && !c.MTU.Valid():
		return invalid("MTU is 256, 512, 1024, 2048 or 4096, not %d", c.MTU)
	case c.MTU == 0 && d.config.Sim != nil:
		c.MTU = MTU4096
	case c.MTU == 0:
		c.MTU, err = PathMTU(peer)
	}
	return cmp.Or(err, checkPrivateData(c.PrivateData, privateSize))
}

func checkPrivateData(data []byte, limit int) error {
	if len(data) > limit {
		return invalid("the private data has %d bytes, and the limit is %d", len(data), limit)
	}
	return nil
}

func (m MTU) code() uint8 { return uint8(bits.TrailingZeros(uint(m)) - 7) }

func mtuOfCode(code uint8) MTU { return 128 << code }

// checkConnectable reports why the connection manager cannot take the queue pair.
func (qp *QP) checkConnectable() error {
	switch {
	case qp.closed:
		return errClosed
	case qp.attr.State != StateInit:
		return invalid("the queue pair is in %v; move it to INIT, and post its first receives, before connecting it", qp.attr.State)
	}
	return nil
}

func validDestQP(qpn QPN) bool { return qpn > managementQPN && qpn < wire.Mask24 }

// start takes the queue pair from INIT to RTS. Own and peer are the REQ and the
// REP in some order, and the REQ decides what both ends share.
func (c *Conn) start(own, peer *mad.Message) error {
	req := own
	if peer.Kind == mad.REQ {
		req = peer
	}
	// The engine rounds limits up, so round down what the peer has room for.
	depth := min(own.InitiatorDepth, peer.ResponderResources)
	attr := QPAttr{
		State: StateRTR, Path: c.path, MTU: mtuOfCode(req.MTUCode), DestQP: peer.QPN,
		RecvPSN: own.StartingPSN, SendPSN: peer.StartingPSN,
		MaxReadAtomic: 1 << bits.Len8(depth) >> 1, MaxDestReadAtomic: int(own.ResponderResources),
		MinRNRTimer: connMinRNRTimer, Timeout: uint8(req.ACKTimeout), RetryCount: req.RetryCount, RNRRetry: peer.RNRRetry,
	}
	c.remoteQP = peer.QPN
	if err := c.qp.modify(&attr, AttrsRTR, c.flow); err != nil {
		return err
	}
	attr.State = StateRTS
	return c.qp.modify(&attr, AttrsRTS, c.flow)
}
