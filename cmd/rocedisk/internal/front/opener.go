package front

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
)

// opener names another process that has path open, or returns "".
func opener(path string) string {
	self := strconv.Itoa(os.Getpid())
	descriptors, _ := filepath.Glob("/proc/[0-9]*/fd/*")
	for _, descriptor := range descriptors {
		pid := strings.Split(descriptor, "/")[2]
		if target, _ := os.Readlink(descriptor); target == path && pid != self {
			name, _ := os.ReadFile("/proc/" + pid + "/comm")
			return fmt.Sprintf("%s (pid %s)", strings.TrimSpace(string(name)), pid)
		}
	}
	return ""
}
