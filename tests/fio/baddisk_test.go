package fio

import (
	"bufio"
	"encoding/binary"
	"io"
	"net"
	"os"
	"path/filepath"
	"regexp"
	"sync"
	"testing"

	"github.com/rocedisk/rocedisk/tests/internal/harness"
)

// Each job meets one bad write in each of its passes, on a disk that holds the
// data of its earlier runs, and with its own fault giving errors all around:
// the conditions under which fio is known to pass on corruption.
func TestJobsFailOnADiskThatLosesOrCorruptsOneWrite(t *testing.T) {
	t.Parallel()
	for _, j := range jobs {
		for _, variant := range []string{"nbd", "file"} {
			t.Run(j.name+"/"+variant, func(t *testing.T) {
				t.Parallel()
				host := harness.Local(t)
				host.Binary = harness.StaticBinary(t) // the jobs are under test, not the binary
				s := newStand(host, harness.Host.AttachNBD, "--on-error", j.policy)
				bad := newBadDisk(t, harness.NBDSocket(t, s.client.Where))
				where := bad.uri
				if variant == "file" {
					where = host.NBDFUSE(bad.uri).Where
				}
				file := unpaced(t, harness.FioJobFile(j.name, where))
				run := func(harm harm, pass int) harness.Result {
					s.Run("rocedisk", "fault", "clear", s.server.Where)
					if j.name == "outage" {
						s.Run("rocedisk", "fault", "revoke", s.server.Where, "--range", "48M+1M")
						bad.plan(j.victim-mib, refuse, 2)
					} else {
						s.Run("rocedisk", s.faultCommands(j.name)[0]...)
					}
					bad.plan(j.victim, harm, pass)
					return s.With("ROCEDISK="+where).Try("fio", file)
				}

				if result := run(spare, 0); result.Status != 0 || bad.writes(j.victim) != j.passes {
					t.Fatalf("an honest disk saw %d passes of %s", bad.writes(j.victim), result)
				}
				notices := func(harm harm, pass int) {
					if result := run(harm, pass); result.Status == 0 || !verifyFailure.MatchString(result.Output()) {
						t.Errorf("%s in pass %d went unnoticed: %s", harm, pass, result)
					}
				}
				for pass := 1; pass <= j.passes; pass++ {
					notices(lose, pass)
				}
				notices(corrupt, 2)
			})
		}
	}
}

var verifyFailure = regexp.MustCompile(`verify failed|verify: bad|got pattern`)

// unpaced copies a job file without its rate limit, which only takes time here.
func unpaced(t *testing.T, file string) string {
	dir := t.TempDir()
	for _, name := range []string{filepath.Base(file), "target.inc"} {
		text := regexp.MustCompile(`(?m)^rate_iops=.*$`).ReplaceAllString(readFile(t, filepath.Join(filepath.Dir(file), name)), "")
		if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return filepath.Join(dir, filepath.Base(file))
}

type harm string

const (
	spare   harm = ""
	lose    harm = "a lost write"
	corrupt harm = "a flipped bit"
	refuse  harm = "a failed write" // sent to the revoked range at 48 MiB
)

// A badDisk relays NBD and harms chosen writes.
type badDisk struct {
	uri   string
	mu    sync.Mutex
	plans map[uint64]*plan
}

// A plan harms the write that covers an offset for the pass'th time.
type plan struct {
	harm       harm
	pass, seen int
}

func newBadDisk(t *testing.T, upstream string) *badDisk {
	socket := filepath.Join(t.TempDir(), "bad")
	listener, err := net.Listen("unix", socket)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { listener.Close() })
	d := &badDisk{uri: "nbd+unix:///?socket=" + socket, plans: make(map[uint64]*plan)}
	go func() {
		for client, err := listener.Accept(); err == nil; client, err = listener.Accept() {
			go d.relay(client, upstream)
		}
	}()
	return d
}

func (d *badDisk) plan(offset uint64, harm harm, pass int) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.plans[offset] = &plan{harm: harm, pass: pass}
}

func (d *badDisk) writes(offset uint64) int {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.plans[offset].seen
}

func (d *badDisk) relay(client net.Conn, upstream string) {
	defer client.Close()
	server, err := net.Dial("unix", upstream)
	if err != nil {
		return
	}
	defer server.Close()
	go func() {
		_, _ = io.Copy(client, server) // ends with either connection
		client.Close()
	}()
	in := bufio.NewReader(client)
	const clientFlagsSize = 4
	for _, err = io.CopyN(server, in, clientFlagsSize); err == nil; {
		var message []byte
		if message, err = readMessage(in); err == nil {
			_, err = server.Write(d.meddle(message))
		}
	}
}

// The layout of an NBD request. An option's header is shorter, and also ends
// with a length.
const (
	optionSize, requestSize    = 16, 28
	commandAt, offsetAt        = 7, 16
	writeCommand, flushCommand = 1, 3
)

func isOption(message []byte) bool { return string(message[:8]) == "IHAVEOPT" }

// readMessage reads an option or a request, with its data.
func readMessage(in *bufio.Reader) ([]byte, error) {
	header, err := in.Peek(optionSize)
	if err == nil && !isOption(header) {
		header, err = in.Peek(requestSize)
	}
	if err != nil {
		return nil, err
	}
	size := len(header)
	if isOption(header) || header[commandAt] == writeCommand {
		size += int(binary.BigEndian.Uint32(header[size-4:]))
	}
	message := make([]byte, size)
	_, err = io.ReadFull(in, message)
	return message, err
}

func (d *badDisk) meddle(message []byte) []byte {
	if isOption(message) || message[commandAt] != writeCommand {
		return message
	}
	start, data := binary.BigEndian.Uint64(message[offsetAt:]), message[requestSize:]
	d.mu.Lock()
	defer d.mu.Unlock()
	for offset, p := range d.plans {
		if offset < start || offset >= start+uint64(len(data)) {
			continue
		}
		if p.seen++; p.seen != p.pass {
			continue
		}
		switch p.harm {
		case lose: // a flush succeeds in its place
			message = message[:requestSize]
			message[commandAt] = flushCommand
			clear(message[offsetAt:])
		case corrupt:
			data[len(data)-1] ^= 1
		case refuse:
			binary.BigEndian.PutUint64(message[offsetAt:], 48*mib)
		}
	}
	return message
}
