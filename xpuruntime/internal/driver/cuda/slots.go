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
type slots struct {
	mutex sync.Mutex
	left  int
}

// addUnsignaled notes a new semaphore, after making room if it is the first.
func (d *device) addUnsignaled() {
	s := &d.slots
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if d.unsignaled.Load() == 0 {
		var streams [reservedSlots]cu.Stream
		for i := range streams {
			streams[i], _ = d.context.NewStream(0, true) // whoever needs one later gets the error
		}
		for _, stream := range streams {
			if stream != 0 {
				d.context.DestroyStream(stream)
			}
		}
		s.left = usableSlots
	}
	d.unsignaled.Add(1)
	unsignaled.Add(1)
}

// takeSlots is called before making what needs count slots. It refuses where that might never end.
func (d *device) takeSlots(count int) error {
	s := &d.slots
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if d.unsignaled.Load() == 0 {
		return nil
	}
	if count > s.left {
		return fault.New(fault.Runtime, "CUDA cannot make more than %d streams and parallel branches of graphs "+
			"while a stream waits on a closed gate; make them first, or open the gate", usableSlots)
	}
	s.left -= count
	return nil
}
