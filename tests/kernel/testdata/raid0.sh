. /share/raid.sh
new_array 0 2
# The sum, less md's own 2 MiB or so on each leg.
(($(blockdev --getsize64 /dev/md0) >= (28 << 20)))
checked /dev/md0 28M --bs=256k
for leg in "${legs[@]}"; do has_written "$leg" $((13 << 11)); done
remove_array
