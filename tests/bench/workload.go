package main

import (
	"fmt"
	"slices"

	"github.com/docker/go-units"
)

// A workload is one job of random, aligned requests.
type workload struct {
	size  int
	op    string
	depth int
}

const (
	read, write  = "read", "write"
	small, large = 4 * units.KiB, units.MiB
)

var (
	workloads = []workload{
		{small, read, 1}, {small, write, 1},
		{small, read, 32}, {small, write, 32},
		{large, read, 8}, {large, write, 8},
	}
	deepWorkloads = workloads[2:]
	bulkWorkloads = workloads[4:]
)

// name is the workload's name on the command line.
func (w workload) name() string {
	if w.size == large {
		return fmt.Sprintf("1m-%s-%d", w.op, w.depth)
	}
	return fmt.Sprintf("4k-%s-%d", w.op, w.depth)
}

func (w workload) String() string {
	if w.size == large {
		return fmt.Sprintf("1 MiB %s, depth %d", w.op, w.depth)
	}
	return fmt.Sprintf("4 KiB %s, depth %d", w.op, w.depth)
}

// number formats bytes a second in the workload's unit.
func (w workload) number(rate float64) string {
	if w.size == large {
		return fmt.Sprintf("%.0f", rate/units.MiB)
	}
	return fmt.Sprintf("%.1fk", rate/float64(w.size)/1000)
}

func (w workload) speed(rate float64) string {
	if w.size == large {
		return w.number(rate) + " MiB/s"
	}
	return w.number(rate) + " IOPS"
}

// targets are the least ratios wanted, in the order of workloads; 0 is none.
type targets [6]float64

func (t targets) of(w workload) float64 { return t[slices.Index(workloads, w)] }
