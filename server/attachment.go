package server

import (
	"context"
	"errors"
	"io"
	"net"
	"net/netip"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/rocedisk/rocedisk/server/api"
)

// farewell is how long an ended attachment's client gets to read the reason.
const farewell = 500 * time.Millisecond

var (
	errHungUp = errors.New("the client hung up")
	errSilent = errors.New("the client fell silent")
)

// An attachment is a granted claim. The goroutine in run owns its lanes. Two
// others read and write the control connection, so that a stuck client cannot
// delay its own fencing.
type attachment struct {
	server       *Server
	region       *region
	client       netip.AddrPort
	local        netip.Addr
	readOnly     bool
	secret       string
	secretDigest string
	attempt      uint64
	since        time.Time

	ctx context.Context
	// end starts the teardown. The client is told a cause that is an *api.Error.
	end context.CancelCauseFunc
	// released is closed once no queue pair or command of this attachment is left.
	released chan struct{}
	// news wakes the sender: there is a message, or the windows may have changed.
	news bell

	// Guarded by Server.mu, and written only by run.
	lanes [api.MaxLanes]*lane
	// sockets outlive a lane's queue pairs, so that replacing one moves no window.
	sockets     [api.MaxLanes]*socket
	firstSocket *socket
	// Guarded by Server.mu.
	unsent []api.Message
}

func (a *attachment) record(event api.Event) {
	event.Region, event.Client = a.region.spec.Name, a.client.String()
	a.server.events.add(event)
}

// run serves the control connection until the attachment ends.
func (a *attachment) run(control *api.Control) {
	lineage := a.region.store.Lineage()
	grant := &api.Grant{
		Size: a.region.spec.Size, FileBacked: a.region.spec.File != "",
		Secret: a.secret, Identity: lineage.Identity, Epoch: lineage.Epoch, Crashes: lineage.Crashes,
	}
	connects := make(chan api.Connect)
	var pumps sync.WaitGroup
	pumps.Go(func() { a.end(a.receive(control, connects)) })
	pumps.Go(func() {
		a.end(explainHangUp(a.send(control, grant)))
		_ = control.Close()
	})

	for a.ctx.Err() == nil {
		select {
		case request := <-connects:
			if err := a.connect(request); err != nil {
				a.end(asRefusal(api.CodeInternal, err))
			}
		case <-a.ctx.Done():
		}
	}
	a.release()

	hangUp := time.AfterFunc(farewell, func() { _ = control.Close() })
	pumps.Wait()
	hangUp.Stop()
}

func (a *attachment) receive(control *api.Control, connects chan<- api.Connect) error {
	for {
		message, err := control.Receive()
		if err != nil {
			return explainHangUp(err)
		}
		if message.Connect != nil {
			select {
			case connects <- *message.Connect:
			case <-a.ctx.Done():
			}
		}
	}
}

func explainHangUp(err error) error {
	var network net.Error
	switch {
	case errors.Is(err, os.ErrDeadlineExceeded):
		return errSilent
	case err == nil, errors.Is(err, io.EOF), errors.Is(err, io.ErrClosedPipe), errors.As(err, &network):
		return errHungUp
	default:
		return refuse(api.CodeBadRequest, "%.200v", err)
	}
}

func (a *attachment) send(control *api.Control, grant *api.Grant) error {
	batch := []api.Message{{Grant: grant}}
	for {
		for _, message := range batch {
			if err := control.Send(message); err != nil {
				return err
			}
		}
		if a.ctx.Err() != nil {
			break
		}
		select {
		case <-a.news:
		case <-a.ctx.Done():
		}
		batch = a.takeUnsent()
	}
	var reason *api.Error
	if errors.As(context.Cause(a.ctx), &reason) {
		return control.Send(api.Message{End: reason})
	}
	return nil
}

func (a *attachment) tellLocked(message api.Message) {
	if len(a.unsent) >= maxUnsent {
		a.end(refuse(api.CodeLimit, "the client has left %d control messages unread", maxUnsent))
		return
	}
	a.unsent = append(a.unsent, message)
	a.news.ring()
}

// takeUnsent returns the queued messages and the windows that have changed.
// Windows are not queued, so a slow client hears only the latest.
func (a *attachment) takeUnsent() []api.Message {
	a.server.mu.Lock()
	defer a.server.mu.Unlock()
	batch := a.unsent
	a.unsent = nil
	for _, l := range a.lanes {
		if l == nil || a.ctx.Err() != nil {
			continue
		}
		if window := a.sockets[l.request.Lane].windowLocked(l.mtu, a.readOnly); window != l.window {
			l.window = window
			batch = append(batch, api.Message{Window: &api.Window{Lane: l.request.Lane, Packets: window}})
		}
	}
	return batch
}

// connect gives a lane a new queue pair, once nothing is left of the old one.
func (a *attachment) connect(request api.Connect) error {
	if err := checkConnect(request); err != nil {
		return err
	}
	var replaced *api.QPFailure
	if old := a.lanes[request.Lane]; old != nil {
		replaced = old.stop()
		old.worker.Wait()
	}
	mtu := a.server.pathMTU(a.client.Addr(), request.MTU)

	s := a.server
	s.mu.Lock()
	defer s.mu.Unlock()
	if a.sockets[request.Lane] == nil {
		a.sockets[request.Lane] = s.socketForLocked(a, request.Lane)
		s.loadLocked(a.sockets[request.Lane], a, +1)
	}
	socket := a.sockets[request.Lane]
	l, connected, err := openLane(a, socket.device, request, mtu)
	if err != nil {
		return err
	}
	l.window = socket.windowLocked(mtu, a.readOnly)
	connected.Window, connected.Replaced = l.window, replaced
	a.lanes[request.Lane] = l
	a.tellLocked(api.Message{Connected: connected})
	l.worker.Go(l.work)
	return nil
}

// release destroys the queue pairs, waits out their commands and ends the claim.
func (a *attachment) release() {
	lanes := slices.DeleteFunc(slices.Clone(a.lanes[:]), func(l *lane) bool { return l == nil })
	for _, l := range lanes {
		l.stop()
	}
	for _, l := range lanes {
		l.worker.Wait()
	}

	s, r := a.server, a.region
	s.mu.Lock()
	defer s.mu.Unlock()
	s.attachments--
	r.attachments = slices.DeleteFunc(r.attachments, func(other *attachment) bool { return other == a })
	if a.firstSocket != nil {
		a.firstSocket.firstOf--
	}
	for _, socket := range a.sockets {
		if socket != nil {
			s.loadLocked(socket, a, -1)
		}
	}
	a.record(api.Event{Type: api.EventDetach, Cause: context.Cause(a.ctx).Error()})
	close(a.released)
}
