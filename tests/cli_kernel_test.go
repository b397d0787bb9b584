package tests

import (
	"testing"

	"github.com/rocedisk/rocedisk/tests/internal/guest"
	"github.com/rocedisk/rocedisk/tests/internal/harness"
)

// The guest has the nbd driver and every capability, which the host may lack.
const cliGuestScript = `
set -x
cp rocedisk /usr/bin/ && cd /tmp
mkfifo ready
rocedisk serve --size 16M --listen 127.0.0.1:0 >ready &
read -r _ target <ready

# The command of --run gets none of the protection of --swap, and attach keeps it.
protection='echo $(cat /proc/$pid/oom_score_adj) $(($(cut -d" " -f9 /proc/$pid/stat) >> 19 & 1))' # PF_MEMALLOC_NOIO
rocedisk attach $target --device --swap --run "for pid in \$PPID \$\$; do $protection; done" >seen
[[ $(echo $(<seen)) == "-1000 1 $(</proc/self/oom_score_adj) 0" ]]

rocedisk attach $target --mount ram --link disk >ready &
read -r _ <ready
[[ $(readlink disk) == /dev/nbd* ]]
echo synced >ram/file && sync ram/file
kill -9 $! && { wait $! || true; }

rocedisk attach $target --mount ram --link disk --background
[[ $(<ram/file) == synced ]]
rocedisk detach disk
[[ ! -L disk && ! -e ram/file ]]
`

func TestCLIOnAKernelWithNBD(t *testing.T) {
	guest.Need(t)
	host := harness.Local(t)
	host.Run("cp", harness.StaticBinary(t), "rocedisk")
	guest.Run(t, guest.Options{Share: host.Dir}, cliGuestScript)
}
