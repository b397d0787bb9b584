package wire

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"
)

// afterLRH is the CRC of the eight 0xFF bytes that stand in for InfiniBand's
// local route header.
const afterLRH = 0x2144df1c

// An ICRC makes and checks invariant CRCs without allocating. The zero value
// is ready, and is for one goroutine at a time.
type ICRC struct {
	masked  [ipv6Size + udpSize + BTHSize]byte
	rewinds [64]struct {
		distance int
		factor   uint32
	}
}

// begin returns the CRC through the end of the BTH of a packet of size bytes.
func (c *ICRC) begin(f *Flow, id uint16, size int, bth []byte) uint32 {
	b := append(f.appendHeaders(c.masked[:0], id, size, 0xff, 0xff), bth[:BTHSize]...)
	b[len(b)-BTHSize+4] = 0xff
	return crc32.Update(afterLRH, crc32.IEEETable, b)
}

// AppendTrailer appends to b the pad and the ICRC of the packet made of head
// and then payload, sent with the IPv4 ID id. The head holds at least the BTH.
func (c *ICRC) AppendTrailer(b []byte, f *Flow, id uint16, head, payload []byte) []byte {
	size := len(head) + len(payload)
	pad := PadFor(size)
	b = append(b, make([]byte, pad)...)
	sum := c.begin(f, id, size+pad+ICRCSize, head)
	for _, part := range [...][]byte{head[BTHSize:], payload, b[len(b)-pad:]} {
		if len(part) > 0 {
			sum = crc32.Update(sum, crc32.IEEETable, part)
		}
	}
	return binary.LittleEndian.AppendUint32(b, sum)
}

// Check verifies a packet that [Packet.Parse] accepted. A UDP socket hides the
// IPv4 ID, so Check tries guess and then solves for the ID, which it returns.
// Every ID that the caller accepts weakens the check: all of them leave 16 bits.
func (c *ICRC) Check(f *Flow, guess uint16, packet []byte) (id uint16, ok bool) {
	end := len(packet) - ICRCSize
	sum := crc32.Update(c.begin(f, guess, len(packet), packet), crc32.IEEETable, packet[BTHSize:end])
	difference := sum ^ binary.LittleEndian.Uint32(packet[end:])
	if difference == 0 || !f.Src.Addr().Is4() {
		return guess, difference == 0
	}
	// A CRC is linear: run the difference back to where the ID lies. If the ID
	// alone was wrong, what remains fits in its two bytes.
	const idOffset = 4
	wrongBits := multiply(difference, c.rewind(ipv4Size-idOffset+udpSize+end))
	return guess ^ bits.ReverseBytes16(uint16(wrongBits)), wrongBits <= 0xffff
}

// Polynomials modulo the CRC's are held as the CRC holds them: bit 31 is x^0.
const (
	one      = 1 << 31
	inverseX = (crc32.IEEE^one)<<1 | 1
)

// rewind returns the factor that undoes distance zero bytes.
func (c *ICRC) rewind(distance int) uint32 {
	cached := &c.rewinds[distance/4%len(c.rewinds)]
	if cached.distance != distance {
		cached.distance, cached.factor = distance, one
		for n, power := 8*distance, uint32(inverseX); n > 0; n, power = n>>1, multiply(power, power) {
			if n&1 != 0 {
				cached.factor = multiply(cached.factor, power)
			}
		}
	}
	return cached.factor
}

func multiply(a, b uint32) (product uint32) {
	for ; a != 0; a <<= 1 {
		product ^= b & -(a >> 31)
		b = b>>1 ^ crc32.IEEE&-(b&1)
	}
	return product
}
