// Package web tests the pages of the real binary in headless Chromium.
package web

import (
	"testing"

	"github.com/rocedisk/rocedisk/tests/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
