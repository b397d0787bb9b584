package simulation

import (
	"testing/synctest"
	"time"

	"github.com/rocedisk/rocedisk/server/api"
)

// A mishap is one kind of fault. length is how long it lasts, if it lasts.
type mishap struct {
	name   string
	strike func(r *run, length time.Duration)
}

var mishaps = []mishap{
	{"revoke", (*run).revoke},
	{"mid-read", func(r *run, length time.Duration) {
		r.refuse(api.FaultSpec{Kind: api.FaultMidRead, For: api.Duration(length)})
	}},
	{"rekey", func(r *run, _ time.Duration) { r.refuse(api.FaultSpec{Kind: api.FaultRekey}) }},
	{"qp-error", func(r *run, _ time.Duration) { r.refuse(api.FaultSpec{Kind: api.FaultQPError}) }},
	{"link fault", (*run).spoilLink},
	{"dead UDP", onPaths(func(r *run, until time.Duration) { r.someDirection().deadUntil = until })},
	{"stalled UDP", onPaths(func(r *run, until time.Duration) {
		way := r.someDirection()
		way.stallUntil, way.stall = until, between(r.random, 200*time.Millisecond, longestMishap)
	})},
	{"narrow UDP", onPaths(func(r *run, until time.Duration) { r.udp.narrowUntil = until })},
	{"frozen TCP", onPaths(func(r *run, until time.Duration) { r.tcp.frozenUntil = until })},
	{"outage", onPaths(func(r *run, until time.Duration) {
		r.udp.toServer.deadUntil, r.udp.toClient.deadUntil, r.tcp.frozenUntil = until, until, until
	})},
	{"cut TCP", onPaths(func(r *run, _ time.Duration) {
		latest := r.tcp.ends[len(r.tcp.ends)-2:]
		pick(r.random, latest...).resetLocked() // the other end finds out by silence
	})},
}

func onPaths(change func(r *run, until time.Duration)) func(*run, time.Duration) {
	return func(r *run, length time.Duration) {
		r.mu.Lock()
		defer r.mu.Unlock()
		change(r, r.now()+length)
	}
}

func (r *run) someDirection() *udpDirection { return pick(r.random, &r.udp.toServer, &r.udp.toClient) }

func (r *run) strike(m mishap) {
	length := between(r.random, pick(r.random, 10*time.Microsecond, 300*time.Millisecond), longestMishap)
	r.logf("fault: %s for %v", m.name, length)
	r.disturbed, r.calmAt = true, max(r.calmAt, r.now()+length)
	m.strike(r, length)
}

func (r *run) addFault(spec api.FaultSpec) {
	r.logf("fault: %v", spec)
	if _, err := r.server.AddFault(api.DefaultRegion, spec); err != nil {
		r.t.Fatal(err)
	}
}

// refuse adds a fault that can fail requests.
func (r *run) refuse(spec api.FaultSpec) {
	r.refusals = append(r.refusals, spec)
	r.addFault(spec)
}

func (r *run) revoke(length time.Duration) {
	offset, size := r.pickRange()
	r.refuse(api.FaultSpec{
		Kind: api.FaultRevoke, Offset: offset, Length: max(size, 1), For: api.Duration(length),
		Ops:  pick(r.random, []api.FaultOp{api.OpRead}, []api.FaultOp{api.OpWrite}, []api.FaultOp{api.OpRead, api.OpWrite, api.OpFlush}),
		Rate: pick(r.random, 0, 0.3), Count: pick(r.random, 0, 1, 3), Seed: r.random.Uint64(),
	})
}

func (r *run) spoilLink(length time.Duration) {
	rate := pick(r.random, 0.01, 0.05)
	r.addFault(api.FaultSpec{
		Kind: api.FaultLink, Drop: rate, Duplicate: rate, Reorder: rate, Corrupt: rate,
		Delay: api.Duration(pick(r.random, 0, 300*time.Microsecond)), For: api.Duration(length), Seed: r.random.Uint64(),
	})
}

// restart replaces the server, which loses the contents unless they are in an image.
func (r *run) restart() {
	r.logf("fault: restart")
	r.disturbed, r.contentsLost = true, r.config.Regions[0].File == ""
	r.await(r.closeServer)
	r.reap()
	r.serve()
	synctest.Wait()
}
