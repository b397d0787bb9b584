package simulation

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"syscall"
	"time"
)

// tcpLatencies lie on both sides of the engine's, so that a report on the control
// connection can come before or after the packets that it is about.
var tcpLatencies = []time.Duration{3 * time.Microsecond, 37 * time.Microsecond, 2100 * time.Microsecond}

// A tcpPath carries control connections. The world's lock guards it and them.
type tcpPath struct {
	latency     time.Duration
	frozenUntil time.Duration
	listener    *listener
	ends        []*conn // in pairs, the client's first
}

// A conn is one end of a connection. Writes never block.
type conn struct {
	world         *world
	peer          *conn
	local, remote netip.AddrPort
	changed       chan struct{}

	outgoing []segment
	received bytes.Buffer
	err      error // what Read gives once received is empty
	deadline time.Time
}

type segment struct {
	due     time.Duration
	deliver func()
}

// deliverSegment delivers the earliest segment if it is due. Otherwise it
// returns when that will be, or 0 if there is none.
func (w *world) deliverSegment() (at time.Duration, delivered bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	var first *conn
	for _, c := range w.tcp.ends {
		if len(c.outgoing) > 0 && (first == nil || c.outgoing[0].due < first.outgoing[0].due) {
			first = c
		}
	}
	if first == nil {
		return 0, false
	}
	if at = max(first.outgoing[0].due, w.tcp.frozenUntil); at > w.now() {
		return at, false
	}
	first.outgoing[0].deliver()
	first.outgoing = first.outgoing[1:]
	return at, true
}

func (w *world) dial(context.Context, string, string) (net.Conn, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	from := netip.AddrPortFrom(clientIP, uint16(10000+len(w.tcp.ends)))
	near := &conn{world: w, local: from, remote: serverAddr, changed: make(chan struct{}, 1)}
	far := &conn{world: w, local: serverAddr, remote: from, changed: make(chan struct{}, 1), peer: near}
	near.peer, w.tcp.ends = far, append(w.tcp.ends, near, far)
	near.sendLocked(func() {
		select {
		case w.tcp.listener.backlog <- far:
		default:
			near.failLocked(syscall.ECONNREFUSED)
		}
	})
	return near, nil
}

func (c *conn) sendLocked(deliver func()) {
	w := c.world
	c.outgoing = append(c.outgoing, segment{w.now() + w.tcp.latency, deliver})
	ring(w.stir)
}

func (c *conn) failLocked(err error) {
	if c.err == nil {
		c.err = err
	}
	ring(c.changed)
}

// resetLocked breaks this end, and tells the peer nothing.
func (c *conn) resetLocked() {
	c.outgoing = nil
	c.received.Reset()
	c.failLocked(syscall.ECONNRESET)
}

func (c *conn) Read(p []byte) (int, error) {
	for {
		c.world.mu.Lock()
		n, _ := c.received.Read(p)
		err, deadline := c.err, c.deadline
		c.world.mu.Unlock()
		var expiry <-chan time.Time
		switch {
		case n > 0:
			return n, nil
		case err != nil:
			return 0, err
		case deadline.IsZero():
		case time.Until(deadline) <= 0:
			return 0, os.ErrDeadlineExceeded
		default:
			expiry = time.After(time.Until(deadline))
		}
		select {
		case <-c.changed:
		case <-expiry:
		}
	}
}

func (c *conn) Write(p []byte) (int, error) {
	c.world.mu.Lock()
	defer c.world.mu.Unlock()
	if c.err != nil && !errors.Is(c.err, io.EOF) {
		return 0, c.err
	}
	data := bytes.Clone(p)
	c.sendLocked(func() {
		if c.peer.err == nil {
			c.world.logLocked("  tcp %v > %v %q", c.local, c.remote, data)
			c.peer.received.Write(data)
			ring(c.peer.changed)
		}
	})
	return len(p), nil
}

func (c *conn) Close() error {
	c.world.mu.Lock()
	defer c.world.mu.Unlock()
	if c.err == nil {
		c.sendLocked(func() { c.peer.failLocked(io.EOF) })
	}
	c.err = net.ErrClosed
	c.received.Reset()
	ring(c.changed)
	return nil
}

func (c *conn) SetReadDeadline(t time.Time) error {
	c.world.mu.Lock()
	defer c.world.mu.Unlock()
	c.deadline = t
	ring(c.changed)
	return nil
}

func (c *conn) SetDeadline(t time.Time) error    { return c.SetReadDeadline(t) }
func (c *conn) SetWriteDeadline(time.Time) error { return nil }
func (c *conn) LocalAddr() net.Addr              { return net.TCPAddrFromAddrPort(c.local) }
func (c *conn) RemoteAddr() net.Addr             { return net.TCPAddrFromAddrPort(c.remote) }

// A listener takes a connection only while Accept is waiting.
type listener struct {
	backlog chan net.Conn
	closed  context.Context
	close   context.CancelFunc
}

func (w *world) listen() net.Listener {
	w.mu.Lock()
	defer w.mu.Unlock()
	l := &listener{backlog: make(chan net.Conn)}
	l.closed, l.close = context.WithCancel(context.Background())
	w.tcp.listener = l
	return l
}

func (l *listener) Accept() (net.Conn, error) {
	select {
	case c := <-l.backlog:
		return c, nil
	case <-l.closed.Done():
		return nil, net.ErrClosed
	}
}

func (l *listener) Close() error   { l.close(); return nil }
func (l *listener) Addr() net.Addr { return net.TCPAddrFromAddrPort(serverAddr) }
