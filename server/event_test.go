package server

import (
	"context"
	"errors"
	"math"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rocedisk/rocedisk/server/api"
)

func TestRingKeepsTheNewest(t *testing.T) {
	var ring eventRing
	const added = 2*maxEvents + 5
	for i := range uint64(added) {
		ring.add(api.Event{Offset: i + 1})
	}
	for after, count := range map[uint64]int{0: maxEvents, added - 2: 2, added: 0, math.MaxUint64: 0} {
		events, _ := ring.read(api.EventFilter{After: after})
		want(t, "events", len(events), count)
		for i, event := range events {
			want(t, "seq", event.Seq, uint64(added-count+i+1))
			want(t, "contents", event.Offset, event.Seq)
		}
	}
}

func TestFollow(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, r *rig) {
		seen, ended := make(chan api.EventType, 10), make(chan error)
		go func() {
			ended <- r.api.FollowEvents(t.Context(), api.EventFilter{Region: "disk"}, func(event api.Event) error {
				seen <- event.Type
				return nil
			})
		}()
		want(t, "the old event", <-seen, api.EventRegionAdded)
		time.Sleep(time.Hour)
		must(r.AddRegion(api.RegionSpec{Name: "other", Size: 1}))
		r.attach()
		want(t, "the new event", <-seen, api.EventAttach)
		check(r.Close())
		wantRefusal(t, <-ended, api.CodeShutdown, "stopped")
	})
}

func TestFollowersAreLimited(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, r *rig) {
		errVisited := errors.New("visited")
		try := func() error {
			return r.api.FollowEvents(t.Context(), api.EventFilter{}, func(api.Event) error { return errVisited })
		}
		ctx, cancel := context.WithCancel(t.Context())
		for range maxFollowers {
			go func() { _ = r.api.FollowEvents(ctx, api.EventFilter{}, func(api.Event) error { return nil }) }()
		}
		synctest.Wait()
		wantRefusal(t, try(), api.CodeLimit, "followers")
		cancel()
		synctest.Wait()
		want(t, "a follower after the others left", try(), errVisited)
		wantRefusal(t, failure(r.api.Events(t.Context(), api.EventFilter{Region: "dsik"})), api.CodeNoRegion, "disk")
	})
}
