package bind

import (
	"context"
	"sync/atomic"
	"time"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/dtype"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernel"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// PackItem converts an argument to the bytes of an item, at most 16, and returns how many. It returns
// statusMiss for a type that kernels have no scalar for.
//
//bind:entry
func PackItem(itemType, value, bytes int64) int64 {
	item := dtype.Type(itemTypes.get(itemType).dtype)
	if item.Scalar() == signature.Void || item.Scalar() == signature.Struct {
		return statusMiss
	}
	err := kernel.PackItem(arrayAt[byte](bytes, int64(item.Size())), item, at[argument](value).arg())
	return number(item.Size(), fault.During("Stream.fill", err))
}

// Fill queues the filling of a buffer with one item's bytes.
//
//bind:entry
func Fill(stream, buffer, pattern, length int64) int64 {
	s := orderedStream(stream)
	if status := makeRoom(s); status != statusOK {
		return status
	}
	return queued(s, s.Fill(buffers.get(buffer), arrayAt[byte](pattern, length)))
}

// Copy queues a copy between buffers. A region is an indexPart for each of its axes.
//
//bind:entry
func Copy(stream, dst, dstRegion, dstAxes, src, srcRegion, srcAxes int64) int64 {
	s := orderedStream(stream)
	if status := makeRoom(s); status != statusOK {
		return status
	}
	to, from := buffers.get(dst), buffers.get(src)
	return queued(s, s.CopyRegion(to, regionOf(to, dstRegion, dstAxes), from, regionOf(from, srcRegion, srcAxes)))
}

// Prefetch queues the move of managed memory to the device, or to the host.
func Prefetch(stream, buffer int64, toHost bool) int64 {
	s := orderedStream(stream)
	if status := makeRoom(s); status != statusOK {
		return status
	}
	return queued(s, s.Prefetch(buffers.get(buffer), toHost))
}

// The ways between an array and a buffer.
//
//bind:shared
const (
	wayUpload   = iota // into buffer, on stream
	wayToDevice        // into a new buffer, on stream
	wayDownload        // from buffer, on stream
	wayRead            // from buffer, after its writers; stream is the current one, or 0
)

//bind:shared
type transfer struct {
	way, stream, buffer, region, regionAxes     int64
	data, bytes, shape, strides, ndim, itemType int64
}

// Up to inlineBytes, a copy ends well within a slice unless it has to wait.
const inlineBytes = 16 << 20

// bytesPerMicrosecond is the speed of the last larger copy, its waiting included.
var bytesPerMicrosecond atomic.Int64

// A copy gets at least this many nanoseconds, so that a timeout of 0 fails only one that has to wait.
const shortestCopySlice = 2_000_000

const slowestNanosecondsPerByte = 2

// Transfer copies between an array and a buffer. It returns a job's id if the copy takes
// longer than the slice.
//
//bind:entry
func Transfer(request, slice int64) int64 {
	t := at[transfer](request)
	slice = max(slice, shortestCopySlice)
	call, bytes := t.prepare(), t.bytes
	if bytes <= inlineBytes {
		// Starting again as a job gives up the copy's place in the stream, so that comes early.
		return tryThenStartJob(min(slice, shortestCopySlice+bytes*slowestNanosecondsPerByte), true, call)
	}
	// A job costs some thread wake-ups, but all that an unfinished slice moved is moved again.
	if bytes > bytesPerMicrosecond.Load()*(slice/1000)/3 {
		slice = 0
	}
	return tryThenStartJob(slice, true, func(ctx context.Context) int64 {
		start := time.Now()
		status := call(ctx)
		if status >= 0 {
			bytesPerMicrosecond.Store(bytes / (time.Since(start).Microseconds() + 1))
		}
		return status
	})
}

func (t *transfer) prepare() func(context.Context) int64 {
	b, item := buffers.optional(t.buffer), itemTypes.get(t.itemType)
	region := regionOf(b, t.region, t.regionAxes)
	host := xr.HostArray{
		Data:    pointerTo(t.data),
		Shape:   copyOf[int](t.shape, t.ndim),
		Strides: copyOf[int](t.strides, t.ndim),
		DType:   item.dtype,
		Swapped: item.swapped,
	}
	if t.way == wayRead {
		return t.read(b, host)
	}
	s := orderedStream(t.stream)
	switch t.way {
	case wayUpload:
		return func(ctx context.Context) int64 { return statusOf(s.CopyFromHost(ctx, b, region, host)) }
	case wayToDevice:
		return func(ctx context.Context) int64 { return buffers.made(s.ToDevice(ctx, host)) }
	}
	return func(ctx context.Context) int64 { return statusOf(s.CopyToHost(ctx, host, b, region)) }
}

func (t *transfer) read(b *xr.Buffer, host xr.HostArray) func(context.Context) int64 {
	if s := streams.optional(t.stream); s != nil && s.IsCapturing() {
		return func(context.Context) int64 { return failed(errReadInCapture) }
	}
	return func(ctx context.Context) int64 { return statusOf(b.Read(ctx, host)) }
}

var errReadInCapture = fault.During("Buffer.numpy", fault.New(fault.Capture,
	"the current stream is capturing, so its work has not run and numpy() or item() cannot see it; "+
		"read the buffer after a replay, or copy it into pinned memory inside the capture"))
