package crc

import (
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"testing"

	"golang.org/x/sys/unix"
	"pgregory.net/rapid"
)

func TestUpdateAgreesWithTheStandardLibrary(t *testing.T) {
	var s Summer // shared, so that each sum meets what the last one left
	memory := make([]byte, 2*blockSize)
	rapid.Check(t, func(t *rapid.T) {
		_, _ = rand.NewChaCha8([32]byte{rapid.Byte().Draw(t, "seed")}).Read(memory)
		offset, sum := rapid.IntRange(0, step).Draw(t, "offset"), rapid.Uint32().Draw(t, "sum")
		ahead := memory[:rapid.IntRange(0, len(memory)).Draw(t, "ahead")]
		for _, size := range []int{blockSize, rapid.IntRange(0, blockSize+step).Draw(t, "size")} {
			data := memory[offset:][:size]
			if got, want := s.Update(sum, data, ahead), crc32.Update(sum, crc32.IEEETable, data); got != want {
				t.Fatalf("%d bytes: got %#x, want %#x", size, got, want)
			}
		}
	})
}

func TestOnlyTheDataIsRead(t *testing.T) {
	page := max(blockSize, unix.Getpagesize())
	memory, err := unix.Mmap(-1, 0, 3*page, unix.PROT_NONE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Munmap(memory) //nolint:errcheck // a test's own mapping
	readable, forbidden := memory[page:2*page], memory[2*page:]
	if err := unix.Mprotect(readable, unix.PROT_READ); err != nil {
		t.Fatal(err)
	}
	Prefetch(forbidden)
	Prefetch(nil)
	for _, data := range [][]byte{readable[:blockSize], readable[page-blockSize:]} {
		if got, want := new(Summer).Update(0, data, forbidden), crc32.ChecksumIEEE(data); got != want {
			t.Errorf("got %#x, want %#x", got, want)
		}
	}
}

// BenchmarkPayload sums packets from the cache and from memory.
func BenchmarkPayload(b *testing.B) {
	s := new(Summer)
	for _, size := range []int{64 << 10, 256 << 20} {
		memory := make([]byte, size+blockSize)
		_, _ = rand.NewChaCha8([32]byte{}).Read(memory)
		run := func(name string, sum func(data, ahead []byte) uint32) {
			b.Run(fmt.Sprintf("%s/%dKiB", name, size>>10), func(b *testing.B) {
				b.SetBytes(blockSize)
				for at := 0; b.Loop(); at = (at + blockSize) & (size - 1) {
					sum(memory[at:][:blockSize], memory[at+blockSize:])
				}
			})
		}
		run("library", func(data, _ []byte) uint32 { return crc32.ChecksumIEEE(data) })
		run("division", func(data, ahead []byte) uint32 { return s.Update(0, data, ahead) })
	}
}
