package fuseserver

import "maps"

// A writer is a thread that writes through an open file.
type writer struct {
	handle uint64
	thread uint32
}

// splits makes sure that the failure of a split write is heard of.
//
// The kernel sends a blocking write of more than [MaxTransfer] piece by piece.
// When a later piece fails it drops the error and returns the count of the
// bytes stored so far, and no reply can prevent that. A caller that writes the
// rest gets a true answer then. For one that does not, the next fsync fails.
//
// Nothing marks a piece as such, so any write counts that starts where the same
// writer's last one, of full size, ended.
type splits struct {
	// fullSize is the least that a piece holds if more follow: a buffer that is
	// not aligned wastes part of a page.
	fullSize   int
	next       map[writer]uint64 // where the writer's next piece would start
	unreported map[writer]uint64 // where its last piece failed
}

// begin notes a write, and reports whether it may be a later piece.
func (s *splits) begin(w writer, offset uint64) (continues bool) {
	if failedAt, ok := s.unreported[w]; ok && failedAt == offset {
		delete(s.unreported, w)
	}
	next, ok := s.next[w]
	delete(s.next, w)
	return ok && next == offset
}

// stored notes a write that succeeded.
func (s *splits) stored(w writer, offset uint64, length int) {
	if length >= s.fullSize {
		s.next[w] = offset + uint64(length)
	}
}

// failed notes the failure of a write that may be a later piece.
func (s *splits) failed(w writer, offset uint64) { s.unreported[w] = offset }

// takeUnreported reports, once, whether a write through the handle may have
// been cut short and never taken up again.
func (s *splits) takeUnreported(handle uint64) bool {
	before := len(s.unreported)
	dropHandle(s.unreported, handle)
	return len(s.unreported) < before
}

// forget drops what is known of a closed file.
func (s *splits) forget(handle uint64) {
	dropHandle(s.next, handle)
	dropHandle(s.unreported, handle)
}

func dropHandle(offsets map[writer]uint64, handle uint64) {
	maps.DeleteFunc(offsets, func(w writer, _ uint64) bool { return w.handle == handle })
}
