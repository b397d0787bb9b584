start attach $HOST/ext4 --device
[[ $where == /dev/nbd* && $(blockdev --getsize64 "$where") == $((64 << 20)) ]]
grep -F "[none]" "/sys/block/${where##*/}/queue/scheduler"
mkfs.ext4 -q "$where"
mount "$where" /mnt
cp -r /etc /mnt/
checked /mnt/kept 8M --bsrange=4k-256k

# Trimming gives the server its memory back.
resident() { rocedisk status $HOST --json | tr -d ' \n' | sed -E 's/.*"name":"ext4"[^}]*"used":([0-9]+).*/\1/'; }
dd if=/dev/zero of=/mnt/removed bs=1M count=16 conv=fsync
rm /mnt/removed
sync
before=$(resident)
fstrim /mnt
(($(resident) <= before - (12 << 20)))

sum=$(md5sum </mnt/kept)
umount /mnt
stop $pid
released "$where"

start attach $HOST/ext4 --device --read-only
[[ $(blockdev --getro "$where") == 1 ]]
e2fsck -fn "$where"
mount -o ro "$where" /mnt
[[ $(md5sum </mnt/kept) == "$sum" && $(ls -R /etc | wc -l) == $(ls -R /mnt/etc | wc -l) ]]
umount /mnt
stop $pid
