package interop

import (
	"bytes"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"os"
	"path/filepath"
	"testing"

	"github.com/rocedisk/rocedisk/rdma"
	"github.com/rocedisk/rocedisk/tests/internal/guest"
	"github.com/rocedisk/rocedisk/tests/internal/harness"
)

const (
	regionSize   = 512 << 10
	attachSteps  = "write 12345 200001 trim 20000 8192 zero 40001 999 flush 0 0 trim 524288 1 read 524287 2 read 0 524288"
	attachReport = `size 524288
write: done
trim: done
zero: done
flush: done
trim: invalid
read: remote access error
read: done
`
)

// testAttach has our own client fill a region, and a libibverbs program change
// parts of it. Both must then read the same bytes.
func (l *lab) testAttach(t *testing.T) {
	harness.Need(t, "nbdcopy")
	guest.Compile(t, "testdata/attach.c", filepath.Join(l.share, "attach"))
	random := rand.NewChaCha8([32]byte{})
	l.overEachLink(t, func(t *testing.T, link link) {
		dir, err := os.MkdirTemp(l.share, "")
		check(t, err)
		want, patch := make([]byte, regionSize), make([]byte, 200001)
		for name, contents := range map[string][]byte{"image": want, "patch": patch} {
			_, _ = random.Read(contents)
			check(t, os.WriteFile(filepath.Join(dir, name), contents, 0o644))
		}
		check(t, os.WriteFile(dir+"/token", []byte("interop-test-token"), 0o600))
		copy(want[12345:], patch)
		clear(want[20000:][:8192])
		clear(want[40001:][:999])

		addr := netip.AddrPortFrom(link.host, rdma.Port).String()
		l.startRocedisk(t, "serve", "--listen", addr, "--size", fmt.Sprint(regionSize), "--token-file", dir+"/token").Ready()
		withOurClient := func(command string) {
			l.runOnHost(t, "rocedisk", "attach", addr, "--token-file", dir+"/token", "--nbd", "unix:"+dir+"/nbd", "--run", command)
		}
		withOurClient(fmt.Sprintf(`nbdcopy '%s/image' "$ROCEDISK"`, dir))
		report := l.run(t, fmt.Sprintf("cd %s; ../attach %s %s $(<token) %s <patch >libibverbs", filepath.Base(dir), link.guest, link.host, attachSteps))
		if report != attachReport {
			t.Errorf("got:\n%swant:\n%s", report, attachReport)
		}
		withOurClient(fmt.Sprintf(`nbdcopy "$ROCEDISK" '%s/rocedisk'`, dir))
		for _, reader := range []string{"libibverbs", "rocedisk"} {
			if got, err := os.ReadFile(filepath.Join(dir, reader)); !bytes.Equal(got, want) {
				t.Errorf("%s read other bytes than were written (%d of them, %v)", reader, len(got), err)
			}
		}
	})
}
