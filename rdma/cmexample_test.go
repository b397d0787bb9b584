package rdma_test

import (
	"context"
	"fmt"
	"log"
	"net/netip"

	"github.com/rocedisk/rocedisk/rdma"
)

// Connect with no side channel, as a librdmacm program does, and send a message.
func ExampleQP_Dial() {
	ctx := context.Background()
	config := rdma.Config{Addr: netip.MustParseAddrPort("127.0.0.1:0")}
	client, server := openHost(config), openHost(config)
	defer client.device.Close()
	defer server.device.Close()
	for _, h := range []*host{client, server} {
		if err := h.qp.Modify(rdma.QPAttr{State: rdma.StateInit}, rdma.AttrsInit); err != nil {
			log.Fatal(err)
		}
	}

	listener := orExit(server.device.Listen(7471))
	done := make(chan struct{})
	go func() {
		defer close(done)
		request := orExit(listener.Accept(ctx))
		// Post receives first: the peer may send as soon as it is confirmed.
		inbox := make([]byte, 64)
		orExit(server.qp.PostRecv(rdma.RecvWR{SGL: []rdma.SGE{{Buf: inbox}}}))
		conn := orExit(request.Confirm(ctx, server.qp, rdma.ConnConfig{}))
		fmt.Printf("%s says %s\n", conn.PrivateData()[:4], inbox[:server.wait().Length])
		fmt.Println(conn.Wait(ctx))
	}()

	conn := orExit(client.qp.Dial(ctx, server.device.Addr(), listener.Port(), rdma.ConnConfig{PrivateData: []byte("node")}))
	orExit(client.qp.PostSend(rdma.SendWR{Op: rdma.OpSend, SGL: []rdma.SGE{{Buf: []byte("hello")}}}))
	client.wait()
	conn.Close()
	<-done
	// Output:
	// node says hello
	// EOF
}
