// Package tour is what "rocedisk demo" does alone: it uses a disk, breaks it
// and mends it, and tells what really happened.
package tour

import (
	"bytes"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"syscall"
	"time"

	"github.com/rocedisk/rocedisk/client"
	"github.com/rocedisk/rocedisk/cmd/rocedisk/internal/cmdkit"
	"github.com/rocedisk/rocedisk/server/api"
)

// LeastSize is the size of the smallest disk that has room for the tour.
const LeastSize = 1 << 20

const (
	mostData = 16 << 20

	blockSize     = 4 << 10
	revokedOffset = 256 << 10
	revokedLength = 64 << 10
)

type tour struct {
	ctx    context.Context
	out    *narrator
	disk   *client.Disk
	server *api.Client
	data   []byte // what the start of the disk should hold
}

// Run overwrites the start of disk. It fails if anything goes otherwise than
// it says. program is how the user starts rocedisk.
func Run(ctx context.Context, out io.Writer, disk *client.Disk, server *api.Client, program string) error {
	t := &tour{ctx: ctx, out: newNarrator(out), disk: disk, server: server}
	for _, step := range []func() error{t.introduce, t.writeAndVerify, t.revoke, t.askWhy, t.recover} {
		if err := errors.Join(ctx.Err(), step()); err != nil {
			return err
		}
	}
	t.out.heading("Your turn")
	t.out.suggest(program, "demo --stay", "keep a disk up, and get commands to try on it")
	t.out.suggest(program, "lab", "watch RDMA happen, packet by packet")
	t.out.suggest(program, "--help", "serve, attach and mount across two machines")
	return nil
}

func (t *tour) introduce() error {
	status, err := t.server.Status(t.ctx)
	if err != nil {
		return err
	}
	size := status.Regions[0].Size
	t.data = make([]byte, min(size, mostData))
	t.out.step("Attach remote memory as a disk")
	t.out.note("server", "%v of memory at %s", cmdkit.Size(size), status.Address)
	t.out.note("client", "RoCEv2 over UDP, path MTU %d, with no RDMA card", t.disk.MTU())
	return nil
}

func (t *tour) writeAndVerify() error {
	t.out.step("Write it, and read it back")
	_, _ = rand.Read(t.data) // never fails
	began := time.Now()
	if _, err := t.disk.WriteAt(t.data, 0); err != nil {
		return err
	}
	t.out.ok("wrote %v of random data by RDMA Write in %v", cmdkit.Size(len(t.data)), time.Since(began).Round(100*time.Microsecond))
	if err := t.verify(0, len(t.data)); err != nil {
		return err
	}
	t.out.ok("verified every byte by RDMA Read")
	return nil
}

func (t *tour) revoke() error {
	t.out.step(fmt.Sprintf("Revoke %v at offset %v on the server", cmdkit.Size(revokedLength), cmdkit.Size(revokedOffset)))
	if _, err := t.server.AddFault(t.ctx, api.FaultSpec{Kind: api.FaultRevoke, Offset: revokedOffset, Length: revokedLength}); err != nil {
		return err
	}
	_, err := t.disk.ReadAt(make([]byte, blockSize), revokedOffset)
	failure, typed := errors.AsType[*client.Error](err)
	if !typed || !errors.Is(err, syscall.EIO) {
		return errors.Join(errors.New("a read of the revoked range did not give EIO"), err)
	}
	t.out.failed("EIO", "a read inside the range fails, with status %v", failure.Status)
	t.out.note("cause", "%s", failure.Cause)
	if err := t.verify(revokedOffset+revokedLength, blockSize); err != nil {
		return err
	}
	t.out.ok("a read just past it succeeds, on a new queue pair")
	return nil
}

func (t *tour) askWhy() error {
	t.out.step("Ask the server why")
	// The server's event may trail the NAK by a moment.
	ctx, cancel := context.WithTimeout(t.ctx, 10*time.Second)
	defer cancel()
	found := errors.New("found")
	err := t.server.FollowEvents(ctx, api.EventFilter{}, func(event api.Event) error {
		if event.Type != api.EventQPAccessError {
			return nil
		}
		t.out.note("event", "%s on queue pair %#06x: %s", event.Type, event.QPN, event.Cause)
		t.out.note("packet", "%s, PSN %d, R_Key %#08x, range %d+%d", event.Opcode, event.PSN, event.RKey, event.Offset, event.Length)
		return found
	})
	if errors.Is(err, found) {
		return nil
	}
	return fmt.Errorf("the server reported no access error: %w", err)
}

func (t *tour) recover() error {
	t.out.step("Clear the fault")
	if _, err := t.server.ClearFaults(t.ctx); err != nil {
		return err
	}
	if err := t.verify(0, len(t.data)); err != nil {
		return err
	}
	t.out.ok("recovered: all %v are intact, and the disk never went away", cmdkit.Size(len(t.data)))
	return nil
}

func (t *tour) verify(offset, length int) error {
	got := make([]byte, length)
	if _, err := t.disk.ReadAt(got, int64(offset)); err != nil {
		return err
	}
	if !bytes.Equal(got, t.data[offset:offset+length]) {
		return fmt.Errorf("the bytes at %d+%d differ from those written", offset, length)
	}
	return nil
}
