package simulation

import (
	"io"
	"math"
	"math/rand/v2"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/rocedisk/rocedisk/blockdev"
	"github.com/rocedisk/rocedisk/client"
	"github.com/rocedisk/rocedisk/rdma"
	"github.com/rocedisk/rocedisk/server"
	"github.com/rocedisk/rocedisk/server/api"
)

const (
	// All requests of a run fall in one small zone, so that they overlap. It lies
	// across a multiple of zoneSpacing, so that it has two stripes, which the
	// two queues pull to their own lanes.
	zoneSize    = 32 << 10
	zoneSpacing = 4 << 20
	diskSize    = 3 * zoneSpacing

	rounds        = 16
	longestMishap = 5 * time.Second
	// ampleTimeout outlasts all the mishaps of a run, so nothing may time out.
	ampleTimeout = 2 * time.Minute
	// recoveryLimit is how soon after the last fault the disk must work again.
	recoveryLimit = 15 * time.Second
)

// A run is one seed's client, server, workload and faults.
type run struct {
	*world
	t      *testing.T
	random *rand.Rand
	noise  *rand.ChaCha8
	seen   map[string]int // outcomes, by kind

	config  server.Config
	server  *server.Server
	options client.Options
	disk    *client.Disk
	queues  []blockdev.Queue

	zone       int64
	operations []*operation
	modelled   int // operations that the model has taken
	model      model

	refusals                []api.FaultSpec
	disturbed, contentsLost bool
	restartRound            int
	calmAt                  time.Duration
}

func pick[T any](random *rand.Rand, choices ...T) T { return choices[random.IntN(len(choices))] }

// between returns a number from low to high, with every order of magnitude as likely.
func between[T ~int | ~int64](random *rand.Rand, low, high T) T {
	return T(float64(low) * math.Pow(float64(high)/float64(low), random.Float64()))
}

// simulate runs a seed, and adds its outcomes to seen.
func simulate(t *testing.T, seed uint64, trace io.Writer, seen map[string]int) {
	random := rand.New(rand.NewPCG(seed, 2))
	r := &run{
		world: newWorld(seed, trace), t: t, random: random, seen: seen,
		noise: rand.NewChaCha8([32]byte{byte(seed)}),
		zone:  pick[int64](random, 1, 2)*zoneSpacing - zoneSize/2,
		model: model{certain: make([]byte, zoneSize)},
	}
	r.configure()
	r.serve()
	defer r.await(r.closeServer)
	r.attach()
	defer r.await(r.detach)
	r.suffer()
	r.recover()
	r.checkBuffers()
	if r.crossing {
		seen["PSN wrap"]++
	}
}

func (r *run) configure() {
	device := rdma.Config{Sim: r.sim, SocketBuffer: pick(r.random, 0, 0, 16<<10)}
	r.tcp.latency = pick(r.random, tcpLatencies...)
	r.config = server.Config{
		Insecure: true, Overcommit: true, Sockets: pick(r.random, 1, 2), Device: device,
		Regions: []api.RegionSpec{{Name: api.DefaultRegion, Size: diskSize}},
	}
	// One run in twenty has a restart, and a quarter of those an image that outlives it.
	if r.restartRound = r.random.IntN(20 * rounds); r.restartRound < rounds && r.random.IntN(4) == 0 {
		r.config.Regions[0].File = filepath.Join(r.t.TempDir(), "image")
	}
	r.options = client.Options{
		MTU: pick(r.random, rdma.MTU256, rdma.MTU1024, rdma.MTU1024, rdma.MTU4096, rdma.MTU4096), Lanes: pick(r.random, 1, 1, 2, 3),
		IOTimeout: pick(r.random, 300*time.Millisecond, 2*time.Second, ampleTimeout),
		OnError:   pick(r.random, client.Fail, client.Retry), Device: device, Dial: r.dial,
	}
	r.logf("MTU %d, %d lanes, %d sockets of %d bytes, I/O timeout %v, policy %d",
		r.options.MTU, r.options.Lanes, r.config.Sockets, device.SocketBuffer, r.options.IOTimeout, r.options.OnError)
}

func (r *run) serve() {
	var err error
	r.config.Listener = r.listen()
	if r.server, err = server.Listen(r.config); err != nil {
		r.t.Fatal(err)
	}
}

func (r *run) closeServer() {
	if err := r.server.Close(); err != nil {
		r.t.Error(err)
	}
}

func (r *run) attach() {
	var err error
	r.await(func() { r.disk, err = client.Attach(r.t.Context(), serverAddr.String(), r.options) })
	for i := 0; i < 2 && err == nil; i++ {
		var q blockdev.Queue
		q, err = r.disk.NewQueue()
		r.queues = append(r.queues, q)
	}
	if err != nil {
		r.t.Fatal(err)
	}
}

func (r *run) detach() {
	if err := r.disk.Close(); err != nil {
		r.t.Error(err)
	}
}

// suffer mixes requests and faults. Each seed has only some kinds of fault, since
// together the harsh ones would hide the subtle ones.
func (r *run) suffer() {
	var kinds []mishap
	for range r.random.IntN(5) {
		kinds = append(kinds, pick(r.random, mishaps...))
	}
	if r.random.IntN(4) > 0 {
		r.disturbed = true
		r.setRates(func() float64 { return pick(r.random, 0, 0.01, 0.05) })
	}
	for round := range rounds {
		if r.submitBatch(); round == r.restartRound {
			r.restart()
		}
		synctest.Wait()
		if len(kinds) > 0 && r.random.IntN(3) == 0 {
			r.pass(between(r.random, time.Microsecond, 200*time.Microsecond)) // strike with packets in flight
			r.strike(pick(r.random, kinds...))
			synctest.Wait()
		}
		r.pass(between(r.random, time.Microsecond, pick(r.random, 100*time.Microsecond, 10*time.Millisecond, 3*time.Second)))
		if r.random.IntN(8) == 0 {
			r.pass(between(r.random, 200*time.Millisecond, 2*time.Second))
		}
	}
}

func (r *run) setRates(rate func() float64) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.udp.drop, r.udp.duplicate, r.udp.reorder, r.udp.corrupt = rate(), rate(), rate(), rate()
	r.logLocked("drop %v, duplicate %v, reorder %v, corrupt %v", r.udp.drop, r.udp.duplicate, r.udp.reorder, r.udp.corrupt)
}

// recover lets the faults end and the last stray packet arrive, and reads all back.
func (r *run) recover() {
	r.pass(r.calmAt - r.now())
	r.drain()
	r.setRates(func() float64 { return 0 })
	r.pass(r.udp.lastArrival + time.Millisecond - r.now())
	for limit := r.now() + recoveryLimit; ; r.pass(500 * time.Millisecond) {
		all := r.newRequest(blockdev.Read, r.zone, zoneSize)
		r.queues[0].Submit([]*blockdev.Request{all})
		synctest.Wait()
		r.drain()
		if r.now() > limit {
			r.t.Fatalf("%v after the last fault the disk still does not work: %v", recoveryLimit, all.Err)
		}
		if all.Err == nil || r.contentsLost && lostContents(all.Err) {
			return
		}
	}
}
