// Package api holds the types of a rocedisk server's HTTP API and control
// connection, and a [Client] for both. docs/protocol.md describes the wire.
package api

import (
	"fmt"
	"net"
	"net/netip"
	"strconv"
	"strings"
	"unicode"
)

// What a [Target] means where it is silent.
const (
	DefaultPort   = 4791
	DefaultRegion = "disk"
)

// A Target names a region of a server.
type Target struct {
	Host   string // a name or an IP address, without brackets
	Port   uint16
	Region string
}

// ParseTarget reads HOST[:PORT][/REGION]. An IPv6 address needs brackets only
// when a port follows.
func ParseTarget(text string) (Target, error) {
	target, err := parseTarget(strings.TrimSpace(text))
	if err != nil {
		return Target{}, fmt.Errorf("target %q: %w; write HOST[:PORT][/REGION], such as 192.0.2.7:4791/disk", text, err)
	}
	return target, nil
}

func parseTarget(text string) (Target, error) {
	if scheme, _, found := strings.Cut(text, "://"); found {
		return Target{}, fmt.Errorf("%q does not belong in it", scheme+"://")
	}
	address, region, _ := strings.Cut(text, "/")
	target := Target{Host: address, Port: DefaultPort, Region: DefaultRegion}
	if region = strings.TrimSpace(strings.TrimSuffix(region, "/")); region != "" {
		if err := CheckRegionName(region); err != nil {
			return Target{}, err
		}
		target.Region = region
	}

	if host, port, err := net.SplitHostPort(address); err == nil {
		number, err := strconv.ParseUint(strings.TrimSpace(port), 10, 16)
		if err != nil || number == 0 {
			return Target{}, fmt.Errorf("the port %q is not a number from 1 to 65535", port)
		}
		target.Host, target.Port = host, uint16(number)
	} else if strings.HasPrefix(address, "[") && strings.HasSuffix(address, "]") {
		target.Host = address[1 : len(address)-1]
	}

	target.Host = strings.TrimSpace(target.Host)
	ip, err := netip.ParseAddr(target.Host)
	switch {
	case err == nil && madeOfNameRunes(ip.Zone()):
		target.Host = ip.String()
	case target.Host != "" && madeOfNameRunes(target.Host):
		target.Host = strings.ToLower(target.Host)
	default:
		return Target{}, fmt.Errorf("%q is not a host name or an IP address", target.Host)
	}
	return target, nil
}

// Addr returns the server's address as HOST:PORT.
func (t Target) Addr() string { return net.JoinHostPort(t.Host, strconv.Itoa(int(t.Port))) }

// String returns the target in the form that [ParseTarget] reads.
func (t Target) String() string { return t.Addr() + "/" + t.Region }

const maxRegionName = 64

// CheckRegionName reports why name cannot name a region. Names that differ
// only in letter case name the same region.
func CheckRegionName(name string) error {
	if name == "" || len(name) > maxRegionName || !madeOfNameRunes(name) || name[0] == '.' || name[0] == '-' {
		return fmt.Errorf("%.80q is not a region name: use up to %d letters, digits, '.', '_' and '-', and do not begin with '.' or '-'", name, maxRegionName)
	}
	return nil
}

func madeOfNameRunes(text string) bool {
	return !strings.ContainsFunc(text, func(r rune) bool {
		return !unicode.In(r, unicode.Letter, unicode.Mark, unicode.Digit) && !strings.ContainsRune("._-", r)
	})
}
