package api

import "testing"

var targets = map[string]string{
	"host":                  "host:4791/disk",
	" Host.Example:80/\r\n": "host.example:80/disk",
	"192.0.2.1/Fast":        "192.0.2.1:4791/Fast",
	"192.0.2.1:1/données/":  "192.0.2.1:1/données",
	"::1":                   "[::1]:4791/disk",
	"[2001:DB8::1]/a":       "[2001:db8::1]:4791/a",
	"[fe80::1%eth0]:9":      "[fe80::1%eth0]:9/disk",

	"": "", "/disk": "", ":4791": "", "host:": "", "host:0": "", "host:65536": "", "host:http": "", "a b": "", "[::1": "",
	"http://host": "", "host/a/b": "", "host/..": "", "host/-f": "", "host/<b>": "", "a\r\nb": "", "fe80::1%a\nb": "",
}

func TestParseTarget(t *testing.T) {
	for text, want := range targets {
		if got, err := ParseTarget(text); (err == nil) != (want != "") || err == nil && got.String() != want {
			t.Errorf("%q gave %v, %v; want %q", text, got, err, want)
		}
	}
}

func FuzzTarget(f *testing.F) {
	for text := range targets {
		f.Add(text)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if target, err := ParseTarget(text); err == nil {
			if again, err := ParseTarget(target.String()); again != target {
				t.Fatalf("%q gave %v, and that gave %v, %v", text, target, again, err)
			}
		}
	})
}
