package cli

import (
	"testing"

	"github.com/rocedisk/rocedisk/server/api"
)

func TestParseRegion(t *testing.T) {
	for text, want := range map[string]api.RegionSpec{
		"a=1G":                            {Name: "a", Size: 1 << 30},
		"1G,":                             {Name: "disk", Size: 1 << 30},
		" a = 1 GiB , RO , File = X y \r": {Name: "a", Size: 1 << 30, File: "X y", ReadOnly: true},
		"a=,file=x=y":                     {Name: "a", File: "x=y"},
	} {
		if got, err := parseRegion(text, "disk"); got != want || err != nil {
			t.Errorf("%q is %+v, %v; want %+v", text, got, err, want)
		}
	}
	for _, text := range []string{"", "a", "a=", "a=0", "=1G", "a b=1G", "a=1,5G", "a=1G,rw", "a=1G,ro=no", "a=1G,file=", "a=1G,file=x,file=y"} {
		if got, err := parseRegion(text, "disk"); err == nil {
			t.Errorf("%q is taken as %+v", text, got)
		}
	}
}

func FuzzParseRegion(f *testing.F) {
	f.Add("a=1G,file=x,ro")
	f.Fuzz(func(t *testing.T, text string) {
		spec, err := parseRegion(text, "disk")
		if err == nil && (api.CheckRegionName(spec.Name) != nil || spec.Size < 0 || spec.Size == 0 && spec.File == "") {
			t.Errorf("%q is taken as %+v", text, spec)
		}
	})
}

func TestListenAddress(t *testing.T) {
	for text, want := range map[string]string{
		"192.0.2.1": "192.0.2.1:4791", " LocalHost : 0 ": "LocalHost:0", ":80": ":80", "80": "127.0.0.1:80",
		"::1": "[::1]:4791", "[::1]": "[::1]:4791", "[::]:1": "[::]:1", "[fe80::1%Eth0]:1": "[fe80::1%Eth0]:1",
		"": "", "host:": "", "host:65536": "", "host:http": "", "http://host:1": "", "a:b:c": "", "host/disk": "",
	} {
		if got, err := listenAddress("listen", text, 4791); got != want || (err != nil) != (want == "") {
			t.Errorf("%q is %q, %v; want %q", text, got, err, want)
		}
	}
}

func TestNBDStaysOnLoopbackUnlessInsecure(t *testing.T) {
	for address, open := range map[string]bool{
		"unix:/x": false, "127.0.0.1:0": false, "[::1]:10809": false,
		":10809": true, "0.0.0.0:0": true, "[::]:0": true, "192.0.2.1:10809": true,
	} {
		if _, err := nbdAddress(address, false); (err != nil) != open {
			t.Errorf("%q: %v", address, err)
		}
		if got, err := nbdAddress(address, true); got != address || err != nil {
			t.Errorf("%q with --insecure: %q, %v", address, got, err)
		}
	}
}
