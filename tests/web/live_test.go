package web

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/rocedisk/rocedisk/tests/internal/browser"
	"github.com/rocedisk/rocedisk/tests/internal/harness"
)

// awaitRate waits until the nth rate in a plot's legend is above zero.
func awaitRate(t *testing.T, page *browser.Page, plot string, nth int) {
	t.Helper()
	harness.Eventually(t, "a rate in "+plot, func() bool {
		return regexp.MustCompile(`[1-9]`).MatchString(strings.Split(page.Text(plot+" b"), "\n")[nth])
	})
}

func TestLivePageInjectsAndClearsFaultsWhileFioRuns(t *testing.T) {
	host := harness.Local(t)
	image := filepath.Join(t.TempDir(), "archive.img")
	server := host.Serve("--region", "disk=64M", "--region", "archive=1G,file="+image)
	disk := host.AttachNBD(server.Where)
	host.AttachNBD(server.Where, "--read-only")
	fio := host.StartFio(append(harness.FioTarget(disk.Where), "--name=load", "--rw=randrw", "--bs=64k", "--iodepth=4",
		"--rate=20m,10m", "--time_based", "--runtime=600", "--continue_on_error=all")...)
	defer fio.Kill()

	page := browser.Open(t, "http://"+server.Where)
	for _, text := range []string{"disk", "of 64 MiB in use", "writer", "reader", "RTS", image} {
		page.Await("#regions", text)
	}
	awaitRate(t, page, "#throughput", 0)
	awaitRate(t, page, "#throughput", 1)

	page.Fill("[name=kind]", "link")
	page.Fill("[name=corrupt]", " 0.5 %")
	page.Click("#add-fault")
	page.Await("#faults", "drop 1% · corrupt 0.5%")
	awaitRate(t, page, "#link", 2)
	page.Screenshot("live-link")

	page.Fill("[name=kind]", "revoke")
	page.Fill("[name=offset]", "1 MiB")
	page.Fill("[name=length]", "2m")
	page.Click("#add-fault")
	page.Await("#faults", "read, write · 1 MiB + 2 MiB")
	page.Await("#events", "QP_ACCESS_ERR")
	page.Await("#events", "the range is revoked")
	awaitRate(t, page, "#errors", 0)
	disk.AwaitLog("revoked")
	page.Screenshot("live")

	faults := func() string { return host.Run("rocedisk", "fault", "list", server.Where) }
	page.Click("#faults button")
	harness.Eventually(t, "the revocation to go", func() bool { return !strings.Contains(faults(), "revoke") })
	if !strings.Contains(faults(), "corrupt") {
		t.Fatalf("clearing one fault cleared both: %s", faults())
	}
	page.Click("#clear-faults")
	harness.Eventually(t, "the link fault to go", func() bool { return !strings.Contains(faults(), "corrupt") && page.Text("#faults") == "" })
}

func TestLivePageExplainsBadInputAndALostServer(t *testing.T) {
	host := harness.Local(t)
	server := host.Serve("--size", "1M")
	page := browser.Open(t, "http://"+server.Where)
	for length, complaint := range map[string]string{"<b>lots</b>": `"<b>lots</b>": write it like 4096`, "0": "revoke nothing", "2M": "reaches past"} {
		page.Fill("[name=length]", length)
		page.Click("#add-fault")
		page.Await("#inject-error", complaint)
	}
	if faults := page.Text("#faults"); faults != "" {
		t.Fatalf("bad input made a fault: %s", faults)
	}

	server.Stop()
	page.Await("#connection", "does not answer")
	host.Serve("--listen", server.Where, "--region", "reborn=1M")
	page.Await("#events", "reborn")
	page.Await("#connection", "live")
}

func TestLivePageAsksForTheTokenAndShowsNamesAsText(t *testing.T) {
	const token, markup = "sesame", `<img src=x onerror=alert(1)>&amp;.img`
	dir := t.TempDir()
	if err := os.WriteFile(filepath.Join(dir, markup), []byte("data"), 0o600); err != nil {
		t.Fatal(err)
	}
	server := harness.Local(t).With("ROCEDISK_TOKEN="+token).Serve("--region", "données=1M,file="+filepath.Join(dir, markup))
	page := browser.Open(t, "http://"+server.Where)

	page.Fill("#token", "guess")
	page.Click("#login button")
	page.Await("#login-error", "not this server's token")
	page.Screenshot("live-token")
	if html := browser.Eval[string](page, "document.body.innerHTML"); strings.Contains(html, "données") {
		t.Fatal("the page shows a region without the token")
	}

	page.Fill("#token", " "+token+" ")
	page.Click("#login button")
	page.Await("#regions", markup)
	page.Await("#events", markup)
	page.Click("#add-fault")
	page.Await("#faults", "revoke on données")
	if images := browser.Eval[int](page, "document.images.length"); images != 0 {
		t.Fatal("a file's name became markup")
	}
}
