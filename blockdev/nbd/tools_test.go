package nbd

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rocedisk/rocedisk/blockdev/internal/disktest"
)

func tryTool(t *testing.T, name string, args ...string) (string, error) {
	t.Helper()
	if _, err := exec.LookPath(name); err != nil {
		t.Skipf("needs %s", name)
	}
	cmd := exec.CommandContext(t.Context(), name, args...)
	cmd.Dir = t.TempDir()
	output, err := cmd.CombinedOutput()
	return string(output), err
}

func runTool(t *testing.T, name string, args ...string) string {
	t.Helper()
	output, err := tryTool(t, name, args...)
	if err != nil {
		t.Fatalf("%s %q: %v\n%s", name, args, err, output)
	}
	return output
}

func TestNbdinfo(t *testing.T) {
	type export struct {
		Name     string `json:"export-name"`
		Size     int    `json:"export-size"`
		Maximum  int    `json:"block_size_maximum"`
		ReadOnly bool   `json:"is_read_only"`
		Flush    bool   `json:"can_flush"`
		FUA      bool   `json:"can_fua"`
		Multi    bool   `json:"can_multi_conn"`
		Trim     bool   `json:"can_trim"`
		Zero     bool   `json:"can_zero"`
	}
	for _, disk := range []*disktest.Disk{disktest.New(mib), disktest.NewReadOnly(make([]byte, mib))} {
		var info struct{ Exports []export }
		output := runTool(t, "nbdinfo", "--json", "--list", start(t, disk).URI())
		readOnly := disk.ReadOnly()
		want := export{"disk", mib, 32 * mib, readOnly, true, true, true, !readOnly, !readOnly}
		if err := json.Unmarshal([]byte(output), &info); err != nil || len(info.Exports) != 1 || info.Exports[0] != want {
			t.Errorf("%v\n%s", err, output)
		}
	}
}

func TestToolsCopyAnImageUnchanged(t *testing.T) {
	dir := t.TempDir()
	image, in, out := noise(3, 8*mib), filepath.Join(dir, "in"), filepath.Join(dir, "out")
	clear(image[mib : 3*mib])
	if err := os.WriteFile(in, image, 0o600); err != nil {
		t.Fatal(err)
	}
	for _, address := range []string{"unix:" + dir + "/a b&c+d%é", "127.0.0.1:0"} {
		disk := disktest.New(int64(len(image)))
		s := startAt(t, address, disk)
		for _, tool := range [][]string{{"nbdcopy", "--flush"}, {"qemu-img", "convert", "-n", "-f", "raw", "-O", "raw"}} {
			connect(t, s, false).do(writeOf(0, noise(4, len(image))), 0)
			if err := os.WriteFile(out, make([]byte, len(image)), 0o600); err != nil {
				t.Fatal(err)
			}
			runTool(t, tool[0], append(tool[1:], in, s.URI())...)
			runTool(t, tool[0], append(tool[1:], s.URI(), out)...)
			if got, _ := os.ReadFile(out); !bytes.Equal(got, image) || !bytes.Equal(disk.Bytes(), image) {
				t.Errorf("%s changed the image on %s", tool[0], s.URI())
			}
		}
	}
}

func TestQemuSurvivesAnError(t *testing.T) {
	disk := disktest.New(mib)
	disk.FailRange(0, 4096, fmt.Errorf("key revoked: %w", syscall.EIO))
	output, _ := tryTool(t, "qemu-io", "-f", "raw", start(t, disk).URI(),
		"-c", "read 0 512", "-c", "write 0 512", "-c", "write -P 7 4096 512", "-c", "read -P 7 4096 512")
	if strings.Count(output, "failed") != 2 || strings.Count(output, "Input/output error") != 2 ||
		!strings.Contains(output, "read 512/512 bytes at offset 4096") {
		t.Error(output)
	}
}

func TestFioVerifies(t *testing.T) {
	disk := disktest.New(32 * mib)
	runTool(t, "fio", "--name=verify", "--ioengine=nbd", "--uri="+start(t, disk).URI(), "--rw=randwrite", "--bsrange=512-256k",
		"--iodepth=32", "--numjobs=2", "--size=16M", "--offset_increment=16M", "--verify=crc32c", "--verify_fatal=1")
	if ops := disk.Stats().Ops; ops[0] == 0 || ops[0] != ops[1] {
		t.Errorf("fio verified %d of %d writes", ops[0], ops[1])
	}
}
