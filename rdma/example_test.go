package rdma_test

import (
	"context"
	"encoding/binary"
	"fmt"
	"log"
	"net/netip"

	"github.com/rocedisk/rocedisk/rdma"
)

const remoteAccess = rdma.AccessLocalWrite | rdma.AccessRemoteRead | rdma.AccessRemoteWrite | rdma.AccessRemoteAtomic

// A host is what a verbs program sets up on each machine.
type host struct {
	device *rdma.Device
	pd     *rdma.PD
	cq     *rdma.CQ
	qp     *rdma.QP
	psn    rdma.PSN
}

func orExit[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}

// openHost does the work of ibv_open_device, ibv_alloc_pd, ibv_create_cq and ibv_create_qp.
func openHost(config rdma.Config) *host {
	device := orExit(rdma.Open(config))
	pd := device.AllocPD()
	cq := orExit(device.CreateCQ(rdma.CQConfig{Depth: 16}))
	qp := orExit(pd.CreateQP(rdma.QPConfig{SendCQ: cq, RecvCQ: cq, SignalAll: true}))
	return &host{device, pd, cq, qp, device.RandomPSN()}
}

// connectHosts opens two hosts and takes their queue pairs to RTS. Real peers
// would swap address, QPN and PSN out of band.
func connectHosts(config rdma.Config) (client, server *host) {
	config.Addr = netip.MustParseAddrPort("127.0.0.1:0")
	client, server = openHost(config), openHost(config)
	for _, ends := range [][2]*host{{client, server}, {server, client}} {
		own, peer := ends[0], ends[1]
		err := own.qp.Connect(rdma.QPAttr{
			Path: rdma.Path{Remote: peer.device.Addr()}, DestQP: peer.qp.Num(), MTU: rdma.MTU1024,
			SendPSN: own.psn, RecvPSN: peer.psn, Access: remoteAccess, MaxReadAtomic: 16, MaxDestReadAtomic: 16,
			Timeout: 18, RetryCount: 7, RNRRetry: 7, MinRNRTimer: 12,
		})
		if err != nil {
			log.Fatal(err)
		}
	}
	return client, server
}

// wait returns the next completion.
func (h *host) wait() rdma.Completion {
	var done [1]rdma.Completion
	orExit(h.cq.Wait(context.Background(), done[:]))
	return done[0]
}

// Write to a peer's memory and read it back, over real UDP. The peer only
// registers the memory: its device serves the requests.
func Example() {
	client, server := connectHosts(rdma.Config{})
	defer client.device.Close()
	defer server.device.Close()
	region := orExit(server.pd.RegMR(make([]byte, 4096), remoteAccess))

	fetched := make([]byte, 4)
	orExit(client.qp.PostSend(
		rdma.SendWR{ID: 1, Op: rdma.OpWrite, SGL: []rdma.SGE{{Buf: []byte("hello, RoCE")}}, RKey: region.RKey(), RemoteAddr: 100},
		rdma.SendWR{ID: 2, Op: rdma.OpRead, SGL: []rdma.SGE{{Buf: fetched}}, RKey: region.RKey(), RemoteAddr: 107},
	))
	for range 2 {
		done := client.wait()
		fmt.Println(done.ID, done.Op, done.Status)
	}
	fmt.Printf("%s\n", fetched)
	// Output:
	// 1 RDMA_WRITE SUCCESS
	// 2 RDMA_READ SUCCESS
	// RoCE
}

// A Send lands in a buffer that the peer has posted, here with immediate data.
func ExampleQP_PostRecv() {
	client, server := connectHosts(rdma.Config{})
	defer client.device.Close()
	defer server.device.Close()

	inbox := make([]byte, 64)
	orExit(server.qp.PostRecv(rdma.RecvWR{SGL: []rdma.SGE{{Buf: inbox}}}))
	orExit(client.qp.PostSend(rdma.SendWR{Op: rdma.OpSendWithImm, Imm: 42, SGL: []rdma.SGE{{Buf: []byte("ping")}}}))

	done := server.wait()
	fmt.Printf("%v %q, immediate %d\n", done.Op, inbox[:done.Length], done.Imm)
	// Output: RECV "ping", immediate 42
}

// A remote lock: Compare and Swap returns the word as it was, so 0 means that it is ours.
func ExampleQP_PostSend_atomics() {
	client, server := connectHosts(rdma.Config{})
	defer client.device.Close()
	defer server.device.Close()
	lock := orExit(server.pd.RegMR(make([]byte, 8), remoteAccess))

	was := make([]byte, 8)
	for _, owner := range []uint64{7, 9} {
		orExit(client.qp.PostSend(rdma.SendWR{Op: rdma.OpCompareSwap, Compare: 0, Swap: owner, RKey: lock.RKey(), SGL: []rdma.SGE{{Buf: was}}}))
		status := client.wait().Status
		fmt.Println(status, "for", owner, "- the word was", binary.NativeEndian.Uint64(was))
	}
	// Output:
	// SUCCESS for 7 - the word was 0
	// SUCCESS for 9 - the word was 7
}

// A Write past the end of a region fails, and flushes the request behind it.
// The responder has no work request to fail, so an event tells it why.
func ExampleDevice_NextEvent() {
	client, server := connectHosts(rdma.Config{})
	defer client.device.Close()
	defer server.device.Close()
	region := orExit(server.pd.RegMR(make([]byte, 4096), remoteAccess))

	data := []rdma.SGE{{Buf: make([]byte, 512)}}
	orExit(client.qp.PostSend(
		rdma.SendWR{Op: rdma.OpWrite, SGL: data, RKey: region.RKey(), RemoteAddr: 4000},
		rdma.SendWR{Op: rdma.OpWrite, SGL: data, RKey: region.RKey()},
	))
	fmt.Println(client.wait().Status, client.wait().Status)

	event := orExit(server.device.NextEvent(context.Background()))
	fmt.Printf("%v: %v at %d+%d: %v\n", event.Type, event.Err.Opcode, event.Err.Addr, event.Err.Length, event.Err.Cause)
	// Output:
	// REM_ACCESS_ERR WR_FLUSH_ERR
	// QP_ACCESS_ERR: Write Only at 4000+512: the range lies outside the memory region
}

// Take a range away from a peer that holds a good key.
func ExampleFaults() {
	client, server := connectHosts(rdma.Config{})
	defer client.device.Close()
	defer server.device.Close()
	region := orExit(server.pd.RegMR(make([]byte, 8192), remoteAccess))

	var faults rdma.Faults
	region.SetFaults(&faults)
	faults.Add(rdma.Revocation{Offset: 4096, Length: 512})

	for _, addr := range []uint64{0, 4096} {
		orExit(client.qp.PostSend(rdma.SendWR{Op: rdma.OpRead, SGL: []rdma.SGE{{Buf: make([]byte, 4096)}}, RKey: region.RKey(), RemoteAddr: addr}))
		fmt.Println(addr, client.wait().Status)
	}
	fmt.Println(server.qp.Query().Err.Cause)
	// Output:
	// 0 SUCCESS
	// 4096 REM_ACCESS_ERR
	// the range is revoked
}

// Watch go-back-N in virtual time: the link loses the second packet of a Write.
func ExampleSim() {
	var (
		client, server *host
		packets        int
	)
	sim := rdma.NewSim(rdma.SimConfig{Link: func(p *rdma.Packet) rdma.Fate {
		packets++
		what, lost := p.Opcode.String(), packets == 2
		if p.Src == server.device.Addr() {
			what = "<- " + p.Syndrome.String()
		} else if lost {
			what += " (lost)"
		}
		fmt.Println(p.PSN.Sub(client.psn), what)
		return rdma.Fate{Drop: lost}
	}})
	client, server = connectHosts(rdma.Config{Sim: sim})
	region := orExit(server.pd.RegMR(make([]byte, 4096), remoteAccess))

	orExit(client.qp.PostSend(rdma.SendWR{Op: rdma.OpWrite, SGL: []rdma.SGE{{Buf: make([]byte, 3000)}}, RKey: region.RKey()}))
	sim.Run()
	fmt.Println(client.wait().Status)
	// Output:
	// 0 Write First
	// 1 Write Middle (lost)
	// 2 Write Last
	// 1 <- NAK (PSN sequence error)
	// 1 Write Middle
	// 2 Write Last
	// 2 <- ACK
	// SUCCESS
}
