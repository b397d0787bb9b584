package api

import (
	"math"
	"strings"
	"testing"
	"time"
)

func TestFaultSpec(t *testing.T) {
	for want, spec := range map[string]FaultSpec{
		"revoke read,flush 1+2 rate 0.1% count 3 after 2s": {
			Kind: FaultRevoke, Offset: 1, Length: 2, Ops: []FaultOp{OpRead, OpFlush}, Rate: 0.001, Count: 3, After: Duration(2 * time.Second),
		},
		"link drop 100% dup 7% delay 1ms": {Kind: FaultLink, Drop: 1, Duplicate: 0.07, Delay: Duration(time.Millisecond)},
	} {
		if err := spec.Check(); err != nil || spec.String() != want {
			t.Errorf("got %q, %v; want %q", spec, err, want)
		}
	}
	for want, spec := range map[string]FaultSpec{
		"kind of fault":     {},
		"belong to revoke":  {Kind: FaultRekey, Length: 1},
		"belong to link":    {Kind: FaultRevoke, Drop: 1},
		"do nothing":        {Kind: FaultLink, Seed: 1},
		"negative":          {Kind: FaultRevoke, For: -1},
		"too long":          {Kind: FaultLink, Delay: Duration(time.Minute)},
		"101% is not":       {Kind: FaultRevoke, Rate: 1.01},
		"NaN% is not":       {Kind: FaultLink, Corrupt: math.NaN()},
		"cannot be revoked": {Kind: FaultRevoke, Ops: []FaultOp{"trim"}},
	} {
		if err := spec.Check(); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%+v gave %v, want an error with %q", spec, err, want)
		}
	}
}
