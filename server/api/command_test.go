package api

import (
	"encoding/hex"
	"strings"
	"testing"
)

func TestWireForms(t *testing.T) {
	for want, got := range map[string][]byte{
		"0200000000000000" + "0000000000000001" + "0000000000001000" + "0000000100000000": Command{CommandTrim, 1, 4096, 1 << 32}.Append(nil),
		"0300000000000000" + "0000000000000102" + "6e6f":                                  Reply{ReplyFailed, 258, "no"}.Append(nil),
	} {
		if hex.EncodeToString(got) != want {
			t.Errorf("got %x, want %s", got, want)
		}
	}
	if size := len(Reply{Cause: strings.Repeat("x", 1000)}.Append(nil)); size != MaxReplySize {
		t.Errorf("a long reply has %d bytes", size)
	}
}

func FuzzSends(f *testing.F) {
	f.Add(Command{CommandZero, 1, 2, 3}.Append(nil))
	f.Add([]byte{1})
	f.Fuzz(func(t *testing.T, wire []byte) {
		if command, err := ParseCommand(wire); err == nil {
			if again, _ := ParseCommand(command.Append(nil)); again != command {
				t.Fatalf("%+v became %+v", command, again)
			}
		}
		if reply, err := ParseReply(wire); err == nil && len(wire) <= MaxReplySize {
			if again, _ := ParseReply(reply.Append(nil)); again != reply {
				t.Fatalf("%+v became %+v", reply, again)
			}
		}
	})
}
