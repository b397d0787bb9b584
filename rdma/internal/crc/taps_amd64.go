package crc

import "golang.org/x/sys/cpu"

// With AVX-512, hash/crc32 multiplies 64 bytes at a time.
var divisionPays = cpu.X86.HasAVX2 && !cpu.X86.HasAVX512VPCLMULQDQ

// addTaps sets out[i] to in[i] ^ taps[i] ^ taps[i+tap1] ^ taps[i+tap2] ^ taps[i+tap3]
// for each i below n in turn, and prefetches ahead[i]. n is a multiple of step.
//
//go:noescape
func addTaps(out, in, taps, ahead *byte, n int)

// Prefetch begins to fetch b into the cache. It never faults.
//
//go:noescape
func Prefetch(b []byte)
