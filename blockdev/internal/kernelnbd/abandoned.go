package kernelnbd

import (
	"fmt"
	"math"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// A serving process shows that it lives by a lock on a byte past the end of
// any device. Unlike the PID in sysfs, that ends with the process and means the
// same in every namespace; unlike flock, it is in no other program's way.
func aliveLock(kind int16) *unix.Flock_t {
	return &unix.Flock_t{Type: kind, Start: math.MaxInt64 - 1, Len: 1}
}

func markAlive(holder *os.File) error {
	return os.NewSyscallError("fcntl", unix.FcntlFlock(holder.Fd(), unix.F_OFD_SETLK, aliveLock(unix.F_RDLCK)))
}

// Abandoned reports whether path is a device of this package that nobody
// serves any more, and that stays only because it is mounted or open.
func Abandoned(path string) bool {
	var stat unix.Stat_t
	if unix.Stat(path, &stat) != nil || stat.Mode&unix.S_IFMT != unix.S_IFBLK {
		return false
	}
	backend, _ := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/backend", unix.Major(stat.Rdev), unix.Minor(stat.Rdev)))
	if strings.TrimSpace(string(backend)) != backendIdentifier {
		return false
	}
	file, err := os.Open(path)
	if err != nil {
		return false
	}
	defer file.Close()
	lock := aliveLock(unix.F_WRLCK)
	return unix.FcntlFlock(file.Fd(), unix.F_OFD_GETLK, lock) == nil && lock.Type == unix.F_UNLCK
}
