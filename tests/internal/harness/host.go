package harness

import (
	"net/netip"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"
)

// A Host runs programs, on this machine or in a network namespace. It is a
// value: change a copy's fields to run something differently.
//
// The program name "rocedisk" stands for the binary under test.
type Host struct {
	T T
	// IP and IP6 are the host's own addresses.
	IP, IP6 netip.Addr
	// Binary replaces [Binary], and is first on the PATH of every program.
	Binary string
	// Env holds extra NAME=VALUE pairs.
	Env []string
	// Dir is where programs start; a temporary directory at first.
	Dir string
	// Unprivileged runs programs as nobody, if the test runs as root.
	Unprivileged bool

	namespace *os.File
}

const nobody = 65534

// Local returns this machine, with its loopback addresses.
func Local(t T) Host {
	return Host{T: t, IP: netip.MustParseAddr("127.0.0.1"), IP6: netip.IPv6Loopback(), Dir: t.TempDir()}
}

// With returns a copy of h with more NAME=VALUE pairs in its environment.
func (h Host) With(environment ...string) Host {
	h.Env = slices.Concat(h.Env, environment)
	return h
}

// Run runs a program to its end and returns its standard output. The test
// fails unless it exits with status 0.
func (h Host) Run(name string, args ...string) string {
	h.T.Helper()
	result := h.Try(name, args...)
	if result.Status != 0 {
		h.T.Fatalf("%s", result)
	}
	return result.Stdout
}

// Try runs a program to its end, whatever its exit status.
func (h Host) Try(name string, args ...string) Result {
	h.T.Helper()
	process := h.Start(name, args...)
	process.quiet = true
	return process.Wait()
}

// Serve starts `rocedisk serve` and waits until it is ready. Unless args hold
// another --listen, it takes a free port on h.IP.
func (h Host) Serve(args ...string) *Process {
	h.T.Helper()
	if !slices.Contains(args, "--listen") {
		args = slices.Concat(args, []string{"--listen", netip.AddrPortFrom(h.IP, 0).String()})
	}
	return h.Start("rocedisk", append([]string{"serve"}, args...)...).Ready()
}

// Attach starts `rocedisk attach` and waits until it is ready.
func (h Host) Attach(target string, args ...string) *Process {
	h.T.Helper()
	return h.Start("rocedisk", append([]string{"attach", target}, args...)...).Ready()
}

// A Front attaches a target on one kind of front end.
type Front func(host Host, target string, args ...string) *Process

// Fronts are the front ends, by name.
var Fronts = map[string]Front{"nbd": Host.AttachNBD, "fuse": Host.AttachFUSE, "device": Host.AttachDevice}

// AttachNBD attaches on a new Unix socket. Where is its URI.
func (h Host) AttachNBD(target string, args ...string) *Process {
	h.T.Helper()
	return h.Attach(target, append([]string{"--nbd", "unix:" + filepath.Join(h.T.TempDir(), "nbd")}, args...)...)
}

// AttachFUSE attaches on a new mount point. Where is the file.
func (h Host) AttachFUSE(target string, args ...string) *Process {
	h.T.Helper()
	NeedFUSE(h.T)
	return h.Attach(target, append([]string{"--fuse", MountPoint(h.T)}, args...)...)
}

// AttachDevice attaches as a block device. Where is the device.
func (h Host) AttachDevice(target string, args ...string) *Process {
	h.T.Helper()
	NeedLoop(h.T)
	return h.Attach(target, append([]string{"--device"}, args...)...)
}

// NBDFUSE mounts an NBD URI with libnbd's nbdfuse. Where is the file.
func (h Host) NBDFUSE(uri string) *Process {
	h.T.Helper()
	NeedFUSE(h.T)
	file := filepath.Join(MountPoint(h.T), "disk")
	process := h.Start("nbdfuse", file, uri)
	process.Where = file
	Eventually(h.T, "nbdfuse to mount", func() bool {
		_, err := os.Stat(file)
		return err == nil || !process.Running()
	})
	return process
}

func (h Host) command(name string, args []string) *exec.Cmd {
	h.T.Helper()
	if name == "rocedisk" && h.Binary == "" {
		h.Binary = Binary(h.T)
	}
	path := os.Getenv("PATH")
	if name == "rocedisk" {
		name = h.Binary
	}
	if h.Binary != "" {
		path = filepath.Dir(h.Binary) + ":" + path
	}
	Need(h.T, name)

	cmd := exec.Command(name, args...)
	cmd.Dir = h.Dir
	// The caller's own rocedisk settings must not reach the binary under test.
	inherited := slices.DeleteFunc(os.Environ(), func(pair string) bool { return strings.HasPrefix(pair, "ROCEDISK") })
	cmd.Env = slices.Concat(inherited, []string{"PATH=" + path, "LC_ALL=C", "GORACE=atexit_sleep_ms=0"}, h.Env)
	cmd.SysProcAttr = &unix.SysProcAttr{Setpgid: true, Pdeathsig: unix.SIGTERM}
	if h.Unprivileged && os.Geteuid() == 0 {
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: nobody, Gid: nobody}
	}
	return cmd
}
