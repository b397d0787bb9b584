package udp

import (
	"encoding/binary"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rocedisk/rocedisk/rdma/internal/wire"
)

// MaxTrain is the most segments in one GSO send. Segment i has the IPv4 ID i.
const MaxTrain = 64

const (
	maxTrainBytes = 65000 // with its IP and UDP headers a train must fit in 64 KiB
	maxTrains     = 64
	maxVectors    = 1024
	// batchBytes keeps a payload in the cache from its CRC to the kernel's copy.
	batchBytes = 256 << 10
	// gatherThreshold is the payload size from which a vector of its own costs
	// the kernel less than a copy costs us.
	gatherThreshold = 2048
	// sendPatience is how long one flush waits for room before it drops packets.
	sendPatience = 2 * time.Millisecond
)

// A train is the packets of one send: all of one size, but for a shorter last one.
type train struct {
	flow        *wire.Flow
	segmentSize int
	segments    int
	bytes       int
	firstVector int
	name        [unix.SizeofSockaddrInet6]byte
	control     [controlSize]byte
}

type sender struct {
	gso      bool
	failures uint64

	trains      [maxTrains]train
	trainCount  int
	vectors     [maxVectors]unix.Iovec
	vectorCount int
	queuedBytes int
	// copied holds headers, trailers and small payloads. Those that are adjacent
	// there share a vector.
	copied       [batchBytes]byte
	copiedBytes  int
	endsInCopied bool

	outgoing [maxTrains]mmsghdr
}

// trainFor returns the train that a packet can join, or nil.
func (s *sender) trainFor(flow *wire.Flow, size int) *train {
	if !s.gso || s.trainCount == 0 {
		return nil
	}
	t := &s.trains[s.trainCount-1]
	if t.flow != flow || size > t.segmentSize || t.bytes != t.segments*t.segmentSize ||
		t.segments == MaxTrain || t.bytes+size > maxTrainBytes {
		return nil
	}
	return t
}

// Reserve makes room for a packet of size bytes, and returns the IPv4 ID that
// it will have if it is the next one queued.
func (s *Socket) Reserve(flow *wire.Flow, size int) uint16 {
	if t := s.trainFor(flow, size); t != nil {
		return uint16(t.segments)
	}
	// Keep room for a whole train, so that none is cut short by a flush.
	if s.trainCount == maxTrains || s.vectorCount+2*MaxTrain+1 > maxVectors || s.queuedBytes+maxTrainBytes > batchBytes {
		s.Flush()
	}
	return 0
}

// Queue adds the packet that Reserve made room for. It copies head and trailer,
// but payload and flow must stay unchanged until the next Flush. If reading
// payload faults, nothing is queued.
func (s *Socket) Queue(flow *wire.Flow, head, payload, trailer []byte) {
	size := len(head) + len(payload) + len(trailer)
	front := append(s.unused(), head...)
	if len(payload) < gatherThreshold {
		front, payload = append(front, payload...), nil
	}
	t := s.trainFor(flow, size)
	if t == nil {
		t = &s.trains[s.trainCount]
		t.flow, t.segmentSize, t.segments, t.bytes, t.firstVector = flow, size, 0, 0, s.vectorCount
		s.trainCount++
		s.endsInCopied = false
	}
	t.segments++
	t.bytes += size
	s.queuedBytes += size
	s.addCopied(front)
	if len(payload) > 0 {
		s.addVector(payload)
		s.endsInCopied = false
	}
	s.addCopied(append(s.unused(), trailer...))
}

func (s *sender) addVector(b []byte) {
	s.vectors[s.vectorCount] = unix.Iovec{Base: &b[0], Len: uint64(len(b))}
	s.vectorCount++
}

func (s *sender) unused() []byte { return s.copied[s.copiedBytes:s.copiedBytes] }

// addCopied adds bytes that have been appended to unused.
func (s *sender) addCopied(b []byte) {
	s.copiedBytes += len(b)
	if s.endsInCopied {
		s.vectors[s.vectorCount-1].Len += uint64(len(b))
		return
	}
	s.addVector(b)
	s.endsInCopied = true
}

// Flush sends what is queued. A packet that cannot be sent is counted and lost,
// as on any link.
func (s *Socket) Flush() {
	end := s.vectorCount
	for i := s.trainCount - 1; i >= 0; i-- {
		t := &s.trains[i]
		s.outgoing[i].set(s.appendName(t.name[:0], t.flow), s.vectors[t.firstVector:end], s.appendControl(t.control[:0], t))
		end = t.firstVector
	}
	waited := false
	for sent := 0; sent < s.trainCount; {
		n, errno := sendmmsg(s.fd, s.outgoing[sent:s.trainCount])
		switch {
		case errno == 0:
			sent += n
		case errno == unix.EAGAIN && !waited:
			waited = true
			ppoll([]unix.PollFd{{Fd: int32(s.fd), Events: unix.POLLOUT}}, sendPatience)
		default:
			t := &s.trains[sent]
			if t.refusedGSO(errno) {
				s.gso = false // the resends go singly
			}
			s.failures += uint64(t.segments)
			sent++
		}
	}
	clear(s.vectors[:s.vectorCount]) // let go of the callers' memory
	s.trainCount, s.vectorCount, s.queuedBytes, s.copiedBytes = 0, 0, 0, 0
}

// refusedGSO reports whether a train failed for being one. Older kernels also
// give EINVAL for segments that are too large for the route.
func (t *train) refusedGSO(errno unix.Errno) bool {
	if t.segments == 1 || errno != unix.EINVAL {
		return t.segments > 1 && errno == unix.EIO
	}
	peer := t.flow.Dst.Addr()
	_, mtu, err := Route(peer)
	return err == nil && t.segmentSize+wire.Overhead(peer) <= mtu
}

// SendFailures returns how many packets the kernel has refused.
func (s *Socket) SendFailures() uint64 { return s.failures }

// appendName appends the flow's destination as a sockaddr of the socket's family.
func (s *Socket) appendName(b []byte, flow *wire.Flow) []byte {
	ne := binary.NativeEndian
	if s.addr.Addr().Is4() {
		ip := flow.Dst.Addr().As4()
		b = binary.BigEndian.AppendUint16(ne.AppendUint16(b, unix.AF_INET), flow.Dst.Port())
		return ne.AppendUint64(append(b, ip[:]...), 0)
	}
	ip := flow.Dst.Addr().As16()
	b = binary.BigEndian.AppendUint16(ne.AppendUint16(b, unix.AF_INET6), flow.Dst.Port())
	return ne.AppendUint32(append(ne.AppendUint32(b, 0), ip[:]...), flow.Scope)
}

func (s *Socket) appendControl(b []byte, t *train) []byte {
	var data [unix.SizeofInet6Pktinfo]byte
	switch {
	case s.wildcard && s.addr.Addr().Is4():
		*(*[4]byte)(data[4:]) = t.flow.Src.Addr().As4() // ipi_spec_dst
		b = appendControlMessage(b, unix.IPPROTO_IP, unix.IP_PKTINFO, data[:unix.SizeofInet4Pktinfo])
	case s.wildcard:
		*(*[16]byte)(data[:]) = t.flow.Src.Addr().As16()
		b = appendControlMessage(b, unix.IPPROTO_IPV6, unix.IPV6_PKTINFO, data[:])
	}
	if t.segments > 1 {
		binary.NativeEndian.PutUint16(data[:], uint16(t.segmentSize))
		b = appendControlMessage(b, unix.IPPROTO_UDP, unix.UDP_SEGMENT, data[:2])
	}
	return b
}

func appendControlMessage(b []byte, level, kind uint32, data []byte) []byte {
	ne := binary.NativeEndian
	end := len(b) + unix.CmsgSpace(len(data))
	b = ne.AppendUint32(ne.AppendUint32(ne.AppendUint64(b, uint64(unix.CmsgLen(len(data)))), level), kind)
	return append(b, data...)[:end]
}
