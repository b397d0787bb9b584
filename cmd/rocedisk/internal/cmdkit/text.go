package cmdkit

import (
	"strings"
	"unicode"
)

// OneLine makes text from elsewhere fit one line, and unable to steer a terminal.
func OneLine(text string) string {
	return strings.Map(func(r rune) rune {
		if unicode.IsControl(r) {
			return ' '
		}
		return r
	}, strings.ReplaceAll(strings.TrimSpace(text), "\n", "; "))
}
