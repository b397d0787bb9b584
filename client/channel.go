package client

import (
	"github.com/rocedisk/rocedisk/blockdev"
	"github.com/rocedisk/rocedisk/rdma"
	"github.com/rocedisk/rocedisk/server/api"
)

const (
	// Two timeouts of 537 ms: a second without progress ends a queue pair. Early
	// resends mend the losses, and a shorter timeout would fire on a long path.
	ackTimeoutCode = 17
	retryCount     = 1
	rnrRetryCount  = 7  // for ever; the requests' deadlines bound it
	rnrTimerCode   = 12 // 0.64 ms
	batchSize      = 64
)

var commandOps = [...]api.CommandOp{blockdev.Flush: api.CommandFlush, blockdev.Trim: api.CommandTrim, blockdev.Zero: api.CommandZero}

// A channel is one queue pair of a lane, from its creation to its first error.
// The lane's lock guards it.
type channel struct {
	qp      *rdma.QP
	cq      *rdma.CQ
	rkey    rdma.RKey
	mtu     rdma.MTU
	replies [api.MaxCommands][api.MaxReplySize]byte

	stopped bool             // it is in error, and its completions are all in
	report  *api.QPFailure   // what the server says became of its end
	probed  chan rdma.Status // takes the completions that come before the lane is carrying
}

func newChannel(device *rdma.Device, onCompletion func()) (*channel, error) {
	cq, err := device.CreateCQ(rdma.CQConfig{Depth: maxPosted + api.MaxCommands, OnCompletion: onCompletion})
	if err != nil {
		return nil, err
	}
	c := &channel{cq: cq, probed: make(chan rdma.Status, 1)}
	c.qp, err = device.AllocPD().CreateQP(rdma.QPConfig{
		SendCQ: cq, RecvCQ: cq, MaxSendWR: maxPosted, MaxRecvWR: api.MaxCommands, MaxInline: api.CommandSize, SignalAll: true,
	})
	if err != nil {
		return nil, err
	}
	// From INIT on, an error flushes the receives, so none goes unnoticed.
	if err := c.qp.Modify(rdma.QPAttr{State: rdma.StateInit}, rdma.AttrsInit); err != nil {
		c.close()
		return nil, err
	}
	for slot := range c.replies {
		c.awaitReply(uint64(slot))
	}
	return c, nil
}

// connect brings the queue pair to RTS. It grants the server no access to memory.
func (c *channel) connect(path rdma.Path, firstPSN rdma.PSN, peer *api.Connected) error {
	c.rkey, c.mtu = rdma.RKey(peer.RKey), rdma.MTU(peer.MTU)
	return c.qp.Connect(rdma.QPAttr{
		Path: path, MTU: c.mtu, DestQP: rdma.QPN(peer.QPN), SendPSN: firstPSN, RecvPSN: rdma.PSN(peer.PSN),
		MaxReadAtomic: api.MaxReadsInFlight, MinRNRTimer: rnrTimerCode,
		Timeout: ackTimeoutCode, RetryCount: retryCount, RNRRetry: rnrRetryCount,
	})
}

func (c *channel) awaitReply(slot uint64) {
	// There is room for every slot, and a queue pair in error flushes it.
	_, _ = c.qp.PostRecv(rdma.RecvWR{ID: slot, SGL: []rdma.SGE{{Buf: c.replies[slot][:]}}})
}

func (c *channel) close() {
	_ = c.qp.Close()
	_ = c.cq.Close()
}

// A postBatch collects work requests, so that they leave in one system call.
type postBatch struct {
	count    int
	requests [batchSize]rdma.SendWR
	lists    [batchSize][1]rdma.SGE
	commands [batchSize][api.CommandSize]byte
}

func (b *postBatch) add(p *piece, fence bool, rkey rdma.RKey) {
	wr, list := &b.requests[b.count], &b.lists[b.count]
	*wr = rdma.SendWR{ID: p.id, Op: rdma.OpWrite, SGL: list[:], RemoteAddr: uint64(p.Offset), RKey: rkey}
	list[0].Buf = p.data
	switch {
	case p.Op == blockdev.Read:
		wr.Op = rdma.OpRead
	case p.isCommand():
		command := api.Command{Op: commandOps[p.Op], ID: p.id, Offset: uint64(p.Offset), Length: uint64(p.Length)}
		wr.Op, wr.Flags, list[0].Buf = rdma.OpSend, rdma.Inline, command.Append(b.commands[b.count][:0])
	}
	if fence {
		wr.Flags |= rdma.Fence
	}
	b.count++
}

func (b *postBatch) post(qp *rdma.QP) {
	if b.count == 0 {
		return
	}
	// The schedule keeps within the queue's limits, and posting succeeds even in error.
	if _, err := qp.PostSend(b.requests[:b.count]...); err != nil {
		panic("client: a work request was refused: " + err.Error())
	}
	clear(b.lists[:b.count])
	b.count = 0
}
