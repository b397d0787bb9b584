package fuseserver

import (
	"errors"

	"github.com/hanwen/go-fuse/v2/fuse"
	"golang.org/x/sys/unix"

	"github.com/rocedisk/rocedisk/blockdev"
)

// batchBytes is how much written data ends a batch, so that it is sent while it
// is still in the cache and the far side works while the next is copied.
const batchBytes = 256 << 10

// A connection is the state of the serving goroutine.
type connection struct {
	fd       int
	size     uint64
	queue    blockdev.Queue
	slots    *slots
	tree     *tree
	protocol *fuse.ProtocolServer

	batch, done []*blockdev.Request
	answer      []byte // for replies that carry no data of the disk
}

// turn waits for work and does it. It returns false once the kernel has ended
// the connection.
func (c *connection) turn() bool {
	fd := c.fd
	if c.slots.exhausted() {
		fd = -1 // further requests wait in the kernel
	}
	alive := true
	if c.queue.Wait(fd, unix.POLLIN) != 0 {
		alive = c.receive()
		if len(c.batch) > 0 {
			c.queue.Submit(c.batch)
			c.batch = c.batch[:0]
		}
	}
	c.done = c.queue.Reap(c.done[:0])
	for _, r := range c.done {
		c.finish(&c.slots.all[r.Tag])
	}
	return alive
}

// receive gathers the waiting requests into the batch. It returns false once
// the kernel has ended the connection.
func (c *connection) receive() bool {
	for n, bytes := 0, 0; n < slotCount && bytes < batchBytes && !c.slots.exhausted(); n++ {
		inbox := c.slots.inbox()
		length, errno := transfer(unix.SYS_READ, c.fd, inbox)
		switch errno {
		case 0:
			c.dispatch(inbox[:length])
			bytes += length
		case unix.EAGAIN, unix.EINTR, unix.ENOENT:
			return true
		default:
			return false
		}
	}
	return true
}

func (c *connection) dispatch(message []byte) {
	header := view[fuse.InHeader](message)
	switch header.Opcode {
	case opRead:
		c.startRead(view[fuse.ReadIn](message))
	case opWrite:
		c.startWrite(view[fuse.WriteIn](message), message[writeInSize:])
	case opFsync:
		c.startFsync(view[fuse.FsyncIn](message))
	case opFallocate:
		c.startFallocate(view[fuse.FallocateIn](message))
	case opInterrupt:
		// Requests end in bounded time anyway. The kernel will not ask again.
		c.replyStatus(header.Unique, unix.ENOSYS)
	default:
		n, status := c.protocol.HandleRequest([][]byte{message}, [][]byte{c.answer})
		if !status.Ok() {
			c.replyStatus(header.Unique, unix.Errno(status))
		} else if n > 0 {
			c.send(c.answer[:n])
		}
	}
}

// inside returns how many bytes of the range lie on the disk.
func (c *connection) inside(offset, length uint64) uint64 {
	return min(length, c.size-min(offset, c.size))
}

func (c *connection) startRead(in *fuse.ReadIn) {
	length := int(c.inside(in.Offset, uint64(in.Size)))
	if length == 0 {
		c.replyStatus(in.Unique, 0)
		return
	}
	s := c.slots.take(length)
	c.start(s, in.Unique, blockdev.Request{Op: blockdev.Read, Offset: int64(in.Offset), Data: s.payload(length)})
}

func (c *connection) startWrite(in *fuse.WriteIn, data []byte) {
	who := writer{handle: in.Fh, thread: in.Pid}
	continues := c.tree.splits.begin(who, in.Offset)
	if c.inside(in.Offset, uint64(len(data))) < uint64(len(data)) {
		if continues {
			c.tree.splits.failed(who, in.Offset)
		}
		c.replyStatus(in.Unique, unix.ENOSPC)
		return
	}
	s := c.slots.takeFilled(data)
	s.writer, s.continues = who, continues
	c.start(s, in.Unique, blockdev.Request{
		Op:     blockdev.Write,
		FUA:    in.Flags&unix.O_DSYNC != 0, // no fsync follows a direct O_SYNC write
		Offset: int64(in.Offset),
		Data:   s.payload(len(data)),
	})
}

func (c *connection) startFsync(in *fuse.FsyncIn) {
	if c.tree.splits.takeUnreported(in.Fh) {
		c.replyStatus(in.Unique, unix.EIO)
		return
	}
	c.start(c.slots.take(0), in.Unique, blockdev.Request{Op: blockdev.Flush})
}

func (c *connection) startFallocate(in *fuse.FallocateIn) {
	length := c.inside(in.Offset, in.Length)
	request := blockdev.Request{Offset: int64(in.Offset), Length: int64(length)}
	switch mode := in.Mode &^ unix.FALLOC_FL_KEEP_SIZE; {
	case length < in.Length && in.Mode&unix.FALLOC_FL_KEEP_SIZE == 0:
		c.replyStatus(in.Unique, unix.ENOSPC)
	case length == 0, mode == 0:
		c.replyStatus(in.Unique, 0)
	case mode == unix.FALLOC_FL_PUNCH_HOLE:
		request.Op = blockdev.Trim
		c.start(c.slots.take(0), in.Unique, request)
	case mode == unix.FALLOC_FL_ZERO_RANGE:
		request.Op = blockdev.Zero
		c.start(c.slots.take(0), in.Unique, request)
	default:
		c.replyStatus(in.Unique, unix.EOPNOTSUPP)
	}
}

func (c *connection) start(s *slot, unique uint64, request blockdev.Request) {
	request.Tag = s.request.Tag
	s.request, s.unique = request, unique
	c.batch = append(c.batch, &s.request)
}

// finish replies to the slot's request and frees the slot.
func (c *connection) finish(s *slot) {
	switch r := &s.request; {
	case r.Err != nil:
		if r.Op == blockdev.Write && s.continues {
			c.tree.splits.failed(s.writer, uint64(r.Offset))
		}
		c.replyStatus(s.unique, errnoOf(r.Err))
	case r.Op == blockdev.Read:
		c.reply(s.unique, 0, s.readReply())
	case r.Op == blockdev.Write:
		c.tree.splits.stored(s.writer, uint64(r.Offset), len(r.Data))
		*view[fuse.WriteOut](c.answer[outHeaderSize:]) = fuse.WriteOut{Size: uint32(len(r.Data))}
		c.reply(s.unique, 0, c.answer[:outHeaderSize+writeOutSize])
	default:
		c.replyStatus(s.unique, 0)
	}
	c.slots.release(s)
}

// errnoOf lets few errors through, because others do not mean failure to the
// kernel: FUSE takes ENOSYS from fsync for success, and loop does so with EINVAL.
func errnoOf(err error) unix.Errno {
	if errors.Is(err, unix.ENOSPC) {
		return unix.ENOSPC
	}
	return unix.EIO
}

func (c *connection) replyStatus(unique uint64, errno unix.Errno) {
	c.reply(unique, errno, c.answer[:outHeaderSize])
}

// reply fills in the header at the start of message, and sends it.
func (c *connection) reply(unique uint64, errno unix.Errno, message []byte) {
	*view[fuse.OutHeader](message) = fuse.OutHeader{Length: uint32(len(message)), Status: -int32(errno), Unique: unique}
	c.send(message)
}

// send has no error to return: the kernel fails a request whose reply it cannot
// take, and the next read tells of a connection that has ended.
func (c *connection) send(message []byte) {
	_, _ = transfer(unix.SYS_WRITE, c.fd, message)
}
