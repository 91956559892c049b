package cuda

import (
	"sync"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
)

// A semaphore is signaled once a pinned word has reached its generation. The word only counts up, so it can
// serve the next semaphore at once: a stream that comes late to an old wait still passes.
type hostSemaphore struct {
	device     *device
	address    uintptr
	generation uint32
}

// unsignaled counts those of every device, since one device can wait on another.
var unsignaled atomic.Int64

func (d *device) NewHostSemaphore() (driver.HostSemaphore, error) {
	if err := d.loadAllHelpers(); err != nil {
		return nil, err
	}
	address, err := d.words.take(d)
	if err != nil {
		return nil, err
	}
	d.addUnsignaled()
	return &hostSemaphore{d, address, wordAt(address).Load() + 1}, nil
}

func (h *hostSemaphore) Signal() {
	wordAt(h.address).Store(h.generation)
	unsignaled.Add(-1)
	h.device.unsignaled.Add(-1)
	h.device.words.put(h.address)
}

func wordAt(address uintptr) *atomic.Uint32 { return (*atomic.Uint32)(hostmem.Pointer(address)) }

// wordPool holds pinned words. They are never freed, since a stream may still be about to read one.
type wordPool struct {
	mutex sync.Mutex // never held across a driver call, because Signal must not block
	idle  []uintptr
}

func (p *wordPool) take(memory driver.Memory) (uintptr, error) {
	p.mutex.Lock()
	if last := len(p.idle) - 1; last >= 0 {
		defer p.mutex.Unlock()
		address := p.idle[last]
		p.idle = p.idle[:last]
		return address, nil
	}
	p.mutex.Unlock()

	const pageSize, wordSize = 4096, 4
	page, err := memory.Allocate(driver.PinnedMemory, pageSize)
	if err != nil {
		return 0, err
	}
	for address := page + wordSize; address < page+pageSize; address += wordSize {
		wordAt(address).Store(0)
		p.put(address)
	}
	wordAt(page).Store(0)
	return page, nil
}

func (p *wordPool) put(address uintptr) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.idle = append(p.idle, address)
}
