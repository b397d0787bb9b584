package client

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/rocedisk/rocedisk/blockdev"
	"github.com/rocedisk/rocedisk/rdma"
	"github.com/rocedisk/rocedisk/server/api"
)

// A Disk is an attached region. Its methods are safe for concurrent use.
type Disk struct {
	options    Options
	size       int64
	fileBacked bool
	born       time.Time
	// patience is how long a request may wait: a little under the I/O timeout,
	// so that the answer is with the caller by then.
	patience time.Duration

	lanes      []*lane
	stripes    stripeTable
	supervisor *supervisor
	incidents  *incidentLog
	calls      callQueue
	metrics    atomic.Pointer[metrics]
	closeOnce  sync.Once

	// changes counts the pieces that have changed data, and flushed how many
	// of them a flush has covered. A host crash loses only those between.
	changes, flushed atomic.Uint64
}

var _ blockdev.Disk = (*Disk)(nil)

// Attach claims the region that target names, as HOST[:PORT][/REGION], and
// proves the path to it with a full-size packet each way. ctx bounds only the
// call. If the server refuses, the error is an [*api.Error].
func Attach(ctx context.Context, target string, options Options) (*Disk, error) {
	parsed, err := api.ParseTarget(target)
	if err != nil {
		return nil, err
	}
	if options, err = options.withDefaults(); err != nil {
		return nil, err
	}
	d := &Disk{
		options:   options,
		born:      time.Now(),
		patience:  options.IOTimeout - min(options.IOTimeout/50, 50*time.Millisecond),
		incidents: newIncidentLog(options.Logger),
	}
	d.supervisor = newSupervisor(d, parsed)
	if err = d.supervisor.attach(ctx); err == nil {
		err = d.calls.open(d)
	}
	if err != nil {
		_ = d.Close()
		return nil, err
	}
	if hint := d.lanes[0].device.BufferHint(); hint != "" {
		options.Logger.Warn(hint)
	}
	d.supervisor.start()
	return d, nil
}

func (d *Disk) openLane(index int, config rdma.Config) error {
	device, err := rdma.Open(config)
	if err != nil {
		return err
	}
	l := newLane(d, index, device)
	d.lanes = append(d.lanes, l)
	if d.options.Lanes == 1 || config.Sim != nil {
		return nil
	}
	return startCourier(l)
}

func (d *Disk) now() time.Duration { return time.Since(d.born) }

// Size returns the size in bytes. It never fails.
func (d *Disk) Size() (int64, error) { return d.size, nil }

// ReadOnly reports whether the disk was attached read-only.
func (d *Disk) ReadOnly() bool { return d.options.ReadOnly }

// MTU returns the path MTU in use.
func (d *Disk) MTU() rdma.MTU { return rdma.MTU(d.lanes[0].mtu.Load()) }

// Close fails the requests in flight and gives up the claim. It does not flush.
func (d *Disk) Close() error {
	d.closeOnce.Do(func() {
		d.supervisor.stop()
		d.end(errDetached)
		for _, l := range d.lanes {
			if l.courier != nil {
				l.courier.stop()
			}
			_ = l.device.Close()
		}
		d.calls.close()
		d.incidents.close()
	})
	return nil
}

// end fails every request, now and from now on.
func (d *Disk) end(why *Error) {
	for _, l := range d.lanes {
		l.end(why)
	}
}

// noteFlush records that a flush has covered the first changes.
func (d *Disk) noteFlush(changes uint64) {
	for was := d.flushed.Load(); was < changes && !d.flushed.CompareAndSwap(was, changes); {
		was = d.flushed.Load()
	}
}
