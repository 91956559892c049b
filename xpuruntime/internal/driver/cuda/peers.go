package cuda

import (
	"sync"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

// peers says which other GPUs address a device's memory. Each that can is admitted once both are in use,
// whether or not we copy between them: another library may, on memory that it has from us.
type peers struct {
	mutex    sync.Mutex
	admitted map[*device]bool  // false if the driver has refused
	mapped   map[uintptr]int64 // the pieces, which a peer gets one by one
}

func severalGPUs() bool {
	count, _ := Count()
	return count > 1
}

// admit gives peer access to all of owner's memory, if it can have that. Neither need be open yet.
func (p *peers) admit(owner *device, ownerContext cu.Context, peer *device, peerContext cu.Context) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	granted := peer.gpu.CanAccessPeer(owner.gpu) && peerContext.EnablePeerAccess(ownerContext) == cu.OK
	for address, size := range p.mapped {
		granted = granted && ownerContext.GrantAccess(peer.gpu, address, size) == cu.OK
	}
	if p.admitted == nil {
		p.admitted = map[*device]bool{}
	}
	p.admitted[peer] = granted
}

func (p *peers) has(peer *device) (admitted, asked bool) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	admitted, asked = p.admitted[peer]
	return admitted, asked
}

// shareWithPeers gives a new piece to the peers that have the rest.
func (d *device) shareWithPeers(address uintptr, size int64) cu.Status {
	if !severalGPUs() {
		return cu.OK
	}
	d.AdmitPeers()
	p := &d.peers
	p.mutex.Lock()
	defer p.mutex.Unlock()
	for peer, admitted := range p.admitted {
		if !admitted {
			continue
		}
		if status := d.context().GrantAccess(peer.gpu, address, size); status != cu.OK {
			return status
		}
	}
	if p.mapped == nil {
		p.mapped = map[uintptr]int64{}
	}
	p.mapped[address] = size
	return cu.OK
}

func (p *peers) forget(address uintptr) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	delete(p.mapped, address)
}

func (d *device) AdmitPeers() {
	count, _ := Count()
	for index := 0; index < count && len(openDevices()) < count; index++ {
		if other, err := open(index); err == nil && !other.Opened() && other.gpu.HasContext() {
			other.context()
		}
	}
}

func (d *device) CanAccessPeer(other driver.Device) bool {
	owner := other.(*device)
	if admitted, asked := owner.peers.has(d); asked {
		return admitted
	}
	return d.gpu.CanAccessPeer(owner.gpu)
}

// addresses reports whether d's kernels and graphs can use owner's memory at an address. Another library's
// mapped memory may be closed to a peer.
func (d *device) addresses(owner *device, address uintptr) bool {
	if owner == nil || owner == d {
		return true
	}
	context := d.context()
	admitted, _ := owner.peers.has(d)
	return admitted && context.CanAddress(address)
}

func (d *device) PushContext() error { return check(d.context().Push(), "making the GPU current") }

func (d *device) PopContext() { cu.PopContext() }
