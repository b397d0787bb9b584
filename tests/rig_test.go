package tests

import (
	"encoding/json"
	"io"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/rocedisk/rocedisk/server/api"
	"github.com/rocedisk/rocedisk/tests/internal/harness"
)

const (
	kib        = 1 << 10
	mib        = 1 << 20
	regionSize = 64 * mib
)

func eachFront(t *testing.T, test func(*testing.T, harness.Front)) {
	t.Parallel()
	for name, attach := range harness.Fronts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			test(t, attach)
		})
	}
}

// eachPolicy runs a test on a disk with each --on-error. flushes tells whether
// the requests behind a refused one are to fail.
func eachPolicy(t *testing.T, test func(t *testing.T, r *rig, d *disk, flushes bool)) {
	t.Parallel()
	for _, policy := range []string{"fail", "retry"} {
		t.Run(policy, func(t *testing.T) {
			t.Parallel()
			r := newRig(t)
			test(t, r, r.attach("--on-error", policy), policy == "fail")
		})
	}
}

// A rig is a server, and the host from which a test uses it.
type rig struct {
	harness.Host
	t      *testing.T
	server *harness.Process
}

// newRig serves 64 MiB on loopback, or what the flags say.
func newRig(t *testing.T, flags ...string) *rig {
	t.Helper()
	host := harness.Local(t)
	return rigBetween(t, host, host, flags...)
}

func rigBetween(t *testing.T, server, client harness.Host, flags ...string) *rig {
	t.Helper()
	if !slices.Contains(flags, "--region") {
		flags = append(flags, "--size", "64M")
	}
	if !server.IP.IsLoopback() {
		server, client = server.With("ROCEDISK_TOKEN=test"), client.With("ROCEDISK_TOKEN=test")
	}
	return &rig{Host: client, t: t, server: server.Serve(flags...)}
}

// staticRig is for tests that measure memory, which the race detector inflates.
func staticRig(t *testing.T, flags ...string) *rig {
	t.Helper()
	host := harness.Local(t)
	host.Binary = harness.StaticBinary(t)
	return rigBetween(t, host, host, flags...)
}

// imageRig serves a raw image in dir.
func imageRig(t *testing.T, dir string) (r *rig, image string) {
	t.Helper()
	image = filepath.Join(dir, "image")
	return newRig(t, "--region", "disk=64M,file="+image), image
}

// serveAgain starts a new server at the address of the one that has ended.
func (r *rig) serveAgain(flags ...string) {
	r.t.Helper()
	r.server = r.Serve(append(flags, "--listen", r.server.Where)...)
}

// attach attaches on an NBD socket and connects to it.
func (r *rig) attach(flags ...string) *disk {
	r.t.Helper()
	return r.attachOn(harness.Host.AttachNBD, flags...)
}

func (r *rig) attachOn(attach harness.Front, flags ...string) *disk {
	r.t.Helper()
	return openDisk(r.t, attach(r.Host, r.server.Where, flags...))
}

// refusedAttach returns the one line of an attach that must fail.
func (r *rig) refusedAttach(flags ...string) string {
	r.t.Helper()
	args := []string{"attach", r.server.Where, "--nbd", "unix:" + filepath.Join(r.t.TempDir(), "nbd"), "--run", "true"}
	return failure(r.t, r.Try("rocedisk", append(args, flags...)...), 1)
}

func (r *rig) fault(kind string, flags ...string) string {
	r.t.Helper()
	return r.Run("rocedisk", append([]string{"fault", kind, r.server.Where}, flags...)...)
}

func (r *rig) faults() []api.Fault {
	r.t.Helper()
	return decode[[]api.Fault](r.t, r.fault("list", "--json"))[0]
}

func (r *rig) status() api.Status {
	r.t.Helper()
	return decode[api.Status](r.t, r.Run("rocedisk", "status", r.server.Where, "--json"))[0]
}

func (r *rig) region() api.Region {
	r.t.Helper()
	return r.status().Regions[0]
}

func (r *rig) events(kind api.EventType) []api.Event {
	r.t.Helper()
	all := decode[api.Event](r.t, r.Run("rocedisk", "events", r.server.Where, "--json"))
	return slices.DeleteFunc(all, func(event api.Event) bool { return event.Type != kind })
}

// verifyWithFio runs the job that users get for checking data, on an NBD URI
// or a path.
func (r *rig) verifyWithFio(where string) {
	r.t.Helper()
	for _, job := range r.With("ROCEDISK=" + where).StartFio(harness.FioJobFile("lossy-link", where)).FioJobs() {
		if job.Write.Bytes < 31*mib || job.Read.Bytes != job.Write.Bytes {
			r.t.Errorf("%s wrote %d bytes and verified %d", job.Name, job.Write.Bytes, job.Read.Bytes)
		}
	}
}

// decode reads a stream of JSON values.
func decode[T any](t *testing.T, text string) (values []T) {
	t.Helper()
	for decoder := json.NewDecoder(strings.NewReader(text)); ; {
		var value T
		if err := decoder.Decode(&value); err == io.EOF {
			return values
		} else if err != nil {
			t.Fatalf("%v in:\n%s", err, text)
		}
		values = append(values, value)
	}
}

// failure returns the one line that a failed command must print.
func failure(t *testing.T, result harness.Result, status int) string {
	t.Helper()
	if result.Status != status || result.Stdout != "" || strings.Count(result.Stderr, "\n") != 1 {
		t.Fatalf("want exit status %d and one line on standard error, got %s", status, result)
	}
	return result.Stderr
}

// mentions checks that text matches each regular expression, in any letter case.
func mentions(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile("(?i)" + pattern).MatchString(text) {
			t.Errorf("want %q in:\n%s", pattern, text)
		}
	}
}

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}
