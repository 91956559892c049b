package bind

import (
	"context"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

//bind:shared
type hostAccess struct {
	data, shape, strides, ndim, itemSize, write int64
}

// AccessOnHost waits for the work that conflicts with the host's use of an array, and returns 1. With a
// slice of 0 it only asks, and returns 0 if there is some.
//
//bind:entry
func AccessOnHost(request, slice int64) int64 {
	a := at[hostAccess](request)
	array := xr.HostArray{
		Data:    pointerTo(a.data),
		Shape:   copyOf[int](a.shape, a.ndim),
		Strides: copyOf[int](a.strides, a.ndim),
		DType:   xr.DTypeNamed("item", int(a.itemSize)),
	}
	status := synchronize(slice, func(ctx context.Context) error { return xr.WaitForHostAccess(ctx, array, a.write != 0) })
	switch {
	case status == statusOK:
		return 1
	case status == statusPending && slice == 0:
		return 0
	}
	return status
}
