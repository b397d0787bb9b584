package client_test

import (
	"log/slog"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rocedisk/rocedisk/client"
	"github.com/rocedisk/rocedisk/server/api"
)

// Neither the pieces of a request nor the lanes of a disk may multiply an incident.
func TestOneFaultFailsOneReadAndLogsOneLine(t *testing.T) {
	for _, c := range []struct {
		fault    api.FaultSpec
		failures int
	}{
		{api.FaultSpec{Kind: api.FaultRevoke, Count: 1}, 1},
		{api.FaultSpec{Kind: api.FaultRevoke, Count: 3}, 3},
		{api.FaultSpec{Kind: api.FaultRekey}, 1},
		{api.FaultSpec{Kind: api.FaultQPError}, 0},
	} {
		var log strings.Builder
		s := serve(t)
		disk := attach(t, s, client.Options{Lanes: 3, MTU: 1024, OnError: client.Retry, Logger: slog.New(slog.NewTextHandler(&log, nil))})
		_, err := s.AddFault("disk", c.fault)
		must(t, err)
		failures := 0
		for range 5 {
			if _, err := disk.ReadAt(make([]byte, 16<<10), 0); err != nil {
				failures++
			}
		}
		for slices.ContainsFunc(s.Status().Regions[0].Attachments[0].Lanes, func(l api.Lane) bool { return l.State != "RTS" }) {
			time.Sleep(time.Millisecond)
		}
		must(t, disk.Close())
		if lines := strings.Count(log.String(), " failed\""); failures != c.failures || lines != max(c.failures, 1) {
			t.Errorf("%v failed %d reads, and logged\n%s", c.fault, failures, &log)
		}
	}
}
