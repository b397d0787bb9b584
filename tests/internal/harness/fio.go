package harness

import (
	"encoding/json"
	"net/url"
	"strings"
)

// A FioJob is one job's part of fio's JSON report.
type FioJob struct {
	Name   string      `json:"jobname"`
	Read   FioTransfer `json:"read"`
	Write  FioTransfer `json:"write"`
	Errors int         `json:"total_err"` // those that continue_on_error passed over
	// UserCPU and SystemCPU are percentages of Milliseconds.
	UserCPU      float64 `json:"usr_cpu"`
	SystemCPU    float64 `json:"sys_cpu"`
	Milliseconds float64 `json:"job_runtime"`
}

// A FioTransfer is what a job did in one direction.
type FioTransfer struct {
	Bytes        int64   `json:"io_bytes"`
	Milliseconds float64 `json:"runtime"`
}

// FioTarget returns fio's options for direct, asynchronous I/O on an NBD URI,
// a file or a device.
func FioTarget(where string) []string {
	if IsNBD(where) {
		return []string{"--ioengine=nbd", "--uri=" + where}
	}
	return []string{"--ioengine=libaio", "--direct=1", "--allow_file_create=0", "--fallocate=none", "--filename=" + where}
}

// IsNBD tells an NBD URI from a path.
func IsNBD(where string) bool { return strings.HasPrefix(where, "nbd") }

// StartFio starts fio with a report that [Process.FioJobs] can read.
func (h Host) StartFio(args ...string) *Process {
	h.T.Helper()
	return h.Start("fio", append([]string{"--output-format=json", "--eta=never"}, args...)...)
}

// FioJobs waits for fio and returns its report. The test fails unless fio exits
// with status 0.
func (p *Process) FioJobs() []FioJob {
	p.host.T.Helper()
	result := p.Wait()
	var report struct {
		Jobs []FioJob `json:"jobs"`
	}
	// The nbd engine prints lines before the report.
	_, text, _ := strings.Cut(result.Stdout, "{")
	err := json.NewDecoder(strings.NewReader("{" + text)).Decode(&report)
	p.quiet = true
	if result.Status != 0 || err != nil || len(report.Jobs) == 0 {
		p.host.T.Fatalf("%s", result)
	}
	return report.Jobs
}

// FioJobFile returns the path of the job in tests/fio that suits an NBD URI, a
// file or a device. The job finds that target in $ROCEDISK.
func FioJobFile(name, where string) string {
	if IsNBD(where) {
		return Path("tests", "fio", "nbd", name+".fio")
	}
	return Path("tests", "fio", "file", name+".fio")
}

// NBDSocket returns the path in the URI of an NBD server on a Unix socket.
func NBDSocket(t T, uri string) string {
	t.Helper()
	parsed, err := url.Parse(uri)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return parsed.Query().Get("socket")
}
