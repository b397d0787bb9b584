package cli

import (
	"fmt"
	"net"
	"net/netip"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/rocedisk/rocedisk/cmd/rocedisk/internal/cmdkit"
)

// listenAddress reads HOST:PORT, :PORT or HOST. A port alone is on loopback.
func listenAddress(flag, text string, defaultPort int) (string, error) {
	text = strings.Join(strings.Fields(text), "")
	host, port, err := net.SplitHostPort(text)
	if _, notPort := strconv.Atoi(text); notPort == nil {
		host, port = "127.0.0.1", text
	} else if err != nil {
		host, port = strings.Trim(text, "[]"), strconv.Itoa(defaultPort)
	}
	_, notIP := netip.ParseAddr(host)
	if _, err := strconv.ParseUint(port, 10, 16); err != nil || text == "" || notIP != nil && strings.ContainsAny(host, ":/") {
		return "", cmdkit.Usagef("--%s %q is not an address; write HOST:PORT, like 127.0.0.1:%d", flag, text, defaultPort)
	}
	return net.JoinHostPort(host, port), nil
}

// absolute resolves a path now, since the working directory may change. It
// expands "~/", which the shell leaves alone after "unix:" or "file=".
func absolute(path string) (string, error) {
	if path == "" {
		return "", nil
	}
	if rest, ok := strings.CutPrefix(path, "~/"); ok {
		home, err := os.UserHomeDir()
		if err != nil {
			return "", fmt.Errorf("%s: %w; write the path out", path, err)
		}
		path = filepath.Join(home, rest)
	}
	return filepath.Abs(path)
}
