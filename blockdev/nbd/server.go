// Package nbd serves a disk over the Network Block Device protocol, on a Unix
// or TCP socket, to clients such as fio, qemu, libnbd and nbd-client.
//
// It speaks the fixed newstyle handshake and simple and structured replies.
// Requests run side by side and are answered out of order. One that fails or
// is invalid gets its error number, in a structured reply also its cause, and
// the connection lives on. There is no TLS and no authentication: whoever can
// reach the socket can use the disk.
//
// # Limits
//
// A server takes 64 connections, and gives each ten seconds for its handshake.
// A READ or WRITE carries up to 32 MiB. A connection has up to 256 requests
// and 16 MiB in flight, or one larger request; more wait in its socket. Of that
// memory 2 MiB are its own, and the rest comes from 256 MiB that all share. So
// a client that stops reading stalls only itself. Only when the shared memory
// is used up does a request of over 2 MiB fail, with ENOMEM.
package nbd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"
	"time"
	"unicode/utf8"

	"golang.org/x/sys/unix"

	"github.com/rocedisk/rocedisk/blockdev"
	"github.com/rocedisk/rocedisk/blockdev/internal/transmission"
)

const (
	maxSessions = 64
	// Sockets beyond the sessions let a client be told why it is refused.
	maxSockets       = 2 * maxSessions
	handshakeTimeout = 10 * time.Second
	acceptRetryDelay = 50 * time.Millisecond
)

// Options are the optional settings of a [Server].
type Options struct {
	// Name is the export's name. The empty name always selects it too.
	Name string
}

// A Server serves one disk to any number of clients, up to its limits.
type Server struct {
	name     string
	export   *transmission.Export
	listener net.Listener

	sockets  semaphore
	sessions semaphore
	stop     context.CancelFunc
	closed   atomic.Bool
	running  sync.WaitGroup
}

// Listen serves disk at address, which is unix:PATH or HOST:PORT. Port 0 picks
// a free port. A socket file that a dead process left at PATH is replaced;
// anything else there is an error.
func Listen(address string, disk blockdev.Disk, options Options) (*Server, error) {
	if name := options.Name; len(name) > maxNameSize || !utf8.ValidString(name) || strings.ContainsRune(name, 0) {
		return nil, fmt.Errorf("bad NBD export name: use at most %d bytes of UTF-8 without NUL", maxNameSize)
	}
	export, err := transmission.NewExport(disk)
	if err != nil {
		return nil, err
	}
	listener, err := listen(address)
	if err != nil {
		return nil, err
	}
	return serve(listener, export, options.Name), nil
}

func serve(listener net.Listener, export *transmission.Export, name string) *Server {
	ctx, stop := context.WithCancel(context.Background())
	s := &Server{
		name: name, export: export, listener: listener, stop: stop,
		sockets: make(semaphore, maxSockets), sessions: make(semaphore, maxSessions),
	}
	s.running.Go(func() { s.accept(ctx) })
	return s
}

// URI returns the export's address as NBD clients take it.
func (s *Server) URI() string { return formatURI(s.listener.Addr(), s.name) }

// InUse reports whether a client is connected and past its handshake.
func (s *Server) InUse() bool { return len(s.sessions) > 0 }

// Close stops listening, removes the socket file and ends every connection.
// Requests in flight get a second to be answered. The disk stays open.
func (s *Server) Close() (err error) {
	if !s.closed.Swap(true) {
		err = s.listener.Close()
		s.stop()
	}
	s.running.Wait()
	return err
}

func (s *Server) accept(ctx context.Context) {
	for {
		conn, err := s.listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil: // out of descriptors or memory, for now
			time.Sleep(acceptRetryDelay)
		case s.sockets.tryAcquire():
			s.running.Go(func() {
				defer s.sockets.release()
				s.serveConn(ctx, conn)
			})
		default:
			_ = conn.Close()
		}
	}
}

// serveConn takes a client through both phases. A client that fails in either
// has been told all that the protocol allows, so errors end here.
func (s *Server) serveConn(ctx context.Context, conn net.Conn) {
	h := handshake{conn: conn, name: s.name, export: s.export, admit: s.sessions.tryAcquire}
	defer func() {
		if h.admitted {
			s.sessions.release()
		}
	}()
	fd, err := negotiate(ctx, conn, &h)
	if err != nil {
		return
	}
	session, err := s.export.Serve(fd, h.style)
	if err != nil {
		return
	}
	select {
	case <-session.Done():
	case <-ctx.Done():
		session.Close()
	}
}

// negotiate runs the handshake, and exchanges conn for a descriptor of the same
// socket that Go's network poller does not watch.
func negotiate(ctx context.Context, conn net.Conn, h *handshake) (fd int, err error) {
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { _ = conn.Close() })()
	if err := conn.SetDeadline(time.Now().Add(handshakeTimeout)); err != nil {
		return -1, err
	}
	if err := h.run(); err != nil {
		return -1, err
	}
	raw, err := conn.(syscall.Conn).SyscallConn()
	if err != nil {
		return -1, err
	}
	controlErr := raw.Control(func(old uintptr) { fd, err = unix.FcntlInt(old, unix.F_DUPFD_CLOEXEC, 0) })
	return fd, errors.Join(controlErr, err)
}

type semaphore chan struct{}

func (s semaphore) tryAcquire() bool {
	select {
	case s <- struct{}{}:
		return true
	default:
		return false
	}
}

func (s semaphore) release() { <-s }
