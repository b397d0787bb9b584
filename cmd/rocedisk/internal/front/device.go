package front

import (
	"errors"
	"log/slog"

	"github.com/rocedisk/rocedisk/blockdev/device"
)

// A blockDevice is a disk as /dev/nbdN or /dev/loopN.
type blockDevice struct {
	*device.Device
	link   *link // nil without --link
	logger *slog.Logger
}

func openDevice(disk Disk, spec Spec) (Front, error) {
	if spec.Link != "" {
		if err := clearDeadLink(spec.Link); err != nil {
			return nil, err
		}
	}
	attached, err := device.Attach(disk, device.Options{IOTimeout: spec.IOTimeout})
	if err != nil {
		return nil, err
	}
	d := &blockDevice{Device: attached, logger: spec.Logger}
	if spec.Link != "" {
		if d.link, err = makeLink(spec.Link, d.Path()); err != nil {
			return nil, errors.Join(err, attached.Close())
		}
	}
	return d, nil
}

func (d *blockDevice) Names() []string {
	if d.link != nil {
		return []string{d.Path(), d.link.path}
	}
	return []string{d.Path()}
}

func (*blockDevice) Done() <-chan struct{} { return nil }

func (d *blockDevice) Release() error {
	if who := opener(d.Path()); who != "" {
		return inUse(d, who+" has it open; end that first")
	}
	if d.InUse() {
		return inUse(d, "it is mounted, is swap or is part of an array; run umount, swapoff or mdadm --stop first")
	}
	return nil
}

func (d *blockDevice) Close() error {
	if d.InUse() {
		d.logger.Warn("detaching a device that is in use; its users get I/O errors from now on", "device", d.Path())
		// Unlike fsync, this also writes out a file system on the device.
		if err := runTool("blockdev", "--flushbufs", d.Path()); err != nil {
			d.logger.Warn("cannot write out the device", "error", err)
		}
	}
	var err error
	if d.link != nil {
		err = d.link.remove()
	}
	return errors.Join(err, d.Device.Close())
}
