//go:build !race

package client_test

import (
	"testing"

	"github.com/rocedisk/rocedisk/blockdev"
	"github.com/rocedisk/rocedisk/client"
)

// The count is of the whole process, so it covers the server too.
func TestNoAllocationPerRequest(t *testing.T) {
	disk := attach(t, serve(t), client.Options{Lanes: 2})
	disk.Metrics()
	q := newQueue(t, disk)
	batch, done := make([]*blockdev.Request, 32), make([]*blockdev.Request, 32)
	for i := range batch {
		batch[i] = &blockdev.Request{Op: blockdev.Op(i % 2), Offset: int64(i) << 18, Data: make([]byte, 4096<<(i%7))}
	}
	for name, step := range map[string]func(){
		"a batch": func() { run(q, batch, done) },
		"ReadAt":  func() { _, batch[0].Err = disk.ReadAt(batch[0].Data, 0) },
	} {
		for range 100 {
			step()
		}
		if allocations := testing.AllocsPerRun(100, step); allocations != 0 {
			t.Errorf("%s makes %v allocations", name, allocations)
		}
		must(t, batch[0].Err)
	}
}
