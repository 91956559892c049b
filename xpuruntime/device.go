package xpuruntime

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/pool"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/staging"
)

// DeviceInfo holds the facts about a device.
type DeviceInfo = driver.Info

// Device is a GPU, on its primary context, or a CPU device. [OpenDevice] returns one.
type Device struct {
	name    deviceName
	raw     driver.Device
	info    DeviceInfo
	memory  MemoryManager
	staging *staging.Engine
	legacy  *Stream
	alarms  alarmPool
	backlog deviceBacklog
	broken  atomic.Pointer[Error] // the fault that made the device unusable

	fences    deviceFences
	loanLines loanLines

	borrowing sync.Mutex // held while another library's stream gets its first user

	// Guarded by the ledger.
	handles        map[uintptr]*queue // the streams that are lent or borrowed
	idleQueues     []*queue
	retiredHandles []*queue    // those that were lent, and have no open Stream
	spareFences    [2][]*fence // without and with timing
}

func newDevice(name deviceName, raw driver.Device) *Device {
	d := &Device{name: name, raw: raw, info: raw.Info(), staging: staging.New(raw)}
	d.backlog.init(raw)
	d.memory = MemoryManager{device: d, pool: pool.New(raw, poolHost{})}
	d.legacy = newQueue(d, raw.LegacyStream(), queueClass{legacy: true}).serve("default")
	d.loanLines.unordered = newLoanLine(d.legacy.queue)
	d.handles = map[uintptr]*queue{d.legacy.queue.raw.Handle(): d.legacy.queue}
	ledger.Lock()
	ledger.devices = append(ledger.devices, d)
	ledger.Unlock()
	return d
}

// String returns the device's spec, such as "cuda:0".
func (d *Device) String() string { return d.name.String() }

// Kind returns "cuda" or "cpu".
func (d *Device) Kind() string { return d.name.backend.name }

// Index returns the device's number among those of its kind.
func (d *Device) Index() int { return d.name.index }

// Info returns the facts about the device.
func (d *Device) Info() DeviceInfo { return d.info }

// FreeMemory returns the bytes that the driver could still provide. The cache is not among them.
func (d *Device) FreeMemory() (int64, error) {
	free, err := d.raw.Available()
	return free, fault.During("free memory", d.note(err))
}

// Memory returns the device's one memory manager.
func (d *Device) Memory() *MemoryManager { return &d.memory }

// DefaultStream returns CUDA's legacy stream, which orders itself against every blocking stream.
func (d *Device) DefaultStream() *Stream { return d.legacy }

// Synchronize waits for all work on the device, other libraries' included. While another thread
// captures, it waits only for this runtime's other streams.
func (d *Device) Synchronize(ctx context.Context) error {
	work := d.awaited()
	err := d.synchronize(ctx)
	work.finishedIf(err == nil)
	return fault.During("synchronize device", err)
}

func (d *Device) synchronize(ctx context.Context) error {
	if c := captureOnThisThread(); c != nil && (c.device == d || c.strict) {
		return errWaitInCapture
	}
	capturing := false
	for _, q := range liveQueues() {
		if q.device != d {
			continue
		}
		if q.lane.Load() != nil || q.tapped.Load() {
			capturing = true
		} else if err := waitFor(ctx, q.newest()); err != nil {
			return err
		}
	}
	if capturing {
		return d.failure()
	}
	return d.note(d.raw.Synchronize(ctx))
}

// note returns err, or, if that leaves the device unusable, the first such fault, which names the
// kernels in flight. Calls that would skip the driver then still report it. The caller does not
// hold the ledger.
func (d *Device) note(err error) error {
	if e, ok := err.(*Error); !ok || !e.Sticky {
		return err
	} else if d.broken.Load() == nil {
		d.broken.CompareAndSwap(nil, d.blame(e))
	}
	return d.broken.Load()
}

// failure returns the fault that made the device unusable, or nil.
func (d *Device) failure() error {
	if e := d.broken.Load(); e != nil {
		return e
	}
	return nil
}

// reaches reports whether the device's streams can address other's memory and wait on its events.
func (d *Device) reaches(other *Device) bool { return d.name.backend == other.name.backend }
