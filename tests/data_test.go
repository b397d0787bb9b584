package tests

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rocedisk/rocedisk/tests/internal/harness"
)

func TestImageIsCopiedInAndOutUnchanged(t *testing.T) {
	t.Parallel()
	for tool, flags := range map[string][]string{"nbdcopy": {"--flush"}, "qemu-img": {"convert", "-n", "-f", "raw", "-O", "raw"}} {
		for name, address := range map[string]string{"unix": "", "tcp": "127.0.0.1:0"} {
			t.Run(tool+"/"+name, func(t *testing.T) {
				t.Parallel()
				r := newRig(t, "--region", "disk=16M")
				if address == "" {
					address = "unix:" + filepath.Join(r.Dir, "nbd")
				}
				uri := r.Attach(r.server.Where, "--nbd", address).Where
				in, out := filepath.Join(r.Dir, "in"), filepath.Join(r.Dir, "out")
				// The second image's hole has to wipe the first one's data.
				holed := noise(2, 16*mib)
				clear(holed[3*mib+5 : 9*mib+7])
				for _, image := range [][]byte{noise(1, 16*mib), holed} {
					check(t, os.WriteFile(in, image, 0o600))
					check(t, os.WriteFile(out, noise(3, 16*mib), 0o600))
					r.Run(tool, append(flags[:len(flags):len(flags)], in, uri)...)
					r.Run(tool, append(flags[:len(flags):len(flags)], uri, out)...)
					if got, err := os.ReadFile(out); err != nil || !bytes.Equal(got, image) {
						t.Fatalf("the copy differs: %v", err)
					}
				}
			})
		}
	}
}

func TestFioVerifiesMixedBlocksAtDepth32(t *testing.T) {
	eachFront(t, func(t *testing.T, attach harness.Front) {
		r := newRig(t)
		where := attach(r.Host, r.server.Where).Where
		job := r.StartFio(append([]string{
			"--name=mixed", "--rw=randwrite", "--bssplit=512/20:4k/30:36k/30:1m/20", "--iodepth=32", "--size=64m",
			"--verify=crc32c", "--verify_fatal=1", "--verify_state_save=0",
		}, harness.FioTarget(where)...)...).FioJobs()[0]
		if job.Write.Bytes < regionSize-mib || job.Read.Bytes != job.Write.Bytes {
			t.Errorf("fio wrote %d bytes and verified %d", job.Write.Bytes, job.Read.Bytes)
		}
	})
}

func TestEveryPathMTUCarriesOddRequests(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	for i, mtu := range []string{"256", "512", "1024", "2048", "4096"} {
		d := r.attach("--mtu", mtu)
		if got := r.region().Attachments[0].Lanes[0].MTU; got != 256<<i {
			t.Errorf("--mtu %s gave %d", mtu, got)
		}
		for _, length := range []int{1, 255, 4097, 3*mib + 1} {
			data := noise(byte(i), length)
			d.write(regionSize-int64(length), data)
			d.holds(regionSize-int64(length), data)
		}
		d.Stop()
	}
}

func TestExt4KeepsASourceTreeAcrossAttaches(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	tree := filepath.Join(strings.TrimSpace(r.Run("go", "env", "GOROOT")), "src", "net")

	first := r.AttachDevice(r.server.Where)
	dir := harness.MountPoint(t)
	r.Run("mkfs.ext4", "-q", first.Where)
	r.Run("mount", first.Where, dir)
	r.Run("cp", "-rL", tree, dir)
	r.Run("umount", dir)
	first.Stop()

	second := r.AttachDevice(r.server.Where)
	dir = harness.MountPoint(t)
	r.Run("e2fsck", "-f", "-n", second.Where)
	r.Run("mount", "-o", "ro", second.Where, dir)
	r.Run("diff", "-r", tree, filepath.Join(dir, "net"))
	r.Run("umount", dir)
}

func TestMemoryIsTakenByWritesAndGivenBackByTrim(t *testing.T) {
	t.Parallel()
	r := staticRig(t, "--region", "disk=1G")
	d := r.attach()
	empty := r.server.Resident()
	if empty > 64*mib {
		t.Fatalf("an empty region takes %d MiB", empty/mib)
	}
	data := noise(1, 16*mib)
	for offset := int64(0); offset < 128*mib; offset += 16 * mib {
		d.write(offset, data)
	}
	full := r.server.Resident()
	check(t, d.nbd().do(nbdTrim, 5, make([]byte, 128*mib-10)))
	if trimmed := r.server.Resident(); full-empty < 120*mib || full-trimmed < 112*mib {
		t.Errorf("resident MiB: %d empty, %d with 128 written, %d after the trim", empty/mib, full/mib, trimmed/mib)
	}
	d.holds(0, append(data[:5:5], make([]byte, mib)...))
	d.holds(127*mib, append(make([]byte, mib-5), data[len(data)-5:]...))
}

func TestReadOnlyRefusesEveryChange(t *testing.T) {
	t.Parallel()
	r := newRig(t, "--region", "disk=64M", "--region", "fixed=1M,ro")
	r.attach().write(0, noise(1, 4*kib))
	reader := r.attach("--read-only")
	for _, command := range []nbdCommand{nbdWrite, nbdTrim, nbdZero} {
		if err := reader.nbd().do(command, 0, noise(2, 4*kib)); !errors.Is(err, unix.EPERM) {
			t.Errorf("command %d: got %v, want EPERM", command, err)
		}
	}
	reader.holds(0, noise(1, 4*kib))

	r.server.Where += "/fixed"
	mentions(t, r.refusedAttach(), "--read-only")
}

func TestDemoNeedsNoRoot(t *testing.T) {
	t.Parallel()
	host := harness.Local(t)
	host.Unprivileged, host.Dir = true, "/"
	mentions(t, host.Run("rocedisk", "demo"), "EIO|input/output error", "revoked")
}
