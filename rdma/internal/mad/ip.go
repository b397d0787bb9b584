package mad

import (
	"encoding/binary"
	"net/netip"
)

// IPHeaderSize is how much of a REQ's private data the IP addressing takes.
const IPHeaderSize = 36

// tcpPortSpace holds the services that librdmacm calls RDMA_PS_TCP.
const tcpPortSpace = 0x0106 << 16

// ServiceID returns the service of a port.
func ServiceID(port uint16) uint64 { return tcpPortSpace | uint64(port) }

// Port returns the port that a REQ asks for, or false if the REQ is of another
// port space or its addressing is of an unknown version.
func (m *Message) Port() (uint16, bool) {
	port := uint16(m.ServiceID)
	return port, m.ServiceID == ServiceID(port) && m.Private[0] == 0
}

// AppendIPHeader appends the addressing that opens a REQ's private data.
func AppendIPHeader(b []byte, source netip.AddrPort, destination netip.Addr) []byte {
	version := byte(6)
	if destination.Is4() {
		version = 4
	}
	b = binary.BigEndian.AppendUint16(append(b, 0, version<<4), source.Port())
	for _, addr := range []netip.Addr{source.Addr(), destination} {
		// Unlike in a GID, only zeros precede an IPv4 address.
		b = append(append(b, make([]byte, 16-addr.BitLen()/8)...), addr.AsSlice()...)
	}
	return b
}
