package cpu

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/cpukernel"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/hostmem"
)

// Count is the number of CPU devices. They share the host's cores and memory.
const Count = 8

// Backend opens them, for testing programs that use several GPUs too.
var Backend = &driver.Backend{Name: "cpu", Count: func() (int, error) { return Count, nil }, Open: Open, Identify: identify}

type device struct {
	cpukernel.Compiler
	info   driver.Info
	legacy *stream

	// failure is the first kernel fault. Once it is set, failed is closed and work is dropped.
	failure atomic.Pointer[fault.Error]
	failed  chan struct{}

	mu    sync.Mutex // guards the fields below, and the queueing side of every stream
	busy  []*stream  // the streams that have a goroutine
	spare spareBatches
}

// Open returns a new CPU device.
func Open(index int) (driver.Device, error) {
	if index < 0 || index >= Count {
		return nil, fault.New(fault.NoDevice, "there is no device cpu:%d; use cpu:0 to cpu:%d", index, Count-1)
	}
	total, _ := hostmem.Room()
	d := &device{
		failed: make(chan struct{}),
		info: driver.Info{
			Name:            hostmem.ProcessorName(),
			TotalMemory:     total,
			Processors:      cpukernel.Workers(),
			Major:           9,
			MaxSharedMemory: cpukernel.MaxSharedMemory,
			HostAccessible:  true,
		},
	}
	d.legacy = newStream(d, false)
	return d, nil
}

func (d *device) Info() driver.Info { return d.info }

func (d *device) PriorityRange() (least, greatest int, err error) { return 0, -5, nil }

func (d *device) LegacyStream() driver.Stream { return d.legacy }

// NewStream ignores the priority, which is a hint in CUDA too.
func (d *device) NewStream(_ int, nonBlocking bool) (driver.Stream, error) {
	if err := d.err(); err != nil {
		return nil, err
	}
	return newStream(d, !nonBlocking), nil
}

func (d *device) Load(image driver.Image) (driver.Module, error) {
	if err := d.err(); err != nil {
		return nil, err
	}
	return d.Compiler.Load(image)
}

func (d *device) Synchronize(ctx context.Context) error {
	tails := make([]mark, 0, 16)
	d.mu.Lock()
	for _, s := range d.busy {
		tails = append(tails, s.tail())
	}
	d.mu.Unlock()
	for _, tail := range tails {
		if err := d.await(ctx, tail); err != nil {
			return err
		}
	}
	return d.err()
}

// await waits until m is reached, ctx ends or the device fails.
func (d *device) await(ctx context.Context, m mark) error {
	reached := m.wait(ctx, d.failed)
	if err := d.err(); err != nil || reached {
		return err
	}
	return ctx.Err()
}

// launch runs a kernel. Its caller has long returned, so any error is the device's from now on.
func (d *device) launch(l *driver.Launch) {
	err := cpukernel.Run(l)
	if err == nil {
		return
	}
	failure := fault.Error{Kind: fault.Device, Message: err.Error()}
	if known, ok := errors.AsType[*fault.Error](err); ok {
		failure = *known
	}
	failure.Sticky = true
	d.fail(&failure)
}

func (d *device) fail(failure *fault.Error) {
	if d.failure.CompareAndSwap(nil, failure) {
		close(d.failed)
	}
}

func (d *device) err() error {
	if failure := d.failure.Load(); failure != nil {
		return failure
	}
	return nil
}
