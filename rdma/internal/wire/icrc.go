package wire

import (
	"encoding/binary"
	"hash/crc32"
	"math/bits"

	"github.com/rocedisk/rocedisk/rdma/internal/crc"
)

// hash/crc32 uses carry-less multiplication for 64 bytes or more, in steps of
// 16, and a table for the rest. On a busy host that table is out of the cache,
// and the headers would cost a quarter as much as a full payload.
const (
	foldMinimum = 64
	foldStep    = 16
)

// An ICRC makes and checks invariant CRCs without allocating. The zero value
// is ready, and is for one goroutine at a time.
type ICRC struct {
	body crc.Summer
	// masked holds foldMinimum zeroes, and then the start of the packet in hand.
	masked  [3 * foldMinimum]byte
	rewinds [64]struct {
		distance int
		factor   uint32
	}
}

// sum returns the CRC through head, the start of a packet of size bytes.
func (c *ICRC) sum(f *Flow, id uint16, size int, head, ahead []byte) uint32 {
	// Eight 0xFF bytes stand in for InfiniBand's local route header. The first
	// four only clear the CRC's register, and a clear register ignores zeroes:
	// so any number of those can take their place, to make a length that folds.
	b := append(c.masked[:foldMinimum], 0xff, 0xff, 0xff, 0xff)
	b = f.appendHeaders(b, id, size, 0xff, 0xff)
	bth, copied := len(b), BTHSize+(len(head)-BTHSize)%foldMinimum
	b = append(b, head[:copied]...)
	b[bth+4] = 0xff
	const clearRegister = 0xffffffff
	sum := crc32.Update(clearRegister, crc32.IEEETable, b[len(b)-max(foldMinimum, (len(b)-foldMinimum+foldStep-1)&-foldStep):])
	return c.body.Update(sum, head[copied:], ahead)
}

// AppendTrailer appends to b the pad and the ICRC of the packet made of head
// and then payload, sent with the IPv4 ID id. The head holds at least the BTH.
// Meanwhile ahead, which may be nil, is fetched into the cache.
func (c *ICRC) AppendTrailer(b []byte, f *Flow, id uint16, head, payload, ahead []byte) []byte {
	size := len(head) + len(payload)
	pad := PadFor(size)
	b = append(b, make([]byte, pad)...)
	sum := c.body.Update(c.sum(f, id, size+pad+ICRCSize, head, nil), payload, ahead)
	return binary.LittleEndian.AppendUint32(b, c.body.Update(sum, b[len(b)-pad:], nil))
}

// Check verifies a packet that [Packet.Parse] accepted. A UDP socket hides the
// IPv4 ID, so Check tries guess and then solves for the ID, which it returns.
// Every ID that the caller accepts weakens the check: all of them leave 16 bits.
// It takes ahead as AppendTrailer does.
func (c *ICRC) Check(f *Flow, guess uint16, packet, ahead []byte) (id uint16, ok bool) {
	end := len(packet) - ICRCSize
	difference := c.sum(f, guess, len(packet), packet[:end], ahead) ^ binary.LittleEndian.Uint32(packet[end:])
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
