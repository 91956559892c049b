package cuda

import (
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
	for _, other := range openDevices() {
		if other != d { // its streams may come to wait for this one's
			_ = other.loadAllHelpers() // whoever needs one there gets the error
		}
	}
	address, err := d.takeWord()
	if err != nil {
		return nil, err
	}
	addUnsignaled()
	return &hostSemaphore{d, address, wordAt(address).Load() + 1}, nil
}

func (h *hostSemaphore) Signal() {
	wordAt(h.address).Store(h.generation)
	unsignaled.Add(-1)
	h.device.words.Put(h.address)
}

func wordAt(address uintptr) *atomic.Uint32 { return (*atomic.Uint32)(hostmem.Pointer(address)) }

// takeWord returns a pinned word. They are never freed, since a stream may still be about to read one.
func (d *device) takeWord() (uintptr, error) {
	if address := d.words.Take(); address != 0 {
		return address, nil
	}
	const pageSize, wordSize = 4096, 4
	page, err := d.Allocate(driver.PinnedMemory, pageSize)
	if err != nil {
		return 0, err
	}
	clear(hostmem.Bytes(page, pageSize))
	for address := page + wordSize; address < page+pageSize; address += wordSize {
		d.words.Put(address)
	}
	return page, nil
}
