package bind

import (
	"context"
	"slices"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

// The kinds of memory, as Python numbers them.
//
//bind:shared
const (
	//lint:ignore U1000 only C reads these
	kindDevice  = int64(xr.DeviceMemory)
	kindPinned  = int64(xr.PinnedMemory)
	kindManaged = int64(xr.ManagedMemory)
)

//bind:shared
type allocation struct {
	stream, itemType, kind, zero int64
	shape, ndim                  int64
}

func (a *allocation) spec() xr.BufferSpec {
	return xr.BufferSpec{
		Shape: arrayAt[int](a.shape, a.ndim),
		DType: itemTypes.get(a.itemType).dtype,
		Kind:  xr.MemoryKind(a.kind),
		Zero:  a.zero != 0,
	}
}

// AllocateCached returns a buffer's id, or statusMiss. It never blocks.
//
//bind:entry
func AllocateCached(request int64) int64 {
	a := at[allocation](request)
	b, err := streams.get(a.stream).AllocateCached(a.spec())
	if b == nil && err == nil {
		return statusMiss
	}
	return buffers.made(b, err)
}

// Pinning cannot be interrupted, and takes about a slice for this many bytes.
const longPinningBytes = 64 << 20

func pinsForLong(spec xr.BufferSpec) bool {
	bytes := float64(spec.DType.Size())
	for _, extent := range spec.Shape {
		bytes *= float64(extent)
	}
	return spec.Kind == xr.PinnedMemory && bytes > longPinningBytes
}

// Allocate returns a buffer's id, or a job's.
//
//bind:entry
func Allocate(request, slice int64) int64 {
	a := at[allocation](request)
	s := streams.get(a.stream)
	if a.zero != 0 {
		if status := makeRoom(s); status != statusOK {
			return status
		}
	}
	// A capture knows its temporaries by the thread that allocates them.
	if spec := a.spec(); pinsForLong(spec) && !s.IsCapturing() {
		spec.Shape = slices.Clone(spec.Shape)
		return startJob(false, func(ctx context.Context) int64 { return buffers.made(s.Allocate(ctx, spec)) })
	}
	return within(slice, func(ctx context.Context) int64 { return buffers.made(s.Allocate(ctx, a.spec())) })
}

// MemoryStats replies with the statistics of one kind of memory.
func MemoryStats(device, kind int64) int64 {
	return reply(devices.get(device).Memory().Stats(xr.MemoryKind(kind)), nil)
}

// MemorySnapshot replies with every segment and its blocks.
func MemorySnapshot(device int64) int64 {
	return reply(devices.get(device).Memory().Snapshot(), nil)
}

// ResetPeak starts the peaks again from the present sizes.
func ResetPeak(device int64) {
	devices.get(device).Memory().ResetPeak()
}

// MemoryLimit replies with the limit, or null.
func MemoryLimit(device int64) int64 {
	var limit *int64
	if bytes, ok := devices.get(device).Memory().Limit(); ok {
		limit = &bytes
	}
	return reply(limit, nil)
}

// SetMemoryLimit limits the device's memory.
func SetMemoryLimit(device, limit int64) int64 {
	return statusOf(devices.get(device).Memory().SetLimit(limit))
}

// ClearMemoryLimit removes the limit.
func ClearMemoryLimit(device int64) {
	devices.get(device).Memory().ClearLimit()
}

// EmptyCache starts a job that gives all cached memory back.
func EmptyCache(device int64) int64 {
	m := devices.get(device).Memory()
	return startJob(false, func(ctx context.Context) int64 { return statusOf(m.EmptyCache(ctx)) })
}

// TrimCache starts a job that gives cached memory back until at most keep bytes are left.
func TrimCache(device, keep int64) int64 {
	m := devices.get(device).Memory()
	return startJob(false, func(ctx context.Context) int64 { return statusOf(m.TrimCache(ctx, keep)) })
}
