package rdma

// Access is a set of rights to memory. The values are those of ibv_access_flags.
type Access uint32

// The rights of a memory region; the remote ones also apply to a queue pair.
const (
	AccessLocalWrite      Access = 1 << 0
	AccessRemoteWrite     Access = 1 << 1 // also Atomic Write
	AccessRemoteRead      Access = 1 << 2
	AccessRemoteAtomic    Access = 1 << 3
	AccessFlushGlobal     Access = 1 << 8
	AccessFlushPersistent Access = 1 << 9 // such a Flush calls msync(2) on its range
	// AccessRemoteInvalidate lets a Send with Invalidate end the region, as it
	// can a fast-registered one in the kernel. It has no libibverbs value.
	AccessRemoteInvalidate Access = 1 << 16

	accessFlush = AccessFlushGlobal | AccessFlushPersistent
	accessKnown = AccessLocalWrite | AccessRemoteWrite | AccessRemoteRead | AccessRemoteAtomic | accessFlush | AccessRemoteInvalidate
)

// A PD is a protection domain: a queue pair can use only the regions of its
// own. It holds no resources, so there is nothing to close.
type PD struct{ device *Device }

// AllocPD returns a new protection domain.
func (d *Device) AllocPD() *PD { return &PD{device: d} }

// An MR is a registered memory region. Remote addresses are offsets into it.
type MR struct {
	pd     *PD
	memory []byte
	access Access
	key    RKey
	faults *Faults
}

// RegMR registers memory under a key that a stranger cannot guess. It neither
// pins nor touches the memory, which may be a mapped file: where a page cannot
// be had, the operation fails and the process lives on.
func (pd *PD) RegMR(memory []byte, access Access) (*MR, error) {
	if access&^accessKnown != 0 {
		return nil, invalid("unknown access flags %#x", uint32(access&^accessKnown))
	}
	if access&(AccessRemoteWrite|AccessRemoteAtomic) != 0 && access&AccessLocalWrite == 0 {
		return nil, invalid("remote write and remote atomic access need AccessLocalWrite too")
	}
	d := pd.device
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.closed {
		return nil, errClosed
	}
	mr := &MR{pd: pd, memory: memory, access: access}
	for mr.key == 0 || d.mrs[mr.key] != nil {
		mr.key = RKey(d.random.Uint32())
	}
	d.mrs[mr.key] = mr
	return mr, nil
}

// RKey returns the key to give to a peer.
func (mr *MR) RKey() RKey { return mr.key }

// LKey returns the key for local work requests.
func (mr *MR) LKey() LKey { return LKey(mr.key) }

// SGE returns length bytes of the region at offset. It panics, as slicing
// does, if they lie outside.
func (mr *MR) SGE(offset, length int) SGE {
	return SGE{Buf: mr.memory[:len(mr.memory):len(mr.memory)][offset : offset+length], LKey: mr.LKey()}
}

// SetFaults subjects remote access to the region to the [Revocation] and
// [MidRead] faults in f. Nil ends that.
func (mr *MR) SetFaults(f *Faults) {
	d := mr.pd.device
	d.mu.Lock()
	defer d.mu.Unlock()
	mr.faults = f
}

// Close deregisters the region. The engine does not touch its memory under its
// keys again, even for a message that is under way.
func (mr *MR) Close() error {
	d := mr.pd.device
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.mrs[mr.key] == mr {
		delete(d.mrs, mr.key)
	}
	return nil
}

// resolve checks a remote access, and returns its region or why it is refused.
func (pd *PD) resolve(key RKey, access Access, addr uint64, length uint32) (*MR, Cause) {
	mr := pd.device.mrs[key]
	switch {
	case mr == nil:
		return nil, CauseUnknownKey
	case mr.pd != pd:
		return nil, CauseForeignKey
	case mr.access&access != access:
		return nil, CauseRegionAccess
	case addr > uint64(len(mr.memory)) || uint64(length) > uint64(len(mr.memory))-addr:
		return nil, CauseOutOfRange
	}
	return mr, causeNone
}

// allows reports whether the keyed elements of a list lie in regions with the access.
func (pd *PD) allows(list []SGE, access Access) bool {
	for _, sge := range list {
		if sge.LKey == 0 || len(sge.Buf) == 0 {
			continue
		}
		mr := pd.device.mrs[RKey(sge.LKey)]
		if mr == nil || mr.pd != pd || mr.access&access != access || !contains(mr.memory, sge.Buf) {
			return false
		}
	}
	return true
}
