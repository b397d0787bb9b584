package capture

import (
	"errors"
	"io"
	"os"
	"path/filepath"
	"testing"
	"testing/synctest"
	"time"

	"github.com/gopacket/gopacket/layers"
	"github.com/gopacket/gopacket/pcapgo"
)

func TestDatagramsReachTheFileBeforeClose(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		path, at := filepath.Join(t.TempDir(), "pcap"), time.Unix(1, 2)
		capture, err := Create(path)
		if err != nil {
			t.Fatal(err)
		}
		defer capture.Close()
		capture.WriteDatagram(at, []byte("datagram"))
		time.Sleep(2 * flushDelay)

		file, err := os.Open(path)
		if err != nil {
			t.Fatal(err)
		}
		defer file.Close()
		reader, err := pcapgo.NewReader(file)
		if err != nil || reader.LinkType() != layers.LinkTypeRaw {
			t.Fatalf("header: %v, %v", reader, err)
		}
		if data, info, err := reader.ReadPacketData(); string(data) != "datagram" || !info.Timestamp.Equal(at) {
			t.Errorf("read %q at %v: %v", data, info.Timestamp, err)
		}
		if _, _, err := reader.ReadPacketData(); !errors.Is(err, io.EOF) {
			t.Errorf("after the only packet: %v", err)
		}
	})
}

func TestAFullDiskIsReported(t *testing.T) {
	if _, err := Create("/dev/full"); err == nil {
		t.Error("no error")
	}
}
