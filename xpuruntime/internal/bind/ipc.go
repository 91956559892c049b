package bind

import (
	"context"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

// BufferHandle replies with a buffer's handle. given is the address of an ordering.
//
//bind:wait
func BufferHandle(buffer, keep, given, slice int64) int64 {
	config := xr.IPCConfig{Keep: keep != 0, Current: new(at[ordering](given).libraries().Current)}
	return within(slice, func(ctx context.Context) int64 { return reply(buffers.get(buffer).IPCHandle(ctx, config)) })
}

// EventHandle replies with an event's handle.
func EventHandle(event int64) int64 {
	return reply(events.get(event).IPCHandle())
}

// HandleDevice starts a job that replies with the name of a handle's device.
func HandleDevice(handle string) int64 {
	return startJob(false, func(context.Context) int64 {
		d, err := xr.IPCHandle(handle).Device()
		if err != nil {
			return failed(err)
		}
		return reply(d.String(), nil)
	})
}

// OpenBufferHandle starts a job that returns the id of a handle's buffer. The exporter may print the same
// dtype in another way, so the buffer gets this process's.
func OpenBufferHandle(handle string, itemType int64) int64 {
	item := itemTypes.get(itemType).dtype
	return tryThenStartJob(0, false, func(ctx context.Context) int64 {
		b, err := xr.IPCHandle(handle).OpenBuffer(ctx)
		if err != nil || b.DType() == item {
			return buffers.made(b, err)
		}
		defer b.Release()
		return buffers.made(b.View(item))
	})
}

// OpenEventHandle starts a job that returns the id of a handle's event.
func OpenEventHandle(handle string) int64 {
	return startJob(false, func(ctx context.Context) int64 { return events.made(xr.IPCHandle(handle).OpenEvent(ctx)) })
}

// InBuffer returns 1 if a range of addresses is a buffer's device memory.
func InBuffer(address, size int64) int64 {
	return truth(xr.InBuffer(uintptr(address), int(size)), nil)
}

// FinishSharedWork waits for the work that other processes would lose.
//
//bind:wait
func FinishSharedWork(slice int64) int64 {
	return synchronize(slice, xr.FinishSharedWork)
}
