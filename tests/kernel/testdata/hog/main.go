// Hog fills memory with a pattern and checks it, to make the kernel swap.
package main

import (
	"flag"
	"log"
)

func main() {
	mib := flag.Int("mib", 64, "memory to touch")
	flag.Parse()
	pattern := func(i int) uint64 { return uint64(i+1) * 0x9e3779b97f4a7c15 }
	words := make([]uint64, *mib<<20/8)
	for i := range words {
		words[i] = pattern(i)
	}
	for i, word := range words {
		if word != pattern(i) {
			log.Fatalf("word %d is %#x, not %#x", i, word, pattern(i))
		}
	}
}
