package cuda

import (
	"sync"

	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

const (
	reservedSlots = 256
	// Other libraries take slots too, and we cannot count theirs.
	usableSlots = reservedSlots * 7 / 8
)

// slots keeps the driver from waiting for an unsignaled semaphore.
//
// Every stream, and every chain of a graph, takes a slot in a table of the driver's. To grow that
// table the driver waits for the whole device. It never shrinks, so making and destroying streams
// before the first semaphore leaves room for as many until it is signaled.
//
// A stream may wait for one of another device, so a semaphore concerns every device that is open.
var slots sync.Mutex // guards each device's slotsLeft

// addUnsignaled notes a new semaphore, after making room if it is the first.
func addUnsignaled() {
	slots.Lock()
	defer slots.Unlock()
	if unsignaled.Load() == 0 {
		for _, d := range openDevices() {
			d.makeRoom()
		}
	}
	unsignaled.Add(1)
}

// readyForUnsignaled does for a device that has just been opened what the present semaphores did for the others.
func (d *device) readyForUnsignaled() {
	slots.Lock()
	defer slots.Unlock()
	if unsignaled.Load() > 0 {
		d.makeRoom()
		_ = d.loadAllHelpers() // whoever needs one later gets the error
	}
}

func (d *device) makeRoom() {
	var streams [reservedSlots]cu.Stream
	for i := range streams {
		streams[i], _ = d.context().NewStream(0, true) // whoever needs one later gets the error
	}
	for _, stream := range streams {
		if stream != 0 {
			d.context().DestroyStream(stream)
		}
	}
	d.slotsLeft = usableSlots
}

// takeSlots is called before making what needs count slots. It refuses where that might never end.
func (d *device) takeSlots(count int) error {
	if err := d.Open(); err != nil {
		return err
	}
	slots.Lock()
	defer slots.Unlock()
	if unsignaled.Load() == 0 {
		return nil
	}
	if count > d.slotsLeft {
		return fault.New(fault.Runtime, "CUDA cannot make more than %d streams and parallel branches of graphs "+
			"while a stream waits on a closed gate; make them first, or open the gate", usableSlots)
	}
	d.slotsLeft -= count
	return nil
}
