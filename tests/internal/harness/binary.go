package harness

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime/debug"
	"slices"
	"sync"
	"testing"
)

var (
	binaryDir   string
	buildStatic = sync.OnceValues(func() (string, error) { return build("static", "CGO_ENABLED=0", "-trimpath=false") })
	buildRace   = sync.OnceValues(func() (string, error) { return build("race", "CGO_ENABLED=1", "-race") })
)

// Main runs the tests of a package and removes the binaries built for them.
// Call it from TestMain.
func Main(m *testing.M) {
	cleanup, err := Init()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer cleanup()
	m.Run()
}

// Init is [Main] for programs that are not tests.
func Init() (cleanup func(), err error) {
	// Debian leaves mkfs.ext4, ip and nft off an ordinary user's PATH.
	if err := os.Setenv("PATH", os.Getenv("PATH")+":/usr/sbin:/sbin"); err != nil {
		return nil, err
	}
	if binaryDir, err = os.MkdirTemp("", "rocedisk-binary-"); err != nil {
		return nil, err
	}
	// Some tests run the binary as another user.
	return func() { os.RemoveAll(binaryDir) }, os.Chmod(binaryDir, 0o755)
}

// Binary returns the path of the rocedisk binary, which has the race detector
// if the test has.
func Binary(t T) string {
	t.Helper()
	info, _ := debug.ReadBuildInfo()
	if slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return built(t, buildRace)
	}
	return StaticBinary(t)
}

// StaticBinary returns the path of the binary as users get it: for guests, and
// for tests that measure memory.
func StaticBinary(t T) string {
	t.Helper()
	return built(t, buildStatic)
}

// built prefers $E2E_BINARY, so that an installed binary can be tested too.
func built(t T, build func() (string, error)) string {
	t.Helper()
	if path := os.Getenv("E2E_BINARY"); path != "" {
		return path
	}
	if binaryDir == "" {
		t.Fatalf("call harness.Main from TestMain")
	}
	path, err := build()
	if err != nil {
		t.Fatalf("%v", err)
	}
	return path
}

func build(variant, environment, flag string) (string, error) {
	path := filepath.Join(binaryDir, variant, "rocedisk")
	cmd := exec.Command("go", "build", flag, "-buildvcs=false", "-o", path, "./cmd/rocedisk")
	cmd.Dir = Path()
	cmd.Env = append(os.Environ(), environment)
	if output, err := cmd.CombinedOutput(); err != nil {
		return "", fmt.Errorf("build rocedisk: %w\n%s", err, output)
	}
	return path, nil
}
