package store

import (
	"fmt"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"
)

// A tripwire notices other programs' writes to a file, and truncations that
// are undone before anyone looks at its size. Stores through a mapping do not
// trip it.
type tripwire struct {
	events *os.File
	fd     int

	mu      sync.Mutex
	tripped bool
}

func newTripwire(file int) (*tripwire, error) {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC | unix.IN_NONBLOCK)
	if err != nil {
		return nil, fmt.Errorf("cannot watch it: %w; raise fs.inotify.max_user_instances", err)
	}
	t := &tripwire{events: os.NewFile(uintptr(fd), "inotify"), fd: fd}
	if _, err := unix.InotifyAddWatch(fd, fmt.Sprint("/proc/self/fd/", file), unix.IN_MODIFY); err != nil {
		_ = t.events.Close()
		return nil, fmt.Errorf("cannot watch it: %w; mount /proc, or raise fs.inotify.max_user_watches", err)
	}
	return t, nil
}

// drain reports whether any event was waiting.
func (t *tripwire) drain() (some bool) {
	var events [16 * unix.SizeofInotifyEvent]byte
	for {
		if n, _ := unix.Read(t.fd, events[:]); n <= 0 {
			return some
		}
		some = true
	}
}

// take reports whether another program has changed the file since the last call.
func (t *tripwire) take() bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	tripped := t.drain() || t.tripped
	t.tripped = false
	return tripped
}

// stepOver runs a change of our own. Events do not say whose they are, so a
// stranger's during it is missed.
func (t *tripwire) stepOver(change func() error) error {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.tripped = t.drain() || t.tripped
	defer t.drain()
	return change()
}

// watch calls look whenever take may have news, until stop is called.
func (t *tripwire) watch(look func()) {
	if conn, err := t.events.SyscallConn(); err == nil {
		_ = conn.Read(func(uintptr) bool { look(); return false })
	}
}

func (t *tripwire) stop() { _ = t.events.SetReadDeadline(time.Unix(0, 1)) }
