package transmission

import (
	"cmp"
	"os"
	"slices"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// The limits on bytes in flight. No session ever waits for another's memory:
// it has a share of its own, and what it cannot borrow beyond that, it does
// without.
const (
	ownShare = 2 << 20 // of each session, and the unit of borrowing

	// Overlapping requests only adds speed, so it gets little.
	maxOverlap         = 16 << 20 // in one session
	maxBorrowToOverlap = 24 << 20 // by all sessions

	// A request that is alone in its session fails if it gets no memory.
	maxBorrow = 256 << 20 // by all sessions

	bufferAlignment = 512
)

// A budget counts the bytes that sessions hold beyond their own shares.
type budget struct{ borrowed atomic.Int64 }

func (b *budget) borrow(n, limit int) bool {
	for {
		old := b.borrowed.Load()
		if old+int64(n) > int64(limit) {
			return false
		}
		if b.borrowed.CompareAndSwap(old, old+int64(n)) {
			return true
		}
	}
}

func (b *budget) repay(n int) { b.borrowed.Add(-int64(n)) }

// A span is the bytes of an arena from start up to end.
type span struct{ start, end int }

// An arena lends one session its data buffers. It always lends the lowest
// space that fits, so the same few pages are reused while they are in cache
// and the rest is never touched. It lies outside the Go heap, which would
// grow to twice its size.
type arena struct {
	budget *budget
	memory []byte
	free   []span // in order, and never adjacent
	lent   int    // buffers
	quota  int    // bytes that may be touched: ownShare and what is borrowed
	peak   int    // highest end lent since the last shrink
}

func newArena(b *budget) (*arena, error) {
	memory, err := unix.Mmap(-1, 0, MaxPayload, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		return nil, os.NewSyscallError("mmap", err)
	}
	free := append(make([]span, 0, maxRequests+1), span{0, len(memory)})
	return &arena{budget: b, memory: memory, free: free, quota: ownShare}, nil
}

// take lends room for n bytes, where 0 < n <= MaxPayload, if the limits allow.
func (a *arena) take(n int) (span, bool) {
	n = roundUp(n, bufferAlignment)
	i := slices.IndexFunc(a.free, func(s span) bool { return s.end-s.start >= n })
	if i < 0 {
		return span{}, false
	}
	s := span{a.free[i].start, a.free[i].start + n}
	if !a.reach(s.end) {
		return span{}, false
	}
	if s.end == a.free[i].end {
		a.free = slices.Delete(a.free, i, i+1)
	} else {
		a.free[i].start = s.end
	}
	a.lent++
	a.peak = max(a.peak, s.end)
	return s, true
}

// reach raises the quota to cover end, if the limits allow.
func (a *arena) reach(end int) bool {
	limit := maxBorrow
	if a.lent > 0 {
		if end > maxOverlap {
			return false
		}
		limit = maxBorrowToOverlap
	}
	if end > a.quota {
		quota := roundUp(end, ownShare)
		if !a.budget.borrow(quota-a.quota, limit) {
			return false
		}
		a.quota = quota
	}
	return true
}

// give takes back what take lent.
func (a *arena) give(s span) {
	a.lent--
	next, _ := slices.BinarySearchFunc(a.free, s.start, func(f span, start int) int { return cmp.Compare(f.start, start) })
	first := next
	if next > 0 && a.free[next-1].end == s.start {
		first--
		s.start = a.free[first].start
	}
	if next < len(a.free) && a.free[next].start == s.end {
		s.end = a.free[next].end
		next++
	}
	a.free = slices.Replace(a.free, first, next, s)
}

func (a *arena) inDebt() bool { return a.quota > ownShare }

// shrink repays the memory that has not been in use since the last call.
func (a *arena) shrink() {
	top := len(a.memory)
	if n := len(a.free); n > 0 && a.free[n-1].end == top {
		top = a.free[n-1].start
	}
	if quota := roundUp(max(a.peak, ownShare), ownShare); quota < a.quota {
		// This fails only for locked memory, which is meant to stay.
		_ = unix.Madvise(a.memory[quota:a.quota], unix.MADV_DONTNEED)
		a.budget.repay(a.quota - quota)
		a.quota = quota
	}
	a.peak = top
}

func (a *arena) close() {
	_ = unix.Munmap(a.memory)
	a.budget.repay(a.quota - ownShare)
}

func roundUp(n, powerOfTwo int) int { return (n + powerOfTwo - 1) &^ (powerOfTwo - 1) }
