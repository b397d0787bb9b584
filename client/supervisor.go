package client

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"net/netip"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocedisk/rocedisk/rdma"
	"github.com/rocedisk/rocedisk/server/api"
)

const (
	firstBackoff = 25 * time.Millisecond
	maxBackoff   = time.Second
	// redialTimeout cuts short TCP's own, longer back-off.
	redialTimeout = 2 * time.Second
)

// A supervisor is the goroutine that keeps a disk's claim and gives its lanes
// new channels. It is off the data path, and sleeps while all is well.
type supervisor struct {
	disk       *Disk
	target     api.Target
	trouble    chan struct{}
	cancel     context.CancelFunc // nil until it has started
	running    sync.WaitGroup
	reconnects atomic.Uint64

	session     *session
	grant       api.Grant
	attempt     uint64
	outageSince time.Time // zero unless an outage has been logged
}

func newSupervisor(d *Disk, target api.Target) *supervisor {
	return &supervisor{disk: d, target: target, trouble: make(chan struct{}, 1)}
}

// call tells the supervisor to look at the session and the lanes.
func (s *supervisor) call() {
	select {
	case s.trouble <- struct{}{}:
	default:
	}
}

// attach makes the first claim, and opens and connects the lanes.
func (s *supervisor) attach(ctx context.Context) error {
	d, o := s.disk, s.disk.options
	control, grant, err := api.NewClient(s.target, api.ClientOptions{Token: o.Token, TLS: o.TLS, Dial: o.Dial}).
		Attach(ctx, api.AttachRequest{ReadOnly: o.ReadOnly, Force: o.Force})
	if err != nil {
		return err
	}
	s.grant, d.size, d.fileBacked = *grant, grant.Size, grant.FileBacked
	first, config := s.newSession(control), o.Device
	config.Addr = netip.AddrPortFrom(first.local, 0)
	for index := range o.Lanes {
		if err := d.openLane(index, config); err != nil {
			_ = control.Close()
			return err
		}
	}
	s.adopt(first)
	return s.connectLanes(ctx)
}

func (s *supervisor) newSession(control *api.Control) *session {
	named, _ := netip.ParseAddr(s.target.Host)
	return newSession(control, s.disk.options.Device.Addr.Addr(), named)
}

func (s *supervisor) adopt(next *session) {
	s.session = next
	s.running.Go(func() { next.read(s.disk.lanes, s.call) })
}

func (s *supervisor) start() {
	ctx, cancel := context.WithCancel(context.Background())
	s.cancel = cancel
	s.running.Go(func() {
		s.run(ctx)
		s.session.close()
	})
}

func (s *supervisor) stop() {
	if s.cancel != nil {
		s.cancel()
	} else if s.session != nil {
		s.session.close()
	}
	s.running.Wait()
}

func (s *supervisor) run(ctx context.Context) {
	for {
		select {
		case <-s.trouble:
		case <-ctx.Done():
			return
		}
		for backoff := firstBackoff; ; backoff = min(2*backoff, maxBackoff) {
			nextTry := time.After(backoff)
			err := s.repair(ctx)
			if err == nil || ctx.Err() != nil {
				break
			}
			if s.isFinal(err) {
				s.disk.incidents.ended(err)
				s.disk.end(ended(err))
				return
			}
			s.noteOutage(err.Error())
			select {
			case <-nextTry:
			case <-ctx.Done():
			}
		}
	}
}

// isFinal reports whether err means that the contents are no longer those written.
func (s *supervisor) isFinal(err error) bool {
	refusal, ok := errors.AsType[*api.Error](err)
	return ok && (refusal.Code == api.CodeContentsLost || refusal.Code == api.CodeFenced ||
		refusal.Code == api.CodeNoRegion && !s.disk.fileBacked)
}

// repair makes one try at a claim, if that is gone, and at the lanes that are down.
func (s *supervisor) repair(ctx context.Context) error {
	if !s.session.alive() {
		if s.isFinal(s.session.err) || ctx.Err() != nil {
			return s.session.err
		}
		why := s.session.err.Error()
		s.noteOutage(why)
		for _, l := range s.disk.lanes {
			if down, outage := l.state(); !down || outage == "" {
				l.cutOff(why)
			}
			l.settle()
		}
		if err := s.resume(ctx); err != nil {
			for _, l := range s.disk.lanes {
				l.cutOff(err.Error())
			}
			return err
		}
	}
	if err := s.connectLanes(ctx); err != nil {
		return err
	}
	if !s.outageSince.IsZero() {
		s.disk.incidents.recovered(time.Since(s.outageSince))
		s.outageSince = time.Time{}
	}
	return nil
}

func (s *supervisor) noteOutage(why string) {
	if s.outageSince.IsZero() {
		s.outageSince = time.Now()
		s.disk.incidents.outage(why, s.disk.options.IOTimeout)
	}
}

// resume claims the region again, if the server finds that it still holds what
// this disk has written. Every lane must be stopped.
func (s *supervisor) resume(ctx context.Context) error {
	d, o := s.disk, s.disk.options
	// Go back to the same address, which the lanes' sockets were bound to reach.
	server := netip.AddrPortFrom(s.session.remote, s.target.Port).String()
	dial := func(ctx context.Context, network, _ string) (net.Conn, error) {
		ctx, cancel := context.WithTimeout(ctx, redialTimeout)
		defer cancel()
		return o.Dial(ctx, network, server)
	}
	s.attempt++
	control, grant, err := api.NewClient(s.target, api.ClientOptions{Token: o.Token, TLS: o.TLS, Dial: dial}).
		Attach(ctx, api.AttachRequest{ReadOnly: o.ReadOnly, Resume: &api.Resume{
			Secret: s.grant.Secret, Identity: s.grant.Identity, Epoch: s.grant.Epoch, Crashes: s.grant.Crashes,
			Attempt: s.attempt, Unflushed: d.flushed.Load() < d.changes.Load(),
		}})
	if err != nil {
		return err
	}
	next := s.newSession(control)
	switch {
	case grant.Size < d.size:
		err = &api.Error{Code: api.CodeContentsLost, Message: fmt.Sprintf("the region has shrunk from %d to %d bytes; detach and attach again", d.size, grant.Size)}
	case next.local != s.session.local:
		err = fmt.Errorf("this host now reaches the server from %v and not %v; restore that address, or detach and attach again", next.local, s.session.local)
	}
	if err != nil {
		_ = control.Close()
		return err
	}
	s.grant = *grant
	s.adopt(next)
	return nil
}

// connectLanes gives a channel to each lane that is down. The path is proved
// at first and after an outage, but not after a mere refusal.
func (s *supervisor) connectLanes(ctx context.Context) error {
	var ceiling rdma.MTU
	for _, l := range s.disk.lanes {
		down, outage := l.state()
		if !down {
			continue
		}
		if outage != "" {
			s.noteOutage(outage)
		}
		had := rdma.MTU(l.mtu.Load())
		mtu, prove := had, had == 0 || outage != ""
		if prove {
			mtu = cmp.Or(ceiling, s.largestMTU())
		}
		if err := l.connect(ctx, s.session, mtu, prove); err != nil {
			if ctx.Err() == nil {
				l.cutOff(err.Error())
				for _, other := range s.disk.lanes {
					other.shareOutage(err.Error(), l.lastProgress())
				}
			}
			return err
		}
		if had != 0 {
			s.reconnects.Add(1)
		}
		if got := rdma.MTU(l.mtu.Load()); prove {
			if ceiling = got; got < mtu && got != had {
				s.disk.incidents.narrowPath(mtu, got)
			}
		}
	}
	return nil
}

func (s *supervisor) largestMTU() rdma.MTU {
	o := s.disk.options
	mtu := cmp.Or(o.MTU, rdma.MTU4096)
	if o.Device.Sim != nil {
		return mtu
	}
	// Without a route the probe fails, and says more than this error would.
	if routed, err := rdma.PathMTU(s.session.remote); err == nil {
		mtu = min(mtu, routed)
	}
	return mtu
}
