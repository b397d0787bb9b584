// Rocedisk presents another machine's memory as a local disk, over RoCEv2.
// Run "rocedisk demo" to see it work, and "rocedisk --help" for the rest.
package main

import (
	"os"

	"github.com/rocedisk/rocedisk/cmd/rocedisk/internal/cli"
)

func main() { os.Exit(int(cli.Main())) }
