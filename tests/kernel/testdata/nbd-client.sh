# The stock client, on a Unix socket and with several TCP connections.
start attach $HOST/stock --nbd "unix:$PWD/socket"
nbd-client -unix "$PWD/socket" /dev/nbd8
[[ $(blockdev --getsize64 /dev/nbd8) == $((16 << 20)) ]]
checked /dev/nbd8 8M
nbd-client -d /dev/nbd8
stop $pid

start attach $HOST/stock --nbd 127.0.0.1:10809
nbd-client -N stock -connections 2 127.0.0.1 /dev/nbd9
checked /dev/nbd9 8M --verify_only
blkdiscard /dev/nbd9
fails checked /dev/nbd9 8M --verify_only # so the check can fail
nbd-client -d /dev/nbd9
stop $pid
