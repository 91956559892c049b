package memory

import (
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/queue"
)

// foreignWork names, for people, what another library has queued.
const foreignWork = "another library's work"

// Libraries is where others may work on an operation's bytes, besides the runtime.
type Libraries struct {
	Current uint8           // a bit for each library whose current stream does
	Streams []Foreign       // streams that do
	Host    bool            // the host does, with no call to us
	Peers   []PeerLibraries // Current, for memory of other GPUs than the operation's
}

// PeerLibraries has a bit for each library that works on memory of a device, on its current stream there.
type PeerLibraries struct {
	Device  *queue.Device
	Current uint8
}

// HasStreams reports whether any of that is on a stream.
func (l *Libraries) HasStreams() bool { return l.Current != 0 || len(l.Streams)+len(l.Peers) > 0 }

// addCurrent adds the libraries that have a's bytes, for an operation on d.
func (l *Libraries) addCurrent(libraries uint8, a *Allocation, d *queue.Device) {
	if a.device == d || a.kind != driver.DeviceMemory || !d.Reaches(a.device) {
		l.Current |= libraries
	} else if i := slices.IndexFunc(l.Peers, func(p PeerLibraries) bool { return p.Device == a.device }); i >= 0 {
		l.Peers[i].Current |= libraries
	} else if libraries != 0 {
		l.Peers = append(l.Peers, PeerLibraries{a.device, libraries})
	}
}

// A Foreign is a stream that another library works on.
type Foreign struct {
	Queue *queue.Queue
	// PerThread says that the queue only stands in for a thread's default stream.
	PerThread bool
}

// perThreadHandle is CUDA's name for the calling thread's own default stream.
const perThreadHandle = 2

// Add adds a stream that handle names.
func (l *Libraries) Add(q *queue.Queue, handle uintptr) {
	if f := (Foreign{q, handle == perThreadHandle}); !slices.Contains(l.Streams, f) {
		l.Streams = append(l.Streams, f)
	}
}

// AddLocked adds those that have the operand's bytes, and may conflict with its use on d.
func (l *Libraries) AddLocked(o *Operand, d *queue.Device) {
	a := o.Memory
	if a.device != nil && a == &ManagerOf(a.device).unseen {
		for _, s := range ManagerOf(a.device).handedOut {
			l.Add(s.Queue(), 0)
		}
	}
	if a.shared == nil || o.Size == 0 {
		return
	}
	imported := a.parent != nil && !a.shared.reopened
	// The host may write a read-only array through its base.
	l.Host = l.Host || imported && a.shared.stream == nil && a.device.HostAccessible()
	if s := a.shared.stream; imported && (o.Write || !a.readOnly) {
		l.addCurrent(a.shared.libraries, a, d)
		l.Host = l.Host || a.kind == driver.PinnedMemory
		if a.shared.libraries == 0 && s != nil && !s.Closed() && s.Queue().IsExternal() {
			l.Add(s.Queue(), 0)
		}
	}
	for _, e := range a.Space().shared.exports {
		if (e.Write || o.Write) && access.RangesOverlap(e.Start, e.Size, o.Start, o.Size) {
			l.addCurrent(e.Libraries, a, d)
			if l.Host = l.Host || e.Host; e.Libraries == 0 && e.Handle != 0 {
				l.Add(e.Queue, e.Handle)
			}
		}
	}
}

// Libraries returns a bit for each library that has the buffer's bytes and a current stream.
func (b *Buffer) Libraries() (libraries uint8) {
	lock.State.Lock()
	defer lock.State.Unlock()
	a := b.memory
	if a.shared == nil || b.bytes == 0 {
		return 0
	}
	for _, e := range a.Space().shared.exports {
		if access.RangesOverlap(e.Start, e.Size, b.Start(), b.bytes) {
			libraries |= e.Libraries
		}
	}
	return libraries | a.shared.libraries
}

// ForeignQueuesLocked returns the queues on which other libraries may be writing the operand's bytes, or
// reading them too if it is a write.
func (o *Operand) ForeignQueuesLocked() (queues []*queue.Queue) {
	shared := o.Memory.shared
	if shared == nil {
		return nil
	}
	if s := shared.stream; s != nil && !s.Closed() && s.Queue().Exported() {
		queues = append(queues, s.Queue())
	}
	for _, e := range o.Memory.Space().shared.exports {
		overlaps := access.RangesOverlap(e.Start, e.Size, o.Start, o.Size)
		if overlaps && (e.Write || o.Write) && e.Queue != nil && !slices.Contains(queues, e.Queue) {
			queues = append(queues, e.Queue)
		}
	}
	return queues
}
