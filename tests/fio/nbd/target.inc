# $ROCEDISK is an NBD URI, such as nbd+unix:///?socket=/tmp/disk.sock.
ioengine=nbd
uri=${ROCEDISK}
