package client

import (
	"net/netip"
	"testing"
	"time"

	"github.com/rocedisk/rocedisk/rdma"
)

// The server can report a queue pair as failed before its first probe is posted.
func TestProbeOfAStoppedChannelIsAnswered(t *testing.T) {
	sim := rdma.NewSim(rdma.SimConfig{})
	device, err := rdma.Open(rdma.Config{Addr: netip.MustParseAddrPort("192.0.2.1:0"), Sim: sim})
	if err != nil {
		t.Fatal(err)
	}
	l := newLane(&Disk{patience: time.Hour}, 0, device)
	defer l.end(errDetached)
	if l.channel, err = newChannel(device, l.onCompletion); err != nil {
		t.Fatal(err)
	}
	l.cutOff("a report came")
	if _, err := l.channel.qp.PostSend(rdma.SendWR{Op: rdma.OpWrite}); err != nil {
		t.Fatal(err)
	}
	if sim.Run(); len(l.channel.probed) != 1 || <-l.channel.probed != rdma.Flushed {
		t.Error("the probe was not flushed, so the supervisor would wait for ever")
	}
}
