package simulation

import (
	"bytes"
	"fmt"
	"slices"
	"testing"
)

// A model is what the bytes of a disk may be. It takes outcomes in the order in
// which their requests were submitted, which is the order that the client keeps.
type model struct {
	certain []byte
	// doubts are the failed writes that may have landed, as far as no later
	// request has covered them.
	doubts []doubt
}

type doubt struct {
	offset int
	data   []byte
}

// wrote takes an acknowledged write.
func (m *model) wrote(offset int, data []byte) {
	copy(m.certain[offset:], data)
	var left []doubt
	for _, d := range m.doubts {
		if before := min(offset-d.offset, len(d.data)); before > 0 {
			left = append(left, doubt{d.offset, d.data[:before]})
		}
		if skip := max(offset+len(data)-d.offset, 0); skip < len(d.data) {
			left = append(left, doubt{d.offset + skip, d.data[skip:]})
		}
	}
	m.doubts = left
}

// mayHaveWritten takes a failed write, any of whose bytes may have landed.
func (m *model) mayHaveWritten(offset int, data []byte) {
	m.doubts = append(m.doubts, doubt{offset, data})
}

// read checks a successful read, which settles the doubts about its range: what
// has not landed by now never may.
func (m *model) read(offset int, data []byte) error {
	if certain := m.certain[offset:][:len(data)]; !bytes.Equal(data, certain) {
		for i, got := range data {
			at := offset + i
			explains := func(d doubt) bool { return at >= d.offset && at < d.offset+len(d.data) && d.data[at-d.offset] == got }
			if got != certain[i] && !slices.ContainsFunc(m.doubts, explains) {
				return fmt.Errorf("wrong data from its byte %d on: %.8x, where the disk holds %.8x", i, data[i:], certain[i:])
			}
		}
	}
	m.wrote(offset, data)
	return nil
}

func TestModel(t *testing.T) {
	for name, c := range map[string]struct {
		reads []string
		ok    bool
	}{
		"the failed write did not land":   {[]string{"aacaaa"}, true},
		"it landed in part":               {[]string{"abcaba", "abcaba"}, true},
		"an acknowledged write is lost":   {[]string{"aaaaaa"}, false},
		"it landed on newer data":         {[]string{"abbbba"}, false},
		"it landed outside its range":     {[]string{"abcbbb"}, false},
		"it landed after a read":          {[]string{"aacaaa", "aacbaa"}, false},
		"it was seen, and then went away": {[]string{"abcbba", "aacaaa"}, false},
	} {
		m := model{certain: []byte("aaaaaa")}
		m.mayHaveWritten(1, []byte("bbbb"))
		m.wrote(2, []byte("c"))
		if failed := slices.ContainsFunc(c.reads, func(data string) bool { return m.read(0, []byte(data)) != nil }); failed == c.ok {
			t.Errorf("%s: accepted is %v", name, !failed)
		}
	}
}
