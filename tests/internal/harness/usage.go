package harness

import (
	"fmt"
	"os"
	"time"

	"golang.org/x/sys/unix"
)

// CPUTime returns the processor time that a running process has used.
func (p *Process) CPUTime() time.Duration {
	p.host.T.Helper()
	// The clock that clock_getcpuclockid(3) names.
	const scheduledTime = 2
	var used unix.Timespec
	if err := unix.ClockGettime(int32(^p.Pid()<<3|scheduledTime), &used); err != nil {
		p.host.T.Fatalf("processor time of %s: %v", p.args[0], err)
	}
	return time.Duration(used.Nano())
}

// Resident returns how many bytes of a running process are in memory.
func (p *Process) Resident() int64 {
	p.host.T.Helper()
	var size, resident int64
	statm, err := os.ReadFile(fmt.Sprintf("/proc/%d/statm", p.Pid()))
	if err == nil {
		_, err = fmt.Sscan(string(statm), &size, &resident)
	}
	if err != nil {
		p.host.T.Fatalf("resident memory of %s: %v", p.args[0], err)
	}
	return resident * int64(os.Getpagesize())
}

// StartupTime returns how long a process took to get ready.
func (p *Process) StartupTime() time.Duration {
	p.stdout.mu.Lock()
	defer p.stdout.mu.Unlock()
	return p.stdout.first.Sub(p.started)
}
