package tests

import (
	"bytes"
	"errors"
	"io"
	"math/rand/v2"
	"os"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/rocedisk/rocedisk/tests/internal/harness"
)

// A disk is an attach process and one connection or descriptor to its front
// end, which is never opened anew.
type disk struct {
	*harness.Process
	storage
	t *testing.T
}

type storage interface {
	io.ReaderAt
	io.WriterAt
	io.Closer
	Sync() error
}

func openDisk(t *testing.T, client *harness.Process) *disk {
	t.Helper()
	var opened storage
	var err error
	if harness.IsNBD(client.Where) {
		opened, err = dialNBD(harness.NBDSocket(t, client.Where))
	} else {
		opened, err = os.OpenFile(client.Where, os.O_RDWR|unix.O_DIRECT, 0)
	}
	check(t, err)
	t.Cleanup(func() { opened.Close() })
	return &disk{Process: client, storage: opened, t: t}
}

// nbd returns the connection of a disk that is attached on an NBD socket.
func (d *disk) nbd() *nbdClient { return d.storage.(*nbdClient) }

// noise returns bytes that depend on the seed alone. Go's allocator aligns a
// power of two from 4 KiB up well enough for O_DIRECT.
func noise(seed byte, length int) []byte {
	data := make([]byte, length)
	_, _ = rand.NewChaCha8([32]byte{seed}).Read(data) // never fails
	return data
}

func (d *disk) tryRead(offset int64, length int) error {
	_, err := d.ReadAt(make([]byte, length), offset)
	return err
}

func (d *disk) tryWrite(offset int64, data []byte) error {
	_, err := d.WriteAt(data, offset)
	return err
}

func (d *disk) write(offset int64, data []byte) {
	d.t.Helper()
	if err := d.tryWrite(offset, data); err != nil {
		d.t.Fatalf("write %d+%d: %v", offset, len(data), err)
	}
}

// holds checks what a read returns.
func (d *disk) holds(offset int64, want []byte) {
	d.t.Helper()
	got := make([]byte, len(want))
	if _, err := d.ReadAt(got, offset); err != nil {
		d.t.Fatalf("read %d+%d: %v", offset, len(want), err)
	}
	if !bytes.Equal(got, want) {
		d.t.Fatalf("read %d+%d: wrong data", offset, len(want))
	}
}

// works writes a megabyte and reads it back.
func (d *disk) works() {
	d.t.Helper()
	data := noise(byte(rand.Int()), mib)
	d.write(48*mib, data)
	d.holds(48*mib, data)
}

// recovers waits out the requests that fail at once after a long outage.
func (d *disk) recovers() {
	d.t.Helper()
	harness.Eventually(d.t, "reads to succeed again", func() bool { return d.tryRead(0, 4*kib) == nil })
}

// isDead checks that every kind of request fails, and returns a read's error.
func (d *disk) isDead() error {
	d.t.Helper()
	wantEIO(d.t, "write", d.tryWrite(0, noise(0, 4*kib)))
	wantEIO(d.t, "flush", d.Sync())
	err := d.tryRead(0, 4*kib)
	wantEIO(d.t, "read", err)
	return err
}

func wantEIO(t *testing.T, what string, err error) {
	t.Helper()
	if !errors.Is(err, unix.EIO) {
		t.Fatalf("%s: got %v, want EIO", what, err)
	}
}
