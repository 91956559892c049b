package bind

import (
	"context"
	"errors"
	"strconv"
	"sync/atomic"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

// An externalAllocator is the manager of a device that another library has used.
type externalAllocator struct {
	*xr.MemoryManager
	torch *xr.Account
}

// externalAllocators holds those by their index as a byte, which is all that PyTorch has for one.
var externalAllocators [256]atomic.Pointer[externalAllocator]

// allocatorOf returns the manager of a GPU or, for the index -1, which is PyTorch's for the host, that
// of the CPU device. It panics, for Rescue, if there is no such device.
func allocatorOf(index int64) *externalAllocator {
	if m := externalAllocators[byte(index)].Load(); m != nil && index == int64(int8(index)) {
		return m
	}
	return openAllocator(index)
}

func openAllocator(index int64) *externalAllocator {
	spec := "cuda:" + strconv.FormatInt(index, 10)
	if index == -1 {
		spec = "cpu"
	}
	d, err := xr.OpenDevice(spec)
	if err != nil {
		panic(err)
	}
	if index >= 0 {
		_, _ = xr.Devices() // RecordExternalUse may meet a stream of any; one that cannot be listed has none
	}
	externalAllocators[byte(index)].CompareAndSwap(nil, &externalAllocator{d.Memory(), d.Memory().NewAccount()})
	return externalAllocators[byte(index)].Load()
}

// anyStream is passed in place of a handle by a library that names no stream.
//
//bind:shared
const anyStream = -1

func borrower(stream, thread int64) xr.Borrower {
	return xr.Borrower{Stream: uintptr(stream), Thread: uint64(thread), AnyStream: stream == anyStream}
}

// AllocateExternal returns the id of a block for a stream that outlives it, and stores its address.
//
//bind:entry
func AllocateExternal(index, size, stream, thread, address, slice int64) int64 {
	return within(slice, func(ctx context.Context) int64 {
		block, err := allocatorOf(index).Lend(ctx, size, borrower(stream, thread))
		*at[uintptr](address) = block
		return externalBlocks.made(&block, err)
	})
}

// What AllocateForTorch returns in place of an address.
//
//bind:shared
const (
	torchOutOfMemory = 1
	torchFailed      = 2
)

// AllocateForTorch returns an address, or else says why not and leaves a C string at message.
// It needs no Python, and nor do the functions below.
//
//bind:entry
func AllocateForTorch(index, size, stream, thread, message, capacity int64) int64 {
	m, to := allocatorOf(index), borrower(stream, thread)
	to.Lasting, to.Account = true, m.torch
	address, err := m.Lend(context.Background(), size, to)
	if err == nil {
		return int64(address)
	}
	text := arrayAt[byte](message, capacity)
	text[copy(text[:capacity-1], "xpuruntime: "+err.Error())] = 0
	if errors.Is(err, xr.ErrOutOfMemory) {
		return torchOutOfMemory
	}
	return torchFailed
}

// FreeExternal frees the block at an address.
//
//bind:entry
func FreeExternal(address int64) {
	xr.TakeBack(uintptr(address))
}

// RecordExternalUse notes another stream that uses the block at an address.
//
//bind:entry
func RecordExternalUse(address, stream int64) int64 {
	return statusOf(xr.UseLoanOn(uintptr(address), uintptr(stream)))
}

// The events in the life of another library's graph.
//
//bind:shared
const (
	foreignCaptureBegins = iota
	foreignCaptureEnds
	foreignGraphGoes
)

// NoteForeignGraph passes on an event for the pool of a graph.
//
//bind:entry
func NoteForeignGraph(event, index, high, low int64) {
	switch m, id := allocatorOf(index), (xr.ForeignPoolID{uint64(high), uint64(low)}); event {
	case foreignCaptureBegins:
		m.BeginForeignCapture(id)
	case foreignCaptureEnds:
		m.EndForeignCapture(id)
	case foreignGraphGoes:
		m.ReleaseForeignGraph(id)
	}
}

// BeginForeignScope gives the pool of a graph all that a thread allocates, until foreignCaptureEnds.
func BeginForeignScope(index, high, low, thread int64) {
	allocatorOf(index).BeginForeignScope(xr.ForeignPoolID{uint64(high), uint64(low)}, uint64(thread))
}

// EmptyExternalCaches empties the cache of each device that another library has used, unless a graph is
// being captured.
//
//bind:entry
func EmptyExternalCaches() int64 {
	for i := range externalAllocators {
		if m := externalAllocators[i].Load(); m != nil && !m.InForeignCapture() {
			if err := m.TrimCache(context.Background(), 0); err != nil {
				return statusOf(err)
			}
		}
	}
	return statusOK
}
