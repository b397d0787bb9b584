package client

import (
	"context"
	"errors"
	"fmt"
	"net/netip"
	"time"

	"github.com/rocedisk/rocedisk/rdma"
	"github.com/rocedisk/rocedisk/server/api"
)

// fullProbePatience is how long a full-size packet may take, beyond what a small
// one took, before the path counts as too narrow for it.
const fullProbePatience = 500 * time.Millisecond

var errTooLarge = errors.New("a full-size packet was lost")

// state reports whether the lane needs a channel, and why it is out of reach if it is.
func (l *lane) state() (down bool, outage string) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return !l.carrying.Load(), l.outage
}

// connect gives the lane a new channel. With prove, it first finds the largest
// MTU up to mtu that the path carries.
func (l *lane) connect(ctx context.Context, s *session, mtu rdma.MTU, prove bool) error {
	for {
		c, peer, err := l.replaceChannel(ctx, s, mtu)
		if err != nil {
			return err
		}
		if prove {
			err = l.prove(ctx, s, c, peer)
		}
		if err == nil {
			l.resume(c)
			return nil
		}
		if mtu = c.mtu / 2; !errors.Is(err, errTooLarge) {
			return err
		}
		if !mtu.Valid() {
			return fmt.Errorf("the path to %v carries small UDP datagrams but not even %d-byte packets; check its MTU and firewalls", s.remote, c.mtu)
		}
	}
}

// replaceChannel has the server destroy the lane's old queue pair, so that
// nothing sent on it can land any more, and grant a new one.
func (l *lane) replaceChannel(ctx context.Context, s *session, mtu rdma.MTU) (*channel, *api.Connected, error) {
	l.mu.Lock()
	l.stopLocked("")
	l.mu.Unlock()
	c, err := newChannel(l.device, l.onCompletion)
	if err != nil {
		return nil, nil, err
	}
	firstPSN := l.device.RandomPSN()
	peer, err := s.connect(ctx, &api.Connect{Lane: l.index, QPN: uint32(c.qp.Num()), PSN: uint32(firstPSN), Port: l.device.Addr().Port(), MTU: int(mtu)})
	if err != nil {
		c.close()
		return nil, nil, err
	}
	defer s.proceed()

	l.mu.Lock()
	defer l.mu.Unlock()
	if err = c.connect(rdma.Path{Remote: netip.AddrPortFrom(s.remote, peer.Port)}, firstPSN, peer); l.ended != nil {
		err = l.ended
	}
	if err != nil {
		c.close()
		return nil, nil, err
	}
	c.qp.SetPeerWindow(peer.Window)
	if old := l.channel; old != nil {
		if old.report == nil && peer.Replaced != nil && rdma.QPN(peer.Replaced.PeerQPN) == old.qp.Num() {
			old.report = peer.Replaced
		}
		l.settleLocked()
		old.close()
	}
	l.channel = c
	return c, peer, nil
}

// settle gives the verdict without the server's report, which is not coming.
func (l *lane) settle() {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.channel != nil {
		l.settleLocked()
	}
}

// settleLocked fails or requeues the pieces that the stopped channel stranded.
func (l *lane) settleLocked() {
	c, d := l.channel, l.disk
	v, cause := judge(l.schedule.pieces, c.report, c.mtu, d.options.OnError)
	c.report = nil
	var culprit Extent
	if v.culprit >= 0 {
		culprit = l.schedule.pieces[v.culprit].job.Extent
	}
	behind := l.schedule.settle(v)
	if cause == "" {
		return
	}
	if echo := d.incidents.struck(l.index); v.refusal != nil {
		d.incidents.refused(culprit, v.refusal, behind, d.options.OnError)
	} else if behind > 0 || !echo {
		d.incidents.qpFailed(cause, behind, d.options.OnError)
	}
}

// prove sends a small packet, and then a full one each way, on the server's scratch memory.
func (l *lane) prove(ctx context.Context, s *session, c *channel, peer *api.Connected) error {
	began, buffer := time.Now(), make([]byte, c.mtu)
	probe := func(op rdma.Op, size rdma.MTU, tooLate <-chan time.Time) error {
		if _, err := c.qp.PostSend(rdma.SendWR{Op: op, SGL: []rdma.SGE{{Buf: buffer[:size]}}, RKey: rdma.RKey(peer.ProbeKey)}); err != nil {
			return err
		}
		select {
		case status := <-c.probed:
			switch {
			case status == rdma.Success:
				return nil
			case !isOutage(status):
				return fmt.Errorf("the queue pair to %v failed while the path was being proved (%v); try again", s.remote, status)
			case size > 0:
				return errTooLarge
			}
			return l.explainSilence(c.qp.Query().Err)
		case <-tooLate:
			return errTooLarge
		case <-s.ended:
			return s.err
		case <-ctx.Done():
			return ctx.Err()
		}
	}
	if err := probe(rdma.OpWrite, 0, nil); err != nil {
		return err
	}
	tooLate := time.After(fullProbePatience + 4*time.Since(began))
	if err := probe(rdma.OpWrite, c.mtu, tooLate); err != nil {
		return err
	}
	return probe(rdma.OpRead, c.mtu, tooLate)
}

func (l *lane) explainSilence(err *rdma.QPError) error {
	return fmt.Errorf("the server answers on TCP, but %v did not answer %d UDP tries in %v; "+
		"let UDP pass unchanged (no NAT) between that port and %v, and clear any link fault",
		err.Peer, err.Tries, err.Elapsed.Round(time.Millisecond), l.device.Addr().Addr())
}

// resume lets a connected channel carry the lane's pieces.
func (l *lane) resume(c *channel) {
	l.mu.Lock()
	defer l.mu.Unlock()
	l.mtu.Store(int64(c.mtu))
	if c.stopped {
		l.disk.supervisor.call() // it has failed already
		return
	}
	for _, change := range l.abandoned {
		l.disk.stripes.release(change.Offset, change.Length) // the server has destroyed its queue pair
	}
	l.abandoned = nil
	l.outage, l.progressAt = "", l.disk.now()
	l.carrying.Store(true)
	l.postLocked()
}

// setWindow takes the lane's new share of the server's socket buffer.
func (l *lane) setWindow(packets int) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.channel != nil {
		l.channel.qp.SetPeerWindow(packets)
	}
}
