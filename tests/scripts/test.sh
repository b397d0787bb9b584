#!/bin/bash
# Runs go test with these arguments and prints failures, skips with their
# reasons, and totals. With NO_SKIPS=1 a skip is a failure.
set -euo pipefail

# One package at a time, because many tests start several busy processes. No
# caching, because Go cannot see that a test depends on a binary that it builds.
go test -v -p 1 -count 1 -timeout 30m "$@" 2>&1 | awk -v no_skips="${NO_SKIPS:-}" '
	function unfinished(name) {
		for (name in said) printf "%s", said[name]
		split("", said)
	}
	/^=== (RUN|NAME|CONT|PAUSE) / { test = $3; next }
	/^ *--- PASS: / { passed++; delete said[$3]; test = ""; next }
	/^ *--- SKIP: / { skipped++; skips = skips "SKIP " $3 "\n" said[$3]; delete said[$3]; test = ""; next }
	/^ *--- FAIL: / { failed++; printf "%s\n%s", $0, said[$3]; delete said[$3]; test = ""; next }
	/^FAIL/ { unfinished(); print; fflush(); next }
	/^ok / { split("", said); if (!/no tests to run/) print; fflush(); next }
	/^(PASS$|\? )/ { next }
	{ said[test] = said[test] $0 "\n" }
	END {
		unfinished()
		printf "%s%d tests passed, %d failed, %d skipped\n", skips, passed, failed, skipped
		exit (passed == 0 || (no_skips == 1 && skipped > 0))
	}'
