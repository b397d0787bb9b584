# $ROCEDISK is the FUSE file or the block device.
ioengine=libaio
filename=${ROCEDISK}
# The page cache would answer reads and hold back write errors.
direct=1
# With nothing mounted, fio would make a local file and pass on that.
allow_file_create=0
fallocate=none
