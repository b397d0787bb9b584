// Package tests holds the end-to-end tests: the real binary as server and as
// client in separate processes, driven by other people's tools.
package tests

import (
	"testing"

	"github.com/rocedisk/rocedisk/tests/internal/harness"
)

func TestMain(m *testing.M) { harness.Main(m) }
