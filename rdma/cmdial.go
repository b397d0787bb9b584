package rdma

import (
	"context"
	"net/netip"

	"github.com/rocedisk/rocedisk/rdma/internal/mad"
	"github.com/rocedisk/rocedisk/rdma/internal/wire"
)

// What a REQ says of a routed path, which every RoCEv2 path is.
const (
	permissiveLID = 0xffff
	hopLimit      = 64
)

// Dial connects the queue pair to whatever listens on port, as rdma_connect
// does, and returns with the queue pair in RTS. Remote is the address of the
// peer's device, where the UDP port 0 stands for [Port]. A kernel or a card
// answers only a device that is on [Port] too.
//
// The queue pair must be in INIT, where its access is set and receives can be
// posted, and it stays there if Dial fails. A refusal is a [*RejectError].
// Seventeen seconds of silence give an error that matches ETIMEDOUT, but for a
// listener that is merely slow Dial waits until ctx ends.
func (qp *QP) Dial(ctx context.Context, remote netip.AddrPort, port uint16, config ConnConfig) (*Conn, error) {
	attr := QPAttr{Path: Path{Remote: remote}}
	flow, err := qp.device.prepare(&attr, AttrPath)
	if err != nil {
		return nil, err
	}
	if err := config.complete(qp.device, remote.Addr(), mad.REQ.PrivateSize()-mad.IPHeaderSize); err != nil {
		return nil, err
	}
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	c, err := qp.sendRequest(attr.Path, flow, port, config)
	if err != nil {
		return nil, err
	}
	return c.handshake(ctx)
}

func (qp *QP) sendRequest(path Path, flow *wire.Flow, port uint16, config ConnConfig) (*Conn, error) {
	d := qp.device
	psn := d.RandomPSN()
	d.enter()
	defer d.leave()
	m, err := d.manager()
	if err != nil {
		return nil, err
	}
	if err := qp.checkConnectable(); err != nil {
		return nil, err
	}
	c := m.newConn(path, flow, m.markedID())
	c.qp = qp
	local, remote := flow.Src.Addr(), flow.Dst.Addr()
	req := &mad.Message{
		Kind: mad.REQ, Transaction: c.transaction, LocalID: c.localID, ServiceID: mad.ServiceID(port),
		GUID: m.guid, QPN: qp.num, StartingPSN: psn,
		ResponderResources: uint8(config.MaxReadAtomic), InitiatorDepth: uint8(config.MaxReadAtomic),
		LocalTimeout: responseTimeout, RemoteTimeout: responseTimeout, MaxRetries: responseRetries,
		ACKTimeout: connACKTimeout, RetryCount: connRetryCount, RNRRetry: rnrRetryForever,
		PKey: wire.DefaultPKey, MTUCode: config.MTU.code(), HopLimit: hopLimit,
		LocalLID: permissiveLID, RemoteLID: permissiveLID, LocalGID: local.As16(), RemoteGID: remote.As16(),
		Private: append(mad.AppendIPHeader(nil, netip.AddrPortFrom(local, m.freePort()), remote), config.PrivateData...),
	}
	c.ask(connRequested, req, patience(req))
	return c, nil
}

func (c *Conn) takeReply(rep *mad.Message) {
	c.remoteID, c.private, c.path.Foreign = rep.LocalID, rep.Private, !isMarked(rep.GUID)
	if !validDestQP(rep.QPN) {
		c.reject(RejectUnsupported, nil, invalid("%v replied with the queue pair number %#x", c.path.Remote, uint32(rep.QPN)))
		return
	}
	if err := c.start(c.latest, rep); err != nil {
		c.reject(RejectNoQP, nil, err)
		return
	}
	c.send(c.message(mad.RTU))
	c.establish()
}
