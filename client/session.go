package client

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/netip"
	"os"

	"github.com/rocedisk/rocedisk/server/api"
)

// A session is one control connection, and so one claim on the region.
type session struct {
	control       *api.Control
	local, remote netip.Addr

	connected chan *api.Connected
	// proceeding holds the reader back until the granted channel is in its lane,
	// since the next message may be about it.
	proceeding chan struct{}
	closing    chan struct{}
	ended      chan struct{}
	err        error // why, once ended
}

func newSession(control *api.Control, local, remote netip.Addr) *session {
	return &session{
		control: control, local: ipOf(control.LocalAddr(), local), remote: ipOf(control.RemoteAddr(), remote),
		connected: make(chan *api.Connected), proceeding: make(chan struct{}, 1),
		closing: make(chan struct{}), ended: make(chan struct{}),
	}
}

func ipOf(addr net.Addr, otherwise netip.Addr) netip.Addr {
	if parsed, err := netip.ParseAddrPort(addr.String()); err == nil {
		return parsed.Addr().Unmap()
	}
	return otherwise
}

// read serves the connection until it ends, and then calls onEnd.
func (s *session) read(lanes []*lane, onEnd func()) {
	s.err = s.dispatch(lanes)
	_ = s.control.Close()
	close(s.ended)
	onEnd()
}

func (s *session) dispatch(lanes []*lane) error {
	for {
		m, err := s.control.Receive()
		switch {
		case errors.Is(err, os.ErrDeadlineExceeded):
			return fmt.Errorf("the server at %v has been silent for %v; it is probably frozen or cut off", s.control.RemoteAddr(), api.SilenceLimit)
		case errors.Is(err, io.EOF):
			return fmt.Errorf("the server at %v closed the control connection; it has probably stopped", s.control.RemoteAddr())
		case err != nil:
			return fmt.Errorf("the control connection to the server broke: %w", err)
		case m.End != nil:
			return m.End
		case m.Connected != nil:
			select {
			case s.connected <- m.Connected:
			case <-s.closing:
				return net.ErrClosed
			}
			select {
			case <-s.proceeding:
			case <-s.closing:
				return net.ErrClosed
			}
		case m.QPFailure != nil && uint(m.QPFailure.Lane) < uint(len(lanes)):
			lanes[m.QPFailure.Lane].peerFailed(m.QPFailure)
		case m.Window != nil && uint(m.Window.Lane) < uint(len(lanes)):
			lanes[m.Window.Lane].setWindow(m.Window.Packets)
		}
	}
}

// connect asks for a queue pair. If it gets one, the caller must call proceed.
func (s *session) connect(ctx context.Context, request *api.Connect) (*api.Connected, error) {
	if err := s.control.Send(api.Message{Connect: request}); err != nil {
		s.close()
		return nil, s.err
	}
	select {
	case peer := <-s.connected:
		if peer.Lane != request.Lane || peer.PeerQPN != request.QPN || peer.MTU > request.MTU {
			s.close()
			return nil, errors.New("the server granted another queue pair than was asked for")
		}
		return peer, nil
	case <-s.ended:
		return nil, s.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

func (s *session) proceed() { s.proceeding <- struct{}{} }

func (s *session) alive() bool {
	select {
	case <-s.ended:
		return false
	default:
		return true
	}
}

// close ends the session and waits for its reader. Only the supervisor calls it.
func (s *session) close() {
	select {
	case <-s.closing:
	default:
		close(s.closing)
	}
	_ = s.control.Close()
	<-s.ended
}
