package main

import (
	"os"
	"sync"

	"github.com/rocedisk/rocedisk/tests/internal/harness"
)

const nbdkitTitle = "fio on nbdkit memory over TCP"

func (b *bench) mainPaths() {
	local := b.loopback(b.binary)
	nbdkit := sync.OnceValue(func() *contender { return b.nbdkit(local) })
	// versus gives a match its set-ups, or under -against two builds of ours.
	versus := func(m match, ours func(route) *contender, peer func() *contender) match {
		if b.against != "" {
			m.peerTitle, m.targets = "the other binary", targets{}
			peer = func() *contender { return ours(b.loopback(b.against)) }
		}
		m.start = func() (*contender, *contender) { return ours(local), peer() }
		return m
	}
	outcomes := b.compare([]match{
		versus(match{path: "nbd", title: "fio on the NBD socket", peerTitle: nbdkitTitle, targets: targets{1.2, 1.2, 2, 1.3, 0.8, 0.8}},
			func(r route) *contender { return b.rocedisk(r, harness.Host.AttachNBD) }, nbdkit),
		versus(match{path: "fuse", title: "fio on the FUSE file", peerTitle: "fio on nbdfuse to that nbdkit", targets: targets{1.3, 1.3, 2, 2, 1, 1}},
			func(r route) *contender { return b.rocedisk(r, harness.Host.AttachFUSE) },
			func() *contender { return b.nbdfuse(local, nbdkit()) }),
		versus(match{path: "client", title: "rocedisk bench", peerTitle: nbdkitTitle, targets: targets{2, 2, 4, 4, 1.2, 1.2}},
			b.goClient, nbdkit),
	}, workloads, b.rounds)

	if b.chart != "" && len(outcomes) > 0 {
		if err := os.WriteFile(b.chart, drawChart(outcomes, hardware()), 0o644); err != nil {
			b.Fatalf("%v", err)
		}
	}
}

func (b *bench) otherPaths() {
	local := b.loopback(b.binary)
	nbdkit := sync.OnceValue(func() *contender { return b.nbdkit(local) })
	b.compare([]match{
		{path: "qemu", title: "fio on qemu-nbd over TCP, from tmpfs", peerTitle: nbdkitTitle,
			start: func() (*contender, *contender) { return b.qemuNBD(local), nbdkit() }},
		{path: "device", title: "fio on the block device", peerTitle: nbdkitTitle,
			start: func() (*contender, *contender) { return b.rocedisk(local, harness.Host.AttachDevice), nbdkit() }},
		{path: "veth", title: "fio on the NBD socket, across veth at MTU 1500", peerTitle: "fio on nbdkit memory across such a link",
			start: func() (*contender, *contender) {
				link := b.veth()
				return b.rocedisk(link, harness.Host.AttachNBD), b.nbdkit(link)
			}},
	}, workloads, b.sideRounds())
}

func (b *bench) limit() {
	local := b.loopback(b.binary)
	b.compare([]match{{
		title: "rocedisk bench", peerTitle: "a one-way UDP GSO stream of the same packets, with no CRC, acknowledgement or placement",
		start: func() (*contender, *contender) { return b.goClient(local), b.bareStream(local) },
	}}, bulkWorkloads, b.sideRounds())
}
