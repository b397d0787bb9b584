// Package simulation runs the real client, engine and server in virtual time,
// under seeded faults, and checks every outcome against a model disk.
//
//	go test ./tests/simulation                  # seeds 1 to 1000
//	go test ./tests/simulation -seeds 100000 -timeout 0
//	go test ./tests/simulation -v -seed 42      # one seed, with its trace
//
// A seed gives the same run every time. The exception is the multiples of four,
// which leave the Go scheduler some say: replay those with -count 10.
package simulation
