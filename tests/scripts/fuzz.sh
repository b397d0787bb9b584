#!/bin/bash
# Runs every fuzz target in turn, each for the given time.
set -euo pipefail
cd "$(dirname "$0")/../.."

grep -rHo --include '*_test.go' '^func Fuzz[[:alnum:]_]*' . | while IFS=': ' read -r file _ target; do
	echo "$target in ${file%/*}"
	go test -run '^$' -fuzz "^$target\$" -fuzztime "${1:-30s}" -fuzzminimizetime 1s "${file%/*}"
done
