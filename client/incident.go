package client

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/rocedisk/rocedisk/rdma"
)

const (
	incidentBurst    = 20
	incidentInterval = time.Second
	// Failures of different lanes within incidentSpan are one incident.
	incidentSpan = time.Second
)

// An incidentLog writes one line per incident: a burst of them, then one a
// second. Its own goroutine does the writing, so a stuck log never stops I/O.
type incidentLog struct {
	logger  *slog.Logger
	records chan slog.Record
	written chan struct{}

	mu         sync.Mutex
	paidUntil  time.Time // each line moves it on by an interval
	suppressed int
	closed     bool
	struckLane int // by the latest incident
	struckAt   time.Time
}

func newIncidentLog(logger *slog.Logger) *incidentLog {
	l := &incidentLog{logger: logger, records: make(chan slog.Record, 2*incidentBurst), written: make(chan struct{})}
	go func() {
		defer close(l.written)
		for record := range l.records {
			if handler := logger.Handler(); handler.Enabled(context.Background(), record.Level) {
				_ = handler.Handle(context.Background(), record) // there is nowhere else to report it
			}
		}
	}()
	return l
}

func (l *incidentLog) add(level slog.Level, message string, attrs ...slog.Attr) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if l.paidUntil.Before(now) {
		l.paidUntil = now
	}
	// The end of the disk comes once, and must not be among the suppressed.
	overLimit := l.paidUntil.Sub(now) > (incidentBurst-1)*incidentInterval && level < slog.LevelError
	if l.closed || overLimit || len(l.records) == cap(l.records) {
		l.suppressed++
		return
	}
	record := slog.NewRecord(now, level, message, 0)
	record.AddAttrs(attrs...)
	if l.suppressed > 0 {
		record.AddAttrs(slog.Int("lines_suppressed", l.suppressed))
	}
	l.paidUntil, l.suppressed = l.paidUntil.Add(incidentInterval), 0
	l.records <- record
}

func (l *incidentLog) close() {
	l.mu.Lock()
	l.closed = true
	suppressed := l.suppressed
	close(l.records)
	l.mu.Unlock()
	<-l.written
	if suppressed > 0 {
		l.logger.Warn("more incidents than were logged", slog.Int("lines_suppressed", suppressed))
	}
}

// struck notes that a lane has failed, and reports whether that only echoes
// another lane's failure.
func (l *incidentLog) struck(lane int) (echo bool) {
	l.mu.Lock()
	defer l.mu.Unlock()
	now := time.Now()
	if echo = lane != l.struckLane && now.Sub(l.struckAt) < incidentSpan; !echo {
		l.struckLane, l.struckAt = lane, now
	}
	return echo
}

func fateOf(behind int, policy ErrorPolicy) slog.Attr {
	if policy == Retry {
		return slog.Int("replayed", behind)
	}
	return slog.Int("flushed", behind)
}

func (l *incidentLog) refused(request Extent, refusal *Error, behind int, policy ErrorPolicy) {
	l.add(slog.LevelWarn, "request failed", slog.String("request", request.String()),
		slog.String("status", refusal.Status.String()), slog.String("cause", refusal.Cause), fateOf(behind, policy))
}

func (l *incidentLog) qpFailed(cause string, behind int, policy ErrorPolicy) {
	l.add(slog.LevelWarn, "queue pair failed", slog.String("cause", cause), fateOf(behind, policy))
}

func (l *incidentLog) outage(cause string, ioTimeout time.Duration) {
	l.add(slog.LevelWarn, "server out of reach; I/O is paused", slog.String("cause", cause), slog.String("io_timeout", ioTimeout.String()))
}

func (l *incidentLog) recovered(after time.Duration) {
	l.add(slog.LevelInfo, "reconnected", slog.String("after", after.Round(time.Millisecond).String()))
}

func (l *incidentLog) ended(why error) {
	l.add(slog.LevelError, "every request fails from now on", slog.String("cause", why.Error()))
}

func (l *incidentLog) narrowPath(tried, works rdma.MTU) {
	l.add(slog.LevelInfo, fmt.Sprintf("the path does not carry %d-byte packets; using a path MTU of %d", tried, works))
}
