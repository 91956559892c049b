package queue

import (
	"context"
	"slices"
	"strconv"
	"sync"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/access"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/alarm"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hazard"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/lock"
)

// Device is what xpuruntime.Device stands for.
type Device struct {
	kind    string // of backend
	index   int
	raw     driver.Device
	context driver.ContextDevice // raw, or nil
	info    driver.Info
	locals  locals
	resume  func() // see OnUnblocked
	legacy  *Stream
	alarms  alarm.Pool
	backlog deviceBacklog
	broken  atomic.Pointer[fault.Error] // the fault that made the device unusable

	adopting lock.Mutex[lock.ExternalStreams] // held while another library's stream gets its first user

	barrier sync.RWMutex // see LockOrder

	// Guarded by lock.State.
	order          hazard.Device
	handles        map[uintptr]*Queue // the streams that are exported or external
	idleQueues     []*Queue
	retiredHandles []*Queue       // those that were exported, and have no open Stream
	spareFences    [2][]*Fence    // without and with timing
	replays        []access.Point // see NoteReplay
}

func (d *Device) Raw() driver.Device { return d.raw }

// Context returns the driver's device if it has a context, and else nil.
func (d *Device) Context() driver.ContextDevice { return d.context }

// NewDevice returns the runtime's state for a device that a backend has opened.
func NewDevice(kind string, index int, raw driver.Device) *Device {
	d := &Device{kind: kind, index: index, raw: raw, info: raw.Info(), resume: func() {}}
	d.context, _ = raw.(driver.ContextDevice)
	d.backlog.init(raw)
	d.legacy = newQueue(d, raw.LegacyStream(), class{legacy: true}).serve("default")
	d.handles = map[uintptr]*Queue{d.LegacyQueue().raw.Handle(): d.LegacyQueue()}
	for i, open := range deviceLocals {
		d.locals[i] = open(d)
	}
	lock.State.Lock()
	live.devices = append(live.devices, d)
	lock.State.Unlock()
	return d
}

func (d *Device) String() string { return d.kind + ":" + strconv.Itoa(d.index) }

func (d *Device) Kind() string { return d.kind }

func (d *Device) Index() int { return d.index }

func (d *Device) Info() driver.Info { return d.info }

func (d *Device) DefaultStream() *Stream { return d.legacy }

func (d *Device) Synchronize(ctx context.Context) error {
	if c := OwnCapture(); c != nil && (c.device == d || c.strict) {
		return errWaitInCapture
	}
	lock.State.Lock()
	work, replays := d.order.Ends(nil), slices.Clone(d.replays)
	lock.State.Unlock()
	for _, replay := range replays {
		if err := WaitFor(ctx, replay); err != nil {
			return err
		}
	}
	err := d.synchronize(ctx)
	if err == nil {
		Seen(slices.DeleteFunc(work, func(s hazard.Stamp) bool { return !s.Point().Done() })...)
	}
	return err
}

// NoteReplay has Synchronize wait for a replay on another device's stream, some of whose nodes run on this one.
func (d *Device) NoteReplay(p access.Point) {
	lock.State.Lock()
	defer lock.State.Unlock()
	d.replays = access.Latest(slices.DeleteFunc(d.replays, access.Point.Done), p)
}

func (d *Device) synchronize(ctx context.Context) error {
	capturing := false
	for _, q := range d.Queues() {
		if q.Capturing() || q.driverCaptured.Load() {
			capturing = true
		} else if err := WaitFor(ctx, q.Newest()); err != nil {
			return err
		}
	}
	if capturing {
		return d.Failure()
	}
	return d.Note(d.raw.Synchronize(ctx))
}

// Note returns err, or, if that leaves the device unusable, the first such fault, which names the
// kernels in flight. Calls that would skip the driver then still report it. The caller does not
// hold lock.State.
func (d *Device) Note(err error) error {
	if e, ok := err.(*fault.Error); !ok || !e.Sticky {
		return err
	} else if d.broken.Load() == nil {
		d.broken.CompareAndSwap(nil, d.blame(e))
	}
	return d.broken.Load()
}

// Failure returns the fault that made the device unusable, or nil.
func (d *Device) Failure() error {
	if e := d.broken.Load(); e != nil {
		return e
	}
	return nil
}

// Reaches reports whether the device's streams can address other's memory and wait on its events.
func (d *Device) Reaches(other *Device) bool { return d.kind == other.kind }

// OnUnblocked has resume called in the background whenever the last semaphore is signaled. Call it while
// the device is made.
func (d *Device) OnUnblocked(resume func()) { d.resume = resume }

// HostAccessible reports whether the host can reach the device's own memory.
func (d *Device) HostAccessible() bool { return d.info.HostAccessible }

// LegacyQueue returns the queue of the default stream.
func (d *Device) LegacyQueue() *Queue { return d.legacy.queue }
