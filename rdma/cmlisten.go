package rdma

import (
	"bytes"
	"context"
	"fmt"
	"net/netip"
	"slices"
	"syscall"
	"time"

	"github.com/rocedisk/rocedisk/rdma/internal/mad"
	"github.com/rocedisk/rocedisk/rdma/internal/wire"
)

// maxBacklog is how many requests wait for [Listener.Accept] before more are rejected.
const maxBacklog = 128

// A Listener takes the connection requests for one port.
type Listener struct {
	manager *manager
	port    uint16
	backlog []*Conn
	changed chan struct{} // closed, and replaced, to wake every Accept
	closed  bool
}

// Listen takes RDMA CM requests for a port, as rdma_listen does in the port
// space RDMA_PS_TCP. Such a port has nothing to do with UDP or TCP; 0 picks a
// free one. The devices of a group cannot listen or dial.
func (d *Device) Listen(port uint16) (*Listener, error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	m, err := d.manager()
	if err != nil {
		return nil, err
	}
	if port == 0 {
		port = m.freePort()
	}
	if port == 0 || m.listeners[port] != nil {
		return nil, &verbError{syscall.EADDRINUSE, fmt.Sprintf("port %d has a listener already", port)}
	}
	l := &Listener{manager: m, port: port, changed: make(chan struct{})}
	m.listeners[port] = l
	return l, nil
}

// Port returns the port that the listener serves.
func (l *Listener) Port() uint16 { return l.port }

// Accept waits for the next request, which the caller then confirms or rejects.
// Up to 128 requests wait their turn, and more get [RejectNoResources].
func (l *Listener) Accept(ctx context.Context) (*ConnRequest, error) {
	d := l.manager.device
	d.mu.Lock()
	defer d.mu.Unlock()
	for !l.closed && !d.closed {
		if len(l.backlog) > 0 {
			c := l.backlog[0]
			l.remove(c)
			return &ConnRequest{c}, nil
		}
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		changed := l.changed
		d.mu.Unlock()
		select {
		case <-changed:
		case <-d.closing:
		case <-ctx.Done():
		}
		d.mu.Lock()
	}
	return nil, errClosed
}

// Close rejects the requests that Accept has not returned, and frees the port.
// Connections live on.
func (l *Listener) Close() error {
	d := l.manager.device
	d.enter()
	defer d.leave()
	if !l.closed {
		l.closed = true
		delete(l.manager.listeners, l.port)
		for len(l.backlog) > 0 {
			l.backlog[0].reject(RejectNoListener, nil, errClosed)
		}
		l.wake()
	}
	return nil
}

func (l *Listener) wake() {
	close(l.changed)
	l.changed = make(chan struct{})
}

func (l *Listener) remove(c *Conn) {
	l.backlog = slices.DeleteFunc(l.backlog, func(other *Conn) bool { return other == c })
	c.listener = nil
}

// admit puts a new REQ in its listener's backlog, or refuses it.
func (m *manager) admit(path Path, flow *wire.Flow, req *mad.Message) {
	port, known := req.Port()
	switch l := m.listeners[port]; {
	case !known || l == nil:
		m.refuse(flow, req, RejectNoListener)
	case req.Transport != 0:
		m.refuse(flow, req, RejectTransport)
	case req.LocalGID != flow.Dst.Addr().As16() || req.RemoteGID != flow.Src.Addr().As16():
		m.refuse(flow, req, RejectInvalidGID)
	case !mtuOfCode(req.MTUCode).Valid():
		m.refuse(flow, req, RejectMTU)
	case !validDestQP(req.QPN):
		m.refuse(flow, req, RejectUnsupported)
	case len(l.backlog) == maxBacklog:
		m.refuse(flow, req, RejectNoResources)
	default:
		c := m.newConn(path, flow, req.Transaction)
		c.state, c.listener, c.request = connPending, l, req
		c.remoteID, c.private = req.LocalID, req.Private[mad.IPHeaderSize:]
		c.deadline = time.Now().Add(patience(req))
		c.setTimer(maxPatience)
		m.requests[c.key()] = c
		l.backlog = append(l.backlog, c)
		l.wake()
	}
}

// A ConnRequest is a peer's wish to connect. The peer is asked to keep waiting
// until Confirm or Reject answers it.
type ConnRequest struct{ conn *Conn }

// RemoteAddr returns the address of the peer's device.
func (r *ConnRequest) RemoteAddr() netip.AddrPort { return r.conn.RemoteAddr() }

// PrivateData returns what the peer sent, padded with zeros to 56 bytes.
func (r *ConnRequest) PrivateData() []byte { return r.conn.PrivateData() }

// Confirm connects a queue pair to the peer's, as rdma_accept does, and waits
// until the peer is ready. The queue pair must be in INIT, as for [QP.Dial]; if
// the peer then fails to answer, it is left in the error state.
//
// A wrong argument leaves the request open. A request for a larger MTU than
// config allows is rejected, with an error that matches EMSGSIZE.
func (r *ConnRequest) Confirm(ctx context.Context, qp *QP, config ConnConfig) (*Conn, error) {
	c := r.conn
	if qp.device != c.manager.device {
		return nil, invalid("the queue pair is not of the listener's device")
	}
	if err := config.complete(qp.device, c.path.Remote.Addr(), mad.REP.PrivateSize()); err != nil {
		return nil, err
	}
	if err := c.sendReply(qp, config); err != nil {
		return nil, err
	}
	return c.handshake(ctx)
}

func (c *Conn) sendReply(qp *QP, config ConnConfig) error {
	d, req := qp.device, c.request
	psn := d.RandomPSN()
	d.enter()
	defer d.leave()
	if err := c.checkPending(); err != nil {
		return err
	}
	if err := qp.checkConnectable(); err != nil {
		return err
	}
	if mtu := mtuOfCode(req.MTUCode); mtu > config.MTU {
		c.reject(RejectMTU, nil, &verbError{syscall.EMSGSIZE, fmt.Sprintf("%v asked for the MTU %d, and the limit here is %d", c.path.Remote, mtu, config.MTU)})
		return c.err
	}
	rep := c.message(mad.REP)
	rep.GUID, rep.QPN, rep.StartingPSN, rep.RNRRetry = c.manager.guid, qp.num, psn, rnrRetryForever
	rep.ResponderResources = min(uint8(config.MaxReadAtomic), req.InitiatorDepth)
	rep.InitiatorDepth = min(uint8(config.MaxReadAtomic), req.ResponderResources)
	rep.Private = bytes.Clone(config.PrivateData)
	c.qp = qp
	if err := c.start(rep, req); err != nil {
		return err
	}
	c.ask(connReplied, rep, patience(req))
	return nil
}

// Reject refuses the request with [RejectApplication] and at most 148 bytes of private data.
func (r *ConnRequest) Reject(privateData []byte) error {
	if err := checkPrivateData(privateData, mad.REJ.PrivateSize()); err != nil {
		return err
	}
	d := r.conn.manager.device
	d.enter()
	defer d.leave()
	if err := r.conn.checkPending(); err != nil {
		return err
	}
	r.conn.reject(RejectApplication, bytes.Clone(privateData), errAnswered)
	return nil
}

var errAnswered = invalid("the connection request has been answered already")

func (c *Conn) checkPending() error {
	switch {
	case c.manager.device.closed:
		return errClosed
	case c.state == connEnded:
		return c.err
	case c.state != connPending:
		return errAnswered
	}
	return nil
}
