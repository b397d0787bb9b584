package server

import (
	"strings"
	"sync"
	"time"

	"github.com/rocedisk/rocedisk/server/api"
)

// An eventRing keeps the last maxEvents events. Followers read it at their own
// pace, so a slow one loses events and delays nobody.
type eventRing struct {
	mu      sync.Mutex
	events  []api.Event // the event numbered n is at (n-1) % maxEvents
	last    uint64
	changed chan struct{} // closed by the next add
	totals  map[api.EventType]uint64
}

func (r *eventRing) add(event api.Event) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.last++
	event.Seq, event.Time = r.last, time.Now()
	if len(r.events) < maxEvents {
		r.events = append(r.events, event)
	} else {
		r.events[(r.last-1)%maxEvents] = event
	}
	if r.totals == nil {
		r.totals = map[api.EventType]uint64{}
	}
	r.totals[event.Type]++
	if r.changed != nil {
		close(r.changed)
		r.changed = nil
	}
}

// read returns the selected events, and a channel that is closed when there may be more.
func (r *eventRing) read(filter api.EventFilter) ([]api.Event, <-chan struct{}) {
	r.mu.Lock()
	defer r.mu.Unlock()
	selected := []api.Event{}
	for i := max(filter.After, r.last-uint64(len(r.events))); i < r.last; i++ {
		if event := &r.events[i%maxEvents]; filter.Region == "" || strings.EqualFold(event.Region, filter.Region) {
			selected = append(selected, *event)
		}
	}
	if r.changed == nil {
		r.changed = make(chan struct{})
	}
	return selected, r.changed
}

func (r *eventRing) total(kind api.EventType) uint64 {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.totals[kind]
}

// Events returns the selected events that the ring still holds, oldest first.
func (s *Server) Events(filter api.EventFilter) []api.Event {
	events, _ := s.events.read(filter)
	return events
}
