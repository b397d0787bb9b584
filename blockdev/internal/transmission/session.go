// Package transmission serves the transmission phase of NBD on a socket whose
// handshake is over, or that needs none.
//
// One goroutine owns a session: its socket, its disk queue and its buffers.
// Each turn it waits in the queue, reads many requests, submits them as one
// batch, reaps what has finished and sends those replies in one call. Nothing
// is allocated, locked or handed to another thread on the way.
package transmission

import (
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rocedisk/rocedisk/blockdev"
)

const (
	maxRequests    = 256 // in flight in one session; more wait in the socket
	shrinkInterval = time.Second
	closeGrace     = time.Second
)

// A slot holds one request from its header to the last byte of its reply.
type slot struct {
	blockdev.Request // Tag is the slot's index
	cookie           cookie
	buffer           span   // of Data in the arena
	replyHeader      []byte // its unsent part
	replyData        []byte // its unsent part
	headerSpace      [28]byte
}

// A Session is one connection in the transmission phase.
type Session struct {
	export *Export
	serial uint64 // among the export's sessions
	style  ReplyStyle
	fd     int
	queue  blockdev.Queue
	arena  *arena

	slots  [maxRequests]slot
	idle   []*slot
	batch  []*blockdev.Request // to submit
	reaped []*blockdev.Request
	vector vector
	in     input
	out    output
	broken bool // no reply can reach the client any more

	shrinkTimer *time.Timer
	shrinkArmed bool
	shrinkDue   atomic.Bool
	stopping    atomic.Bool
	done        chan struct{}

	mu    sync.Mutex // keeps other goroutines off a closed fd and queue
	ended bool
}

// Serve starts a session on the stream socket fd, which it owns from then on,
// even if it fails. The socket should not be in Go's network poller, where
// each arrival would wake a second thread.
func (e *Export) Serve(fd int, style ReplyStyle) (*Session, error) {
	arena, err := newArena(&e.budget)
	if err != nil {
		_ = unix.Close(fd)
		return nil, err
	}
	queue, err := e.disk.NewQueue()
	if err != nil {
		arena.close()
		_ = unix.Close(fd)
		return nil, err
	}
	WidenUnixSocket(fd)
	s := &Session{
		export: e, serial: e.started.Add(1), style: style, fd: fd, queue: queue, arena: arena,
		in:   input{staging: make([]byte, stagingSize)},
		done: make(chan struct{}),
	}
	for i := range s.slots {
		s.slots[i].Tag = uint64(i)
		s.idle = append(s.idle, &s.slots[i])
	}
	s.shrinkTimer = time.AfterFunc(shrinkInterval, func() { s.signal(&s.shrinkDue) })
	s.shrinkArmed = true
	go s.run()
	return s, nil
}

// Done is closed when the session has ended and freed everything.
func (s *Session) Done() <-chan struct{} { return s.done }

// Close ends the session. Requests in flight get a moment to be answered. If
// the disk takes longer, Close cuts the client off and returns, and the
// session frees its queue when the disk lets go.
func (s *Session) Close() {
	s.signal(&s.stopping)
	if !s.endsWithin(closeGrace) {
		s.unlessEnded(func() { _ = unix.Shutdown(s.fd, unix.SHUT_RDWR) })
		s.endsWithin(closeGrace)
	}
}

func (s *Session) endsWithin(d time.Duration) bool {
	select {
	case <-s.done:
		return true
	case <-time.After(d):
		return false
	}
}

// signal raises a flag for the session's goroutine.
func (s *Session) signal(flag *atomic.Bool) {
	flag.Store(true)
	s.unlessEnded(s.queue.Wake)
}

func (s *Session) unlessEnded(f func()) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if !s.ended {
		f()
	}
}

func (s *Session) run() {
	defer s.end()
	for !s.broken && (!s.in.closed || len(s.idle) < maxRequests) {
		s.turn(s.queue.Wait(s.fd, s.events()))
		s.manageDebt()
	}
}

// events returns what the session is waiting for from its socket.
func (s *Session) events() (events int16) {
	if s.in.wanted() {
		events |= unix.POLLIN
	}
	if len(s.out.replies) > 0 {
		events |= unix.POLLOUT
	}
	return events
}

func (s *Session) turn(ready int16) {
	const gone = unix.POLLHUP | unix.POLLERR | unix.POLLNVAL
	switch {
	case s.stopping.Load() && !s.in.closed:
		s.closeInput()
	case s.in.wanted() && ready&(unix.POLLIN|gone) != 0:
		s.receive()
	case ready&gone != 0:
		s.broken = true
	}
	if ready&unix.POLLOUT != 0 {
		s.out.blocked = false
	}
	s.exchange()
	for s.in.stalled && !s.broken {
		if s.superseded() {
			s.closeInput()
		}
		if !s.parse() {
			break
		}
		s.exchange()
	}
}

// superseded reports whether the client has hung up and may have come back.
// The requests that it left waiting could then land on its newer writes.
func (s *Session) superseded() bool { return s.export.started.Load() > s.serial && hasHungUp(s.fd) }

// exchange gives the disk the new requests and the client the new replies.
func (s *Session) exchange() {
	if len(s.batch) > 0 {
		s.queue.Submit(s.batch)
		s.batch = s.batch[:0]
	}
	s.reaped = s.queue.Reap(s.reaped[:0])
	for _, r := range s.reaped {
		s.reply(&s.slots[r.Tag])
	}
	s.send()
}

func (s *Session) release(sl *slot) {
	if sl.Data != nil {
		s.arena.give(sl.buffer)
	}
	sl.Request = blockdev.Request{Tag: sl.Tag}
	s.idle = append(s.idle, sl)
}

// manageDebt sees that borrowed memory goes back even if the client falls silent.
func (s *Session) manageDebt() {
	if s.shrinkDue.Load() {
		s.shrinkDue.Store(false)
		s.shrinkArmed = false
		s.arena.shrink()
	}
	if !s.shrinkArmed && s.arena.inDebt() {
		s.shrinkArmed = true
		s.shrinkTimer.Reset(shrinkInterval)
	}
}

func (s *Session) end() {
	s.unlessEnded(func() { s.ended = true })
	s.shrinkTimer.Stop()
	_ = unix.Close(s.fd)
	_ = s.queue.Close() // only after this is the disk done with the buffers
	s.arena.close()
	close(s.done)
}
