package ladder

import (
	"encoding/xml"
	"regexp"
	"strings"
	"testing"
	"unicode"

	"github.com/rocedisk/rocedisk/cmd/rocedisk/internal/lab/experiment"
	"github.com/rocedisk/rocedisk/cmd/rocedisk/internal/lab/scenario"
)

func record(t *testing.T, s *scenario.Scenario) *experiment.Record {
	t.Helper()
	r, err := experiment.Run(t.Context(), s)
	if err != nil {
		t.Fatal(err)
	}
	return r
}

func TestText(t *testing.T) {
	s, err := scenario.Parse("title Two\ndrop ack\nwrite 1K\nwrite 1K at 1K\nnote at lost: The next ACK will cover this one too.\nexpect packets 3")
	if err != nil {
		t.Fatal(err)
	}
	const want = `Two

    time requester                                      responder
    0 µs ○ post WR 1 RDMA_WRITE 1 KiB                           │
         ○ post WR 2 RDMA_WRITE 1 KiB                           │
         ├─ Write Only PSN 100, 1 KiB at 0 ────────────────────►│
         ├─ Write Only PSN 101, 1 KiB at 1024 ─────────────────►│
   11 µs │ lost ╳───────────────────────────────── ACK PSN 100 ─┤ « The next ACK will cover this one
   12 µs │◄─────────────────────────────────────── ACK PSN 101 ─┤   too.
   23 µs ● CQE WR 1 SUCCESS                                     │
         ● CQE WR 2 SUCCESS                                     │

requester counters: sent_pkts=2
responder counters: sent_pkts=2 rx_write_requests=2
✗ line 6: expect packets 3
    expected: 3
    got:      4
`
	if got := Text(record(t, s), false); got != want {
		t.Errorf("got\n%s\nwant\n%s", got, want)
	}
}

var colours = regexp.MustCompile("\x1b\\[[0-9]+m")

// FuzzScenario takes any file through the parser, the engine and both views.
func FuzzScenario(f *testing.F) {
	for _, b := range scenario.Builtins() {
		f.Add(b.Text)
	}
	f.Add("title <script>&\x1b[2J\"\ufffe" + strings.Repeat("界", 55) + "\nwrite 1\nnote at post: </text>\x07" + strings.Repeat("界x", 90))
	f.Add("first-psn 16777210\nmtu 256\nduplicate every packet\ncorrupt 30%\ndelay every packet by 60s\ntimeout 31\nrecv 1\n" +
		"write 300 at 1M imm 4294967295\ncompare-swap 18446744073709551615 to 18446744073709551615")
	f.Add("rnr-timer 0\nsend 1K\nduplicate every rnr\ndelay every rnr by 1us\ncorrupt every rnr\nfirst-psn 16777215")
	f.Fuzz(func(t *testing.T, file string) {
		text, err := scenario.Read(strings.NewReader(file))
		if err != nil {
			return
		}
		s, err := scenario.Parse(text)
		if err != nil {
			if strings.ContainsFunc(err.Error(), unicode.IsControl) {
				t.Errorf("the error is not one plain line: %q", err)
			}
			return
		}
		r := record(t, s)
		plain := Text(r, false)
		if coloured := Text(r, true); coloured == plain || colours.ReplaceAllString(coloured, "") != plain {
			t.Error("colour must change the colours and nothing else")
		}
		for line := range strings.SplitSeq(plain, "\n") {
			if columns(line) > Columns || strings.ContainsFunc(line, unicode.IsControl) {
				t.Errorf("too wide, or not plain text: %q", line)
			}
		}
		var svg struct {
			Steps []struct{} `xml:"g"`
		}
		if err := xml.Unmarshal(Slide(r).XML(), &svg); err != nil || len(svg.Steps) != len(r.Steps) {
			t.Errorf("the SVG has %d of %d steps: %v", len(svg.Steps), len(r.Steps), err)
		}
	})
}
