package faulty

import (
	"context"
	"maps"
	"strings"
	"sync"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// Cause is in the message of every injected error.
const Cause = "injected failure"

// A Plan says which calls fail, counting from 1 those that can. A run of polls counts once.
type Plan struct {
	At      int
	Lasting bool // every later call fails too
	Kind    fault.Kind
}

// Live counts resources that are not yet released. Memory is in bytes.
type Live struct{ Memory, Streams, Events, HostSemaphores, Graphs, Modules int64 }

// Device implements driver.Device.
type Device struct {
	driver.Device
	legacy *stream

	mu     sync.Mutex // guards the fields below
	plan   Plan
	calls  int
	last   string
	failed string
	live   Live
	ranges map[uintptr]int64
}

// Wrap returns inner, with no failure planned. It hides that the host can reach the device's
// memory, so that host copies are staged on every backend.
func Wrap(inner driver.Device) *Device {
	d := &Device{Device: inner, ranges: map[uintptr]int64{}}
	d.legacy = &stream{inner.LegacyStream(), d}
	return d
}

// Arm starts counting calls, and failing them by the plan.
func (d *Device) Arm(plan Plan) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.plan, d.calls, d.last, d.failed = plan, 0, "", ""
}

// Disarm ends the failures, and returns the name of the first call that failed, or "".
func (d *Device) Disarm() string {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.plan = Plan{}
	return d.failed
}

// Live returns what is not yet released.
func (d *Device) Live() Live {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.live
}

// Close returns the address ranges that are still reserved, which have nothing mapped.
func (d *Device) Close() {
	d.mu.Lock()
	ranges := maps.Clone(d.ranges)
	d.mu.Unlock()
	for address, size := range ranges {
		_ = d.Unreserve(address, size)
	}
}

// try makes a call unless it is to fail, and after its success runs note, if any, under the lock.
func (d *Device) try(name string, call func() error, note func()) error {
	d.mu.Lock()
	if name != d.last || !strings.HasSuffix(name, "Query") {
		d.calls, d.last = d.calls+1, name
	}
	plan := d.plan
	fails := plan.At > 0 && d.calls >= plan.At && (d.failed == "" || plan.Lasting)
	if fails && d.failed == "" {
		d.failed = name
	}
	d.mu.Unlock()
	if fails {
		return fault.New(plan.Kind, "%s of %s", Cause, name)
	}
	err := call()
	if err == nil && note != nil {
		d.mu.Lock()
		defer d.mu.Unlock()
		note()
	}
	return err
}

func get[T any](d *Device, name string, call func() (T, error), note func()) (value T, err error) {
	err = d.try(name, func() (err error) { value, err = call(); return err }, note)
	return value, err
}

func (d *Device) released(count *int64) {
	d.mu.Lock()
	defer d.mu.Unlock()
	*count--
}

func (d *Device) Info() driver.Info {
	info := d.Device.Info()
	info.HostAccessible = false
	return info
}

func (d *Device) Synchronize(ctx context.Context) error {
	return d.try("Synchronize", func() error { return d.Device.Synchronize(ctx) }, nil)
}

func (d *Device) Available() (int64, error) { return get(d, "Available", d.Device.Available, nil) }

func (d *Device) Allocate(kind driver.MemoryKind, size int64) (uintptr, error) {
	return get(d, "Allocate", func() (uintptr, error) { return d.Device.Allocate(kind, size) }, func() { d.live.Memory += size })
}

func (d *Device) Free(kind driver.MemoryKind, address uintptr, size int64) error {
	return d.try("Free", func() error { return d.Device.Free(kind, address, size) }, func() { d.live.Memory -= size })
}

func (d *Device) Reserve(size int64) (address uintptr, err error) {
	err = d.try("Reserve", func() (err error) { address, err = d.Device.Reserve(size); return err }, func() { d.ranges[address] = size })
	return address, err
}

func (d *Device) Unreserve(address uintptr, size int64) error {
	return d.try("Unreserve", func() error { return d.Device.Unreserve(address, size) }, func() { delete(d.ranges, address) })
}

func (d *Device) Map(address uintptr, size int64) error {
	return d.try("Map", func() error { return d.Device.Map(address, size) }, func() { d.live.Memory += size })
}

func (d *Device) Unmap(address uintptr, size int64) error {
	return d.try("Unmap", func() error { return d.Device.Unmap(address, size) }, func() { d.live.Memory -= size })
}

func (d *Device) Compile(ctx context.Context, source driver.Source) (driver.Image, error) {
	return get(d, "Compile", func() (driver.Image, error) { return d.Device.Compile(ctx, source) }, nil)
}
