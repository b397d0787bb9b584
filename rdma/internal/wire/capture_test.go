package wire

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/gopacket/gopacket/pcapgo"
)

// A datagram is a RoCEv2 packet with what its ICRC covers of the IP and UDP headers.
type datagram struct {
	flow   Flow
	id     uint16
	packet []byte
}

// parseIP returns the RoCEv2 packet in an IP datagram, if there is one.
func parseIP(ip []byte) (d datagram, ok bool) {
	be := binary.BigEndian
	var src, dst netip.Addr
	switch {
	case ip[0] == 0x45 && ip[9] == protocolUDP:
		src, dst, d.id = netip.AddrFrom4([4]byte(ip[12:])), netip.AddrFrom4([4]byte(ip[16:])), be.Uint16(ip[4:])
	case ip[0]>>4 == 6 && ip[6] == protocolUDP:
		src, dst = netip.AddrFrom16([16]byte(ip[8:])), netip.AddrFrom16([16]byte(ip[24:]))
	default:
		return d, false
	}
	udp := ip[Overhead(src)-udpSize:]
	d.flow = Flow{Src: netip.AddrPortFrom(src, be.Uint16(udp)), Dst: netip.AddrPortFrom(dst, be.Uint16(udp[2:]))}
	d.packet = udp[udpSize:be.Uint16(udp[4:])]
	return d, d.flow.Dst.Port() == Port
}

func readCapture(t testing.TB, name string) (datagrams []datagram) {
	t.Helper()
	const ethernetSize = 14
	file, err := os.ReadFile(filepath.Join("testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	reader, err := pcapgo.NewReader(bytes.NewReader(file))
	if err != nil {
		t.Fatal(err)
	}
	for {
		frame, _, err := reader.ReadPacketData()
		if errors.Is(err, io.EOF) && len(datagrams) > 0 {
			return datagrams
		}
		if err != nil {
			t.Fatalf("%s, after %d packets: %v", name, len(datagrams), err)
		}
		if d, ok := parseIP(frame[ethernetSize:]); ok {
			datagrams = append(datagrams, d)
		}
	}
}

func encode(f *Flow, id uint16, h Header, payload []byte) []byte {
	head := h.Append(nil, len(payload))
	return slices.Concat(head, payload, new(ICRC).AppendTrailer(nil, f, id, head, payload, nil))
}

func TestCapturesDecodeReencodeAndVerify(t *testing.T) {
	paths, err := filepath.Glob("testdata/*.pcap")
	if err != nil || len(paths) == 0 {
		t.Fatalf("no captures: %v", err)
	}
	var icrc ICRC
	for _, path := range paths {
		name := filepath.Base(path)
		t.Run(name, func(t *testing.T) {
			for i, d := range readCapture(t, name) {
				var p Packet
				if err := p.Parse(d.packet); err != nil || !p.Opcode.Known() || !p.InDefaultPartition() {
					t.Fatalf("packet %d: %v, %+v", i, err, p.Header)
				}
				sound, again := name != "udp-bad-icrc.pcap" || i >= 3, encode(&d.flow, d.id, p.Header, p.Payload)
				if end := len(again) - ICRCSize; !bytes.HasPrefix(d.packet, again[:end]) || bytes.Equal(again, d.packet) != sound {
					t.Errorf("packet %d re-encodes as\n%x, from\n%x", i, again, d.packet)
				}
				for _, guess := range []uint16{d.id, 0} {
					if id, ok := icrc.Check(&d.flow, guess, d.packet, nil); (ok && id == d.id) != sound {
						t.Errorf("packet %d with ID %d, guessed as %d: Check gives %d, %v", i, d.id, guess, id, ok)
					}
				}
			}
		})
	}
}

// A round trip would not notice two fields that are swapped both ways.
func TestCapturedFieldsHaveTheirKnownValues(t *testing.T) {
	type fields struct {
		opcode   Opcode
		psn      PSN
		length   uint32
		syndrome Syndrome
		payload  int
	}
	for name, want := range map[string][]fields{
		"psn-wrap.pcap": {
			{WriteFirst, 0xfffffe, 4096, 0, 1024}, {WriteMiddle, 0xffffff, 0, 0, 1024}, {WriteMiddle, 0, 0, 0, 1024},
			{WriteLast, 1, 0, 0, 1024}, {Acknowledge, 1, 0, ACK, 0}, {ReadRequest, 2, 2048, 0, 0},
			{ReadResponseFirst, 2, 0, ACK, 1024}, {ReadResponseLast, 3, 0, ACK, 1024},
		},
		"bad-rkey-write.pcap": {{WriteOnly, 0x100, 64, 0, 64}, {Acknowledge, 0x100, 0, NAKRemoteAccess, 0}},
		"access-qp.pcap":      {{WriteOnly, 0x100, 64, 0, 64}, {Acknowledge, 0x100, 0, NAKInvalidRequest, 0}},
		"send-too-long.pcap":  {{SendOnly, 0x100, 0, 0, 64}, {Acknowledge, 0x100, 0, NAKRemoteOp, 0}},
	} {
		var got []fields
		for _, d := range readCapture(t, name) {
			var p Packet
			if err := p.Parse(d.packet); err != nil {
				t.Fatal(err)
			}
			got = append(got, fields{p.Opcode, p.PSN, p.Length, p.Syndrome, len(p.Payload)})
		}
		if !slices.Equal(got, want) {
			t.Errorf("%s holds\n%v, want\n%v", name, got, want)
		}
	}
}
