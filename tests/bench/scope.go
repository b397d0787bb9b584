package main

import (
	"context"
	"fmt"
	"os"
	"slices"
)

// A scope is to one section what a testing.T is to a test, so that the
// benchmark can use the tests' harness.
type scope struct {
	ctx      context.Context
	cleanups []func()
	failed   bool
}

// abort unwinds to [scope.attempt].
type abort struct{ skipped string }

func (s *scope) Helper()          {}
func (s *scope) Failed() bool     { return s.failed }
func (s *scope) Cleanup(f func()) { s.cleanups = append(s.cleanups, f) }

func (s *scope) Logf(format string, args ...any) { fmt.Fprintf(os.Stderr, format+"\n", args...) }

func (s *scope) Errorf(format string, args ...any) {
	s.failed = true
	s.Logf(format, args...)
}

func (s *scope) Fatalf(format string, args ...any) {
	s.Errorf(format, args...)
	panic(abort{})
}

func (s *scope) Skipf(format string, args ...any) {
	panic(abort{skipped: fmt.Sprintf(format, args...)})
}

func (s *scope) TempDir() string { return s.tempDirIn("") }

func (s *scope) tempDirIn(parent string) string {
	dir, err := os.MkdirTemp(parent, "rocedisk-bench-")
	if err != nil {
		s.Fatalf("%v", err)
	}
	s.Cleanup(func() { os.RemoveAll(dir) })
	return dir
}

// stopIfInterrupted ends the section after SIGINT or SIGTERM.
func (s *scope) stopIfInterrupted() {
	if s.ctx.Err() != nil {
		panic(abort{skipped: "interrupted"})
	}
}

// attempt runs f until it ends, fails or skips, and returns the reason for a skip.
func (s *scope) attempt(f func()) (skipped string) {
	defer func() {
		switch cause := recover().(type) {
		case nil:
		case abort:
			skipped = cause.skipped
		default:
			panic(cause)
		}
	}()
	f()
	return ""
}

func (s *scope) close() {
	for _, cleanup := range slices.Backward(s.cleanups) {
		s.attempt(cleanup)
	}
}
