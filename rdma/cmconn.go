package rdma

import (
	"context"
	"fmt"
	"io"
	"net/netip"
	"syscall"
	"time"

	"github.com/rocedisk/rocedisk/rdma/internal/mad"
	"github.com/rocedisk/rocedisk/rdma/internal/wire"
)

const (
	// A message is repeated until it is answered, at intervals that double.
	firstRepeat     mad.Timeout = 14 // 67 ms
	responseTimeout mad.Timeout = 18 // 1.07 s: the longest interval, and what a REQ advertises
	responseRetries             = 15
	// serviceTimeout is how much longer an MRA asks the peer to wait.
	serviceTimeout mad.Timeout = 20 // 4.3 s
	// maxPatience bounds the wait that a peer's message can ask for. It admits Linux's 69 s.
	maxPatience   = 90 * time.Second
	closePatience = 3 * time.Second
)

type connState uint8

const (
	connRequested connState = iota // our REQ is out
	connPending                    // the peer's REQ awaits the application
	connReplied                    // our REP is out
	connEstablished
	connClosing // our DREQ is out
	connEnded
)

// A Conn is a connection made by RDMA CM, the protocol of librdmacm: see
// [QP.Dial] and [Device.Listen]. Data moves through its queue pair, which goes
// to the error state when either end closes the Conn. There is no keep-alive, so
// a peer that vanishes shows only in a failed work request.
//
// The connection manager's timers follow the clock of package time, also on a [Sim].
type Conn struct {
	manager           *manager
	path              Path
	flow              *wire.Flow
	transaction       uint64
	localID, remoteID mad.CommID
	established       chan struct{}
	ended             chan struct{}

	state    connState
	qp       *QP
	remoteQP QPN
	listener *Listener    // while in its backlog
	request  *mad.Message // the peer's REQ, if it began the connection
	latest   *mad.Message // our last word, repeated on a timer or for a duplicate
	private  []byte
	err      error // why it ended

	timer    *time.Timer
	interval mad.Timeout
	deadline time.Time
}

// RemoteAddr returns the address of the peer's device.
func (c *Conn) RemoteAddr() netip.AddrPort { return c.path.Remote }

// PrivateData returns what the peer sent while connecting. The protocol
// carries no length, so it is padded with zeros.
func (c *Conn) PrivateData() []byte { return c.private }

// Wait blocks until the connection or ctx ends, and says why: [io.EOF] if the
// peer closed it, and [net.ErrClosed] if this side did.
func (c *Conn) Wait(ctx context.Context) error {
	select {
	case <-c.ended:
		return c.err
	case <-c.manager.device.closing:
		return errClosed
	case <-ctx.Done():
		return ctx.Err()
	}
}

// Close flushes the queue pair and tells the peer, whose answer it awaits for
// up to three seconds. The queue pair remains the caller's to close or reset.
// It must not be called from a completion or event handler.
func (c *Conn) Close() error {
	d := c.manager.device
	d.enter()
	if c.state == connEstablished {
		c.flushQP()
		dreq := c.message(mad.DREQ)
		dreq.Transaction, dreq.QPN = c.manager.markedID(), c.remoteQP
		c.ask(connClosing, dreq, closePatience)
	}
	d.leave()
	_ = c.Wait(context.Background()) // however it ends, it is closed
	return nil
}

func (c *Conn) key() requestKey { return requestKey{c.flow.Dst.Addr(), c.remoteID} }

func (c *Conn) message(kind mad.Kind) *mad.Message {
	return &mad.Message{Kind: kind, Transaction: c.transaction, LocalID: c.localID, RemoteID: c.remoteID}
}

func (c *Conn) send(message *mad.Message) { c.manager.send(c.flow, message) }

// patience returns how long a REQ says that its sender keeps trying.
func patience(req *mad.Message) time.Duration {
	each := max(req.LocalTimeout, req.RemoteTimeout, responseTimeout).Duration()
	return min(each*time.Duration(req.MaxRetries+1), maxPatience)
}

// ask enters a state in which message is repeated until it is answered.
func (c *Conn) ask(state connState, message *mad.Message, patience time.Duration) {
	c.state, c.latest = state, message
	c.interval, c.deadline = firstRepeat, time.Now().Add(patience)
	c.send(message)
	c.setTimer(c.interval.Duration())
}

func (c *Conn) setTimer(wait time.Duration) {
	c.stopTimer()
	var timer *time.Timer
	timer = time.AfterFunc(min(wait, time.Until(c.deadline)), func() {
		d := c.manager.device
		d.enter()
		defer d.leave()
		if c.timer == timer && !d.closed {
			c.expire()
		}
	})
	c.timer = timer
}

func (c *Conn) stopTimer() {
	if c.timer != nil {
		c.timer.Stop()
		c.timer = nil
	}
}

func (c *Conn) expire() {
	overdue := !time.Now().Before(c.deadline)
	switch {
	case c.state == connReplied && c.ownsQP() && c.qp.established:
		c.establish() // data has overtaken a lost RTU
	case overdue && c.state == connClosing:
		c.end(errClosed)
	case overdue:
		c.reject(RejectTimeout, nil, &verbError{syscall.ETIMEDOUT, fmt.Sprintf("the connection to %v timed out", c.path.Remote)})
	case c.state == connPending:
		c.setTimer(maxPatience)
	default:
		c.send(c.latest)
		c.interval = min(c.interval+1, responseTimeout)
		c.setTimer(c.interval.Duration())
	}
}

// receive takes a message that bears the connection's IDs.
func (c *Conn) receive(message *mad.Message) {
	switch kind, state := message.Kind, c.state; {
	case kind == mad.DREQ:
		c.takeDisconnect(message)
	case state == connEnded:
		if (kind == mad.REQ || kind == mad.REP) && c.latest != nil && c.latest.Kind == mad.REJ {
			c.send(c.latest)
		}
	case state == connClosing && (kind == mad.DREP || kind == mad.REJ):
		c.end(errClosed)
	case kind == mad.REJ:
		c.end(&RejectError{RejectReason(message.Reason), message.Private})
	case kind == mad.REQ && state == connPending:
		c.deadline = time.Now().Add(patience(message))
		mra := c.message(mad.MRA)
		mra.ServiceTimeout = serviceTimeout
		c.send(mra)
	case kind == mad.REQ && state == connReplied:
		c.send(c.latest)
	case kind == mad.MRA && (state == connRequested || state == connReplied):
		if later := time.Now().Add(min(message.ServiceTimeout.Duration(), maxPatience)); later.After(c.deadline) {
			c.deadline = later
		}
	case kind == mad.REP && state == connRequested:
		c.takeReply(message)
	case kind == mad.REP && state == connEstablished && c.request == nil:
		c.send(c.message(mad.RTU))
	case kind == mad.RTU && state == connReplied:
		c.establish()
	}
}

func (c *Conn) takeDisconnect(dreq *mad.Message) {
	if c.state != connEnded && (c.state < connReplied || dreq.QPN != c.qp.num) {
		return
	}
	c.send(answerTo(dreq, mad.DREP))
	switch c.state {
	case connReplied:
		c.establish() // the RTU was lost, and the receives may hold messages
		c.end(io.EOF)
	case connEstablished:
		c.end(io.EOF)
	case connClosing:
		c.end(errClosed)
	}
}

func (c *Conn) establish() {
	c.stopTimer()
	c.state = connEstablished
	close(c.established)
}

// handshake waits for the connection to be established, and abandons it if ctx ends first.
func (c *Conn) handshake(ctx context.Context) (*Conn, error) {
	d := c.manager.device
	select {
	case <-c.established:
	case <-c.ended:
	case <-d.closing:
		return nil, errClosed
	case <-ctx.Done():
	}
	d.enter()
	defer d.leave()
	if c.state < connEstablished {
		c.reject(RejectTimeout, nil, ctx.Err())
	}
	select {
	case <-c.established:
		return c, nil
	default:
		return nil, c.err
	}
}

// reject ends a connection that is not yet established.
func (c *Conn) reject(reason RejectReason, private []byte, err error) {
	c.latest = c.message(mad.REJ)
	c.latest.Reason, c.latest.Private = uint16(reason), private
	if c.state != connPending {
		c.latest.Subject = mad.AboutOther
	}
	if reason == RejectTimeout {
		// The peer may not have told us its ID, so Linux looks for our GUID and ID.
		c.latest.Info, c.latest.InfoLength = c.manager.guid, 8
	}
	c.send(c.latest)
	c.end(err)
}

func (c *Conn) end(err error) {
	c.stopTimer()
	c.flushQP()
	if c.listener != nil {
		c.listener.remove(c)
	}
	c.state, c.err, c.qp = connEnded, err, nil
	close(c.ended)
	c.manager.retire(c)
}

// ownsQP is false until the queue pair is connected, and once its owner has reset or closed it.
func (c *Conn) ownsQP() bool { return c.qp != nil && c.qp.flow == c.flow }

func (c *Conn) flushQP() {
	if c.ownsQP() {
		c.qp.fail(&QPError{Cause: CauseRequested})
	}
}
