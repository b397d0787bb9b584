package server

import (
	"os"
	"path/filepath"
	"strconv"
	"testing"

	"github.com/rocedisk/rocedisk/rdma"
	"github.com/rocedisk/rocedisk/server/api"
)

func TestRemoveAndAddARegion(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, r *rig) {
		ctx := t.Context()
		p := r.attach()
		l := p.connect(0)
		wantRefusal(t, r.api.RemoveRegion(ctx, "disk", false), api.CodeBusy, "--force")
		want(t, "write", l.write(0, []byte("x")), rdma.Success)
		check(r.api.RemoveRegion(ctx, "DISK", true))
		p.wantEnd(api.CodeNoRegion, "removed")
		want(t, "a write to a removed region", l.write(0, []byte("x")), rdma.RetryExceeded)
		wantRefusal(t, r.api.RemoveRegion(ctx, "disk", true), api.CodeNoRegion, "has none")

		want(t, "size", must(r.api.AddRegion(ctx, api.RegionSpec{Name: "disk", Size: 1000})).Size, 1000)
		wantRefusal(t, failure(r.tryAttach(p.resume(1))), api.CodeContentsLost, "lost its contents")
	})
}

func TestRegionRefusals(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, r *rig) {
		add := func(name string, size int64) error {
			return failure(r.api.AddRegion(t.Context(), api.RegionSpec{Name: name, Size: size}))
		}
		wantRefusal(t, add("Disk", 1), api.CodeExists, "another name")
		wantRefusal(t, add("a/b", 1), api.CodeBadRequest, "not a region name")
		for _, size := range []int64{0, -1, maxRegionSize + 1} {
			wantRefusal(t, add("a", size), api.CodeBadRequest, "give a size")
		}
		r.config.Overcommit = true // the check is slow with many regions
		for i := 1; i < maxRegions; i++ {
			check(add(strconv.Itoa(i), 1))
		}
		wantRefusal(t, add("last", 1), api.CodeLimit, "256")
	})
}

func TestOvercommitCountsAllRegions(t *testing.T) {
	simulate(t, Config{}, func(t *testing.T, r *rig) {
		huge := api.RegionSpec{Name: "huge", Size: maxRegionSize / 4}
		wantRefusal(t, failure(r.AddRegion(huge)), api.CodeLimit, "--overcommit")
		r.config.Overcommit = true
		want(t, "bytes in use", must(r.AddRegion(huge)).Used, 0)
		r.config.Overcommit = false
		wantRefusal(t, failure(r.AddRegion(api.RegionSpec{Name: "small", Size: 1})), api.CodeLimit, "only 0B")
	})
}

func TestHTTPOpensFilesOnlyInTheImageDirectory(t *testing.T) {
	base := t.TempDir()
	images, private := filepath.Join(base, "images"), filepath.Join(base, "private")
	check(os.Mkdir(images, 0o700))
	check(os.WriteFile(private, []byte("private"), 0o600))
	check(os.Symlink(private, filepath.Join(images, "absolute")))
	check(os.Symlink("../private", filepath.Join(images, "relative")))
	check(os.Symlink("../private", filepath.Join(images, "trap.rocedisk")))
	check(os.Symlink("../new", filepath.Join(images, "dangling")))

	add := func(r *rig, name, file string) error {
		return failure(r.api.AddRegion(r.t.Context(), api.RegionSpec{Name: name, Size: 100, File: file}))
	}
	simulate(t, Config{}, func(t *testing.T, r *rig) {
		wantRefusal(t, add(r, "a", private), api.CodeForbidden, "--image-dir")
	})
	simulate(t, Config{ImageDir: images}, func(t *testing.T, r *rig) {
		for _, file := range []string{private, "../private", images + "/../private", ".", "..", "sub/file"} {
			wantRefusal(t, add(r, "a", file), api.CodeForbidden, "outside")
		}
		for _, file := range []string{"absolute", "relative", "trap", "dangling"} {
			wantRefusal(t, add(r, "a", file), api.CodeBadRequest, "escapes")
		}
		check(add(r, "a", "a.img"))
		check(add(r, "b", filepath.Join(images, "b.img")))
		wantRefusal(t, add(r, "c", "a.img"), api.CodeBadRequest, "has it open")
		wantRefusal(t, add(r, "c", "a.img.rocedisk"), api.CodeBadRequest, "sidecar")
	})
	want(t, "the private file", string(must(os.ReadFile(private))), "private")
	want(t, "files beside the directory", len(must(os.ReadDir(base))), 2)
}
