package transmission

import (
	"slices"
	"testing"

	"pgregory.net/rapid"
)

func TestArenaLendsNoByteTwice(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		var shared budget
		a, err := newArena(&shared)
		if err != nil {
			t.Fatal(err)
		}
		defer a.close()
		var lent []span
		t.Repeat(map[string]func(*rapid.T){
			"take": func(t *rapid.T) {
				n := rapid.IntRange(1, MaxPayload).Draw(t, "size")
				s, ok := a.take(n)
				if !ok {
					if len(lent) == 0 {
						t.Fatal("an empty arena refused")
					}
					return
				}
				overlaps := func(o span) bool { return o.start < s.end && s.start < o.end }
				if s.end-s.start < n || slices.ContainsFunc(lent, overlaps) {
					t.Fatalf("lent %v beside %v", s, lent)
				}
				a.memory[s.end-1] = 1
				lent = append(lent, s)
			},
			"give": func(t *rapid.T) {
				if len(lent) == 0 {
					t.Skip()
				}
				i := rapid.IntRange(0, len(lent)-1).Draw(t, "buffer")
				a.give(lent[i])
				lent = slices.Delete(lent, i, i+1)
			},
			"shrink": func(*rapid.T) { a.shrink() },
			"": func(t *rapid.T) {
				for _, s := range lent {
					if s.end > ownShare+int(shared.borrowed.Load()) || a.memory[s.end-1] != 1 {
						t.Fatalf("%v is not paid for, or lost its data", s)
					}
				}
			},
		})
		for _, s := range lent {
			a.give(s)
		}
		a.shrink()
		a.shrink()
		if !slices.Equal(a.free, []span{{0, MaxPayload}}) || shared.borrowed.Load() != 0 {
			t.Fatalf("left with free %v and %d bytes borrowed", a.free, shared.borrowed.Load())
		}
	})
}
