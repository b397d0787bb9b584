package rdma_test

import (
	"bytes"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/netip"
	"strings"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/rocedisk/rocedisk/rdma"
	"github.com/rocedisk/rocedisk/rdma/internal/wire"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

const (
	mtu        = 256
	regionSize = 16 * mtu
	// firstPSN puts the wrap inside nearly every test. Tests count PSNs from it.
	firstPSN   = 0xfffffe
	ackTimeout = 4096 * time.Nanosecond << 14
	rnrCode    = 12
	rnrWait    = 640 * time.Microsecond

	everyAccess = rdma.AccessLocalWrite | rdma.AccessRemoteWrite | rdma.AccessRemoteRead | rdma.AccessRemoteAtomic |
		rdma.AccessFlushGlobal | rdma.AccessFlushPersistent
)

var (
	nearAddr = netip.MustParseAddrPort("192.0.2.1:4791")
	farAddr  = netip.MustParseAddrPort("192.0.2.2:4791")
)

// reporter is what a test and a rapid property have in common.
type reporter interface {
	Helper()
	Fatalf(format string, args ...any)
}

// A setup is the settings of an endpoint, for a test to adjust.
type setup struct {
	device rdma.Config
	cq     rdma.CQConfig
	qp     rdma.QPConfig
	attr   rdma.QPAttr
}

// An endpoint is a device with one queue pair and one region, and the checks
// that tests make of them.
type endpoint struct {
	t      reporter
	attr   rdma.QPAttr
	device *rdma.Device
	pd     *rdma.PD
	cq     *rdma.CQ
	qp     *rdma.QP
	mr     *rdma.MR
	key    rdma.RKey
	memory []byte // zero at first
	lastID uint64
}

func defaultSetup() setup {
	return setup{
		cq: rdma.CQConfig{Depth: 512},
		qp: rdma.QPConfig{MaxSGE: 4, MaxInline: 2 * mtu, SignalAll: true},
		attr: rdma.QPAttr{
			Access: everyAccess, MTU: mtu, SendPSN: firstPSN, RecvPSN: firstPSN, MaxReadAtomic: 4, MaxDestReadAtomic: 4,
			MinRNRTimer: rnrCode, Timeout: 14, NoEarlyResend: true, RetryCount: 2, RNRRetry: 2,
		},
	}
}

// newEndpoint returns an endpoint whose queue pair is in RESET.
func newEndpoint(t reporter, config rdma.Config, adjust ...func(*setup)) *endpoint {
	t.Helper()
	s := defaultSetup()
	s.device = config
	for _, f := range adjust {
		if f != nil {
			f(&s)
		}
	}
	device, err := rdma.Open(s.device)
	if err != nil {
		t.Fatalf("%v", err)
	}
	return endpointOn(t, device, s)
}

func endpointOn(t reporter, device *rdma.Device, s setup) *endpoint {
	t.Helper()
	e := &endpoint{t: t, attr: s.attr, device: device, memory: make([]byte, regionSize)}
	var err error
	e.pd = e.device.AllocPD()
	e.cq, err = e.device.CreateCQ(s.cq)
	e.must(err)
	s.qp.SendCQ, s.qp.RecvCQ = e.cq, e.cq
	e.qp, err = e.pd.CreateQP(s.qp)
	e.must(err)
	e.mr = e.register(e.memory, everyAccess)
	e.key = e.mr.RKey()
	return e
}

func (e *endpoint) connectTo(peer *endpoint) {
	e.t.Helper()
	e.attr.Path.Remote, e.attr.DestQP = peer.device.Addr(), peer.qp.Num()
	e.must(e.qp.Connect(e.attr))
}

// A simPair is two connected endpoints on a simulated link.
type simPair struct {
	*rdma.Sim
	near, far *endpoint
}

func newSimPair(t reporter, config rdma.SimConfig, adjust ...func(*setup)) simPair {
	t.Helper()
	sim := rdma.NewSim(config)
	p := simPair{sim, newEndpoint(t, rdma.Config{Addr: nearAddr, Sim: sim}, adjust...), newEndpoint(t, rdma.Config{Addr: farAddr, Sim: sim}, adjust...)}
	p.near.connectTo(p.far)
	p.far.connectTo(p.near)
	return p
}

// run posts requests at the near end and lets the link fall idle.
func (p simPair) run(requests ...rdma.SendWR) {
	p.near.t.Helper()
	p.near.post(requests...)
	p.Run()
}

func (e *endpoint) must(err error) {
	e.t.Helper()
	e.wantError(err, nil)
}

func (e *endpoint) wantError(err, want error) {
	e.t.Helper()
	if !errors.Is(err, want) {
		e.t.Fatalf("got the error %v, want %v", err, want)
	}
}

func (e *endpoint) register(memory []byte, access rdma.Access) *rdma.MR {
	e.t.Helper()
	mr, err := e.pd.RegMR(memory, access)
	e.must(err)
	return mr
}

// foreignMR registers the endpoint's memory in another protection domain.
func (e *endpoint) foreignMR() *rdma.MR {
	e.t.Helper()
	mr, err := e.device.AllocPD().RegMR(e.memory, everyAccess)
	e.must(err)
	return mr
}

// post numbers the requests, as postRecv does, from 1 on.
func (e *endpoint) post(requests ...rdma.SendWR) {
	e.t.Helper()
	for i := range requests {
		e.lastID++
		requests[i].ID = e.lastID
	}
	_, err := e.qp.PostSend(requests...)
	e.must(err)
}

func (e *endpoint) postRecv(list ...rdma.SGE) {
	e.t.Helper()
	e.lastID++
	_, err := e.qp.PostRecv(rdma.RecvWR{ID: e.lastID, SGL: list})
	e.must(err)
}

func (e *endpoint) moveTo(state rdma.State) {
	e.t.Helper()
	e.must(e.qp.Modify(rdma.QPAttr{State: state}, rdma.AttrState))
}

func (e *endpoint) completions() []rdma.Completion {
	e.t.Helper()
	out := make([]rdma.Completion, 512)
	n, err := e.cq.Poll(out)
	e.must(err)
	return out[:n]
}

func (e *endpoint) wantList(what string, got []string, want string) {
	e.t.Helper()
	if text := strings.Join(got, ", "); text != want {
		e.t.Fatalf("%s: %q, want %q (QP error: %v)", what, text, want, e.qp.Query().Err)
	}
}

// wantCompletions takes all completions, and compares their IDs and statuses.
func (e *endpoint) wantCompletions(want string) []rdma.Completion {
	e.t.Helper()
	var got []string
	all := e.completions()
	for _, c := range all {
		got = append(got, fmt.Sprint(c.ID, " ", c.Status))
	}
	e.wantList("completions", got, want)
	return all
}

// wantEvents takes all events, and compares their types.
func (e *endpoint) wantEvents(want string) (all []rdma.AsyncEvent) {
	e.t.Helper()
	var got []string
	for event, ok := e.device.PollEvent(); ok; event, ok = e.device.PollEvent() {
		all, got = append(all, event), append(got, event.Type.String())
	}
	e.wantList("events", got, want)
	return all
}

func (e *endpoint) wantState(want rdma.State) {
	e.t.Helper()
	if status := e.qp.Query(); status.State != want || (status.Err != nil) != (want == rdma.StateError) {
		e.t.Fatalf("the QP is in %v (%v), want %v", status.State, status.Err, want)
	}
}

func (e *endpoint) wantFailed(want rdma.Cause) *rdma.QPError {
	e.t.Helper()
	e.wantState(rdma.StateError)
	err := e.qp.Query().Err
	if err.Cause != want {
		e.t.Fatalf("the QP failed because %v, want because %v", err, want)
	}
	return err
}

func (e *endpoint) wantCounter(name string, want uint64) {
	e.t.Helper()
	if got := e.device.Counters().Get(name); got != want {
		e.t.Fatalf("%s is %d, want %d", name, got, want)
	}
}

func (e *endpoint) wantBytes(got, want []byte) {
	e.t.Helper()
	if !bytes.Equal(got, want) {
		at := 0
		for at < min(len(got), len(want)) && got[at] == want[at] {
			at++
		}
		e.t.Fatalf("got %d bytes, want %d; from byte %d on they are %.8x, want %.8x", len(got), len(want), at, got[at:], want[at:])
	}
}

// wantMemory checks that the region holds data at offset, and zeroes elsewhere.
func (e *endpoint) wantMemory(offset int, data []byte) {
	e.t.Helper()
	want := make([]byte, len(e.memory))
	copy(want[offset:], data)
	e.wantBytes(e.memory, want)
}

// noise returns n bytes that depend only on n.
func noise(n int) []byte {
	b := make([]byte, n)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8)}).Read(b)
	return b
}

func sgl(buffers ...[]byte) (list []rdma.SGE) {
	for _, buf := range buffers {
		list = append(list, rdma.SGE{Buf: buf})
	}
	return list
}

// work returns a request for op between buf and the peer's region.
func work(op rdma.Op, buf []byte, key rdma.RKey, addr uint64) rdma.SendWR {
	wr := rdma.SendWR{Op: op, SGL: sgl(buf), RKey: key, RemoteAddr: addr}
	if op == rdma.OpFlush {
		wr.SGL, wr.FlushType, wr.FlushLength = nil, rdma.AccessFlushGlobal, uint32(len(buf))
	}
	return wr
}

func flagged(wr rdma.SendWR, flags rdma.SendFlags) rdma.SendWR {
	wr.Flags |= flags
	return wr
}

func psnAt(n int) rdma.PSN { return rdma.PSN(firstPSN+n) & wire.Mask24 }
