// Program uses the client and rdma packages from outside their module.
package main

import (
	"context"
	"fmt"
	"log"
	"net/netip"
	"os"

	"github.com/rocedisk/rocedisk/client"
	"github.com/rocedisk/rocedisk/rdma"
)

func main() {
	useDisk(os.Args[1])
	useVerbs()
}

func useDisk(target string) {
	disk := must(client.Attach(context.Background(), target, client.Options{MTU: rdma.MTU1024}))
	defer disk.Close()
	text := []byte("from another module")
	must(disk.WriteAt(text, 4093))
	back := make([]byte, len(text))
	must(disk.ReadAt(back, 4093))
	fmt.Printf("read back %q at path MTU %d\n", back, disk.MTU())
}

type endpoint struct {
	device *rdma.Device
	pd     *rdma.PD
	cq     *rdma.CQ
	qp     *rdma.QP
}

func open() (e endpoint) {
	e.device = must(rdma.Open(rdma.Config{Addr: netip.MustParseAddrPort("127.0.0.1:0")}))
	e.pd = e.device.AllocPD()
	e.cq = must(e.device.CreateCQ(rdma.CQConfig{Depth: 4}))
	e.qp = must(e.pd.CreateQP(rdma.QPConfig{SendCQ: e.cq, RecvCQ: e.cq, MaxSendWR: 1, MaxRecvWR: 1, MaxSGE: 1, SignalAll: true}))
	return e
}

func (e endpoint) connect(peer endpoint) {
	must(0, e.qp.Connect(rdma.QPAttr{
		Access: rdma.AccessRemoteWrite, Path: rdma.Path{Remote: peer.device.Addr()}, MTU: rdma.MTU1024,
		DestQP: peer.qp.Num(), Timeout: 18, RetryCount: 7,
	}))
}

func useVerbs() {
	requester, responder := open(), open()
	requester.connect(responder)
	responder.connect(requester)
	memory := make([]byte, 5)
	mr := must(responder.pd.RegMR(memory, rdma.AccessLocalWrite|rdma.AccessRemoteWrite))
	must(requester.qp.PostSend(rdma.SendWR{Op: rdma.OpWrite, SGL: []rdma.SGE{{Buf: []byte("hello")}}, RKey: mr.RKey()}))
	must(requester.cq.Wait(context.Background(), make([]rdma.Completion, 1)))
	fmt.Printf("RDMA Write placed %q\n", memory)
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
