package wire

import (
	"testing"
	"time"

	"pgregory.net/rapid"
)

func TestRNRWaits(t *testing.T) {
	microseconds := [32]time.Duration{
		655360, 10, 20, 30, 40, 60, 80, 120, 160, 240, 320, 480, 640, 960, 1280, 1920,
		2560, 3840, 5120, 7680, 10240, 15360, 20480, 30720, 40960, 61440, 81920, 122880, 163840, 245760, 327680, 491520,
	}
	for code, want := range microseconds {
		if nak := RNR(uint8(code)); nak != Syndrome(0x20+code) || nak.RNRWait() != want*time.Microsecond {
			t.Errorf("code %d is syndrome %#x and waits %v, want %d µs", code, uint8(nak), nak.RNRWait(), want)
		}
	}
}

func TestSyndromeClasses(t *testing.T) {
	for n := range 256 {
		s := Syndrome(n)
		if s.IsACK() != (n <= 0x1f) || s.IsRNR() != (n >= 0x20 && n <= 0x3f) || s.IsFatal() != (n >= 0x61 && n <= 0x63) {
			t.Errorf("%#x (%v): ACK %v, RNR %v, fatal %v", n, s, s.IsACK(), s.IsRNR(), s.IsFatal())
		}
	}
}

func TestPSNDistanceGoesTheShorterWay(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		from, distance := rapid.IntRange(0, Mask24).Draw(t, "from"), rapid.IntRange(-1<<23, 1<<23-1).Draw(t, "distance")
		if got := PSN((from + distance) & Mask24).Sub(PSN(from)); got != distance {
			t.Fatalf("Sub gives %d", got)
		}
	})
}
