package rdma

import "github.com/rocedisk/rocedisk/rdma/internal/wire"

// Inject hands the device a batch of datagrams as its link would, so that tests
// can forge what no queue pair sends.
func (d *Device) Inject(flow wire.Flow, datagrams ...[]byte) {
	d.enter()
	defer d.leave()
	for _, datagram := range datagrams {
		d.arrive(&flow, 0, datagram)
	}
}
