package disktest

import (
	"os"
	"slices"

	"golang.org/x/sys/unix"

	"github.com/rocedisk/rocedisk/blockdev"
)

type queue struct {
	disk    *Disk
	wakeFD  int // an eventfd
	pending []*blockdev.Request
	fresh   bool // something was submitted since the last Reap
}

// NewQueue opens a queue. It executes requests only in Reap, newest first, so
// a front end that reuses a buffer early or relies on order is found out. Its
// Close discards held requests instead of waiting for them.
func (d *Disk) NewQueue() (blockdev.Queue, error) {
	fd, err := unix.Eventfd(0, unix.EFD_CLOEXEC|unix.EFD_NONBLOCK)
	if err != nil {
		return nil, os.NewSyscallError("eventfd", err)
	}
	q := &queue{disk: d, wakeFD: fd}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.queues[q] = struct{}{}
	return q, nil
}

func (q *queue) Submit(batch []*blockdev.Request) {
	q.pending = append(q.pending, batch...)
	q.fresh = q.fresh || len(batch) > 0
	d := q.disk
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stats.InFlight += len(batch)
	d.stats.MaxInFlight = max(d.stats.MaxInFlight, d.stats.InFlight)
}

func (q *queue) Reap(done []*blockdev.Request) []*blockdev.Request {
	d := q.disk
	d.mu.Lock()
	defer d.mu.Unlock()
	for i, r := range slices.Backward(q.pending) {
		if d.hold != nil && d.hold(r) {
			continue
		}
		r.Err = d.executeLocked(r)
		d.stats.InFlight--
		done = append(done, r)
		q.pending = slices.Delete(q.pending, i, i+1)
	}
	q.fresh = false
	return done
}

func (q *queue) Wait(fd int, events int16) int16 {
	timeout := -1
	if q.fresh {
		timeout = 0
	}
	fds := [...]unix.PollFd{{Fd: int32(q.wakeFD), Events: unix.POLLIN}, {Fd: int32(fd), Events: events}}
	if _, err := unix.Poll(fds[:], timeout); err != nil {
		return 0 // a signal, and Wait may return early
	}
	if fds[0].Revents != 0 {
		var count [8]byte
		_, _ = unix.Read(q.wakeFD, count[:])
	}
	return fds[1].Revents
}

func (q *queue) Wake() {
	count := [8]byte{1}
	_, _ = unix.Write(q.wakeFD, count[:])
}

func (q *queue) Close() error {
	d := q.disk
	d.mu.Lock()
	defer d.mu.Unlock()
	d.stats.InFlight -= len(q.pending)
	delete(d.queues, q)
	return unix.Close(q.wakeFD)
}
