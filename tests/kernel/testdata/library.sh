# The tests of package device, which elsewhere may get a loop device.
/share/device.test -test.v | tee output
grep 'attached /dev/nbd' output
fails grep -e /dev/loop -e SKIP output
