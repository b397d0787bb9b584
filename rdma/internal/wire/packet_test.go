package wire

import (
	"bytes"
	"errors"
	"testing"
)

func TestHeaderLayouts(t *testing.T) {
	const (
		reth      = "0102030405060708 090a0b0c 0d0e0f10"
		atomicETH = "0102030405060708 090a0b0c 1112131415161718 2122232425262728"
		aeth      = "1f 313233"
		imm       = "41424344"
	)
	full := Header{
		Solicited: true, AckReq: true, PKey: DefaultPKey, DestQP: 0xa1a2a3, PSN: 0xb1b2b3,
		Addr: 0x0102030405060708, RKey: 0x090a0b0c, Length: 0x0d0e0f10, SwapAdd: 0x1112131415161718, Compare: 0x2122232425262728,
		Syndrome: ACK, MSN: 0x313233, Imm: 0x41424344, Original: 0x5152535455565758,
		FlushFlags: FlushWholeMR | FlushPersistent, QKey: 0x80010000, SourceQP: 0x616263,
	}
	for op, extensions := range map[Opcode]string{
		0x00: "", 0x01: "", 0x02: "", 0x03: imm, 0x04: "", 0x05: imm,
		0x06: reth, 0x07: "", 0x08: "", 0x09: imm, 0x0a: reth, 0x0b: reth + imm,
		0x0c: reth, 0x0d: aeth, 0x0e: "", 0x0f: aeth, 0x10: aeth,
		0x11: aeth, 0x12: aeth + "5152535455565758", 0x13: atomicETH, 0x14: atomicETH,
		0x16: imm, 0x17: imm, 0x1c: "00000012" + reth, 0x1d: reth, 0x64: "80010000 00 616263",
	} {
		full.Opcode = op
		want := append([]byte{byte(op)}, fromHex(t, "b0 ffff 00 a1a2a3 80 b1b2b3"+extensions)...)
		if got := full.Append(nil, 1); !op.Known() || !bytes.Equal(got, want) {
			t.Errorf("%v encodes as %x, want %x", op, got, want)
		}
		var p Packet
		err := p.Parse(append(bytes.Clone(want), 'x', 0, 0, 0, 1, 2, 3, 4))
		if got := p.Append(nil, 1); err != nil || !bytes.Equal(got, want) || string(p.Payload) != "x" {
			t.Errorf("%v decodes as %+v, %v", op, p, err)
		}
	}
}

func TestParseRefusals(t *testing.T) {
	for name, c := range map[string]struct {
		packet string
		want   error
	}{
		"empty":                {"", ErrShort},
		"no room for the ICRC": {"0400ffff 00000011 00000005 000000", ErrShort},
		"cut RETH":             {"0a00ffff 00000011 00000005 0102030405060708 090a0b0c 00000000", ErrShort},
		"pad with no payload":  {"0410ffff 00000011 00000005 00000000", ErrShort},
		"version 1":            {"0401ffff 00000011 00000005 00000000", ErrVersion},
	} {
		if err := new(Packet).Parse(fromHex(t, c.packet)); !errors.Is(err, c.want) {
			t.Errorf("%s: got %v, want %v", name, err, c.want)
		}
	}
}

func TestPartitionKeys(t *testing.T) {
	for key, want := range map[uint16]bool{0xffff: true, 0x7fff: true, 0: false, 0x8000: false, 0xfffe: false} {
		if got := (&Header{PKey: key}).InDefaultPartition(); got != want {
			t.Errorf("P_Key %#x matches: %v", key, got)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, name := range []string{"atomics.pcap", "zero-length.pcap", "rping.pcap", "flush.pcap"} {
		for _, d := range readCapture(f, name) {
			f.Add(d.packet)
		}
	}
	f.Fuzz(func(t *testing.T, b []byte) {
		var p, again Packet
		if p.Parse(b) != nil {
			return
		}
		if size := len(p.Append(nil, 0)) + len(p.Payload) + p.Pad + ICRCSize; size != len(b) || p.DestQP != PeekDestQP(b) {
			t.Fatalf("%d bytes decode as %d: %+v", len(b), size, p)
		}
		var icrc ICRC
		if id, ok := icrc.Check(&flow4, 0, b, nil); ok {
			if exact, ok := icrc.Check(&flow4, id, b, nil); !ok || exact != id {
				t.Fatalf("the solved ID %d does not verify", id)
			}
		}
		encoded := encode(&flow4, 0, p.Header, p.Payload)
		if err := again.Parse(encoded); err != nil || again.Header != p.Header || !bytes.Equal(again.Payload, p.Payload) {
			t.Fatalf("%+v comes back as %+v, %v", p, again, err)
		}
		if id, ok := icrc.Check(&flow4, 0, encoded, nil); !ok || id != 0 {
			t.Fatalf("our own ICRC gives %d, %v", id, ok)
		}
	})
}
