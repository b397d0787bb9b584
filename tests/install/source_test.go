package install

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/rocedisk/rocedisk/tests/internal/harness"
)

const module = "github.com/rocedisk/rocedisk"

func TestGoInstallInAClone(t *testing.T) {
	source, bin := clone(t), t.TempDir()
	build(t, source, []string{"GOBIN=" + bin}, "go", "install", "-buildvcs=true", "./cmd/rocedisk")
	binary := filepath.Join(bin, "rocedisk")
	doMainJob(t, binary)

	host := harness.Local(t)
	commit := host.Run("git", "-C", source, "rev-parse", "HEAD")[:12]
	if version := host.Run(binary, "version"); !strings.Contains(version, commit) {
		t.Errorf("version is %q, want commit %s in it", version, commit)
	}
}

func TestAnotherModuleUsesTheLibrary(t *testing.T) {
	host := harness.Local(t)
	writeFile(t, filepath.Join(host.Dir, "main.go"), readFile(t, "testdata", "program", "main.go"), 0o644)
	writeFile(t, filepath.Join(host.Dir, "go.sum"), readFile(t, harness.Path("go.sum")), 0o644)
	host.Run("go", "mod", "init", "example.com/program")
	host.Run("go", "mod", "edit", "-require", module+"@v0.0.0", "-replace", module+"="+harness.Path())
	build(t, host.Dir, nil, "go", "build", "-mod=mod", "-o", "program")

	server := host.Serve("--size", "1M")
	const want = "read back \"from another module\" at path MTU 1024\n"
	if got := host.Run(filepath.Join(host.Dir, "program"), server.Where); !strings.HasPrefix(got, want) || !strings.Contains(got, `RDMA Write placed "hello"`) {
		t.Errorf("the program printed %q", got)
	}
}
