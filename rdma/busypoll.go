package rdma

import "time"

const (
	// slowYield is about a time slice: whoever took the core did not give it back.
	slowYield = time.Millisecond
	// Each slow yield adds slowYieldCost to the score and each wait takes one
	// off, so a stray one changes nothing and a few close together stop polling.
	slowYieldCost = 32
	crowdedScore  = 3 * slowYieldCost
	crowdedPause  = 200 * time.Millisecond
)

// busyPolling decides how long to poll before sleeping. Polling wins when the
// cores are free or shared with the peers. Beside a busy stranger it loses a
// time slice at each yield, where a sleeper would be woken at once.
type busyPolling struct {
	limit       time.Duration
	score       int
	pausedUntil time.Duration
}

// until returns when a wait that begins now should stop polling.
func (b *busyPolling) until(now time.Duration) time.Duration {
	if now < b.pausedUntil {
		return now
	}
	b.score = max(0, b.score-1)
	return now + b.limit
}

// yielded notes how long a yield kept the poller off its core.
func (b *busyPolling) yielded(from, to time.Duration) {
	if to-from < slowYield {
		return
	}
	if b.score += slowYieldCost; b.score >= crowdedScore {
		b.score, b.pausedUntil = crowdedScore, to+crowdedPause
	}
}
