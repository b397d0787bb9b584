start attach $HOST/swap --device --swap
[[ $(</proc/$pid/oom_score_adj) == -1000 ]]
(($(awk '/^VmLck/ { print $2 }' /proc/$pid/status) > 0))
PF_MEMALLOC_NOIO=0x80000
for flags in $(cut -d' ' -f9 /proc/$pid/task/*/stat); do
	((flags & PF_MEMALLOC_NOIO))
done

mkswap "$where"
swapon "$where"
echo +memory >/sys/fs/cgroup/cgroup.subtree_control
mkdir /sys/fs/cgroup/limited
echo 32M >/sys/fs/cgroup/limited/memory.max
cp /share/hog/hog .
# The Go runtime's signals also interrupt the nbd driver in mid-send.
(
	echo 0 >/sys/fs/cgroup/limited/cgroup.procs
	exec ./hog -mib 64
)
# At least what did not fit went out and came back.
(($(sectors written "$where") >= (32 << 11) && $(sectors read "$where") >= (32 << 11)))
swapoff "$where"
stop $pid
released "$where"
