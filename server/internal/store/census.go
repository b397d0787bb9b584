package store

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
)

// A Census knows how much of each of this process's mappings is in RAM or
// swap. The zero value is ready, and asks the kernel on first use. That takes
// about a millisecond for each 100 MiB in use.
//
// mincore(2) will not do: it counts pages that were only ever read.
type Census struct {
	smaps []byte
}

func (c *Census) resident(data []byte) int64 {
	if c.smaps == nil {
		smaps, _ := os.ReadFile("/proc/self/smaps") // without /proc, nothing counts as used
		c.smaps = append([]byte{'\n'}, smaps...)
	}
	_, entry, _ := bytes.Cut(c.smaps, fmt.Appendf(nil, "\n%08s-", fmt.Sprintf("%p", data)[len("0x"):]))
	return min(kibField(entry, "\nRss:")+kibField(entry, "\nSwap:"), int64(len(data)))
}

func kibField(entry []byte, label string) int64 {
	_, rest, _ := bytes.Cut(entry, []byte(label))
	number, _, _ := bytes.Cut(rest, []byte("kB"))
	kib, _ := strconv.ParseInt(string(bytes.TrimSpace(number)), 10, 64)
	return kib << 10
}
