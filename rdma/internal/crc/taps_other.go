//go:build !amd64

package crc

// arm64 has an instruction for this very CRC.
const divisionPays = false

func addTaps(_, _, _, _ *byte, _ int) { panic("crc: no division on this processor") }

// Prefetch does nothing here.
func Prefetch([]byte) {}
