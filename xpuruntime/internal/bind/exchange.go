package bind

import (
	"context"
	"sync"

	xr "github.com/xpuruntime/xpuruntime/xpuruntime"
)

// DLPack's device types, and the values of its stream argument that are no handle.
//
//bind:shared
const (
	dlCPU     = 1
	dlCUDA    = 2
	dlPinned  = 3
	dlManaged = 13

	dlNoStream  = 0 // stands for None
	dlUnordered = -1
	dlLegacy    = 1

	dlIndexShift = 8

	producerUnordered = 2 // dlUnordered as a status; no producer is given the handle 2
)

var dlTypes = [...]int64{xr.DeviceMemory: dlCUDA, xr.PinnedMemory: dlPinned, xr.ManagedMemory: dlManaged}

func dlDevice(b *xr.Buffer) (deviceType, index int64) {
	switch {
	case b.Device().Info().HostAccessible:
		return dlCPU, 0
	case b.Kind() == xr.DeviceMemory:
		return dlCUDA, int64(b.Device().Index())
	}
	return dlTypes[b.Kind()], 0
}

// DLPackDevice returns a buffer's DLPack device type, and above dlIndexShift its index.
//
//bind:entry
func DLPackDevice(buffer int64) int64 {
	deviceType, index := dlDevice(buffers.get(buffer))
	return deviceType | index<<dlIndexShift
}

//bind:shared
type exportFacts struct{ address, deviceType, index, readOnly, pending, onForeignStream int64 }

// Export returns the id of an export for a DLPack stream value, and fills in an exportFacts. given is
// the address of an ordering, or 0.
//
//bind:entry
func Export(buffer, stream, libraries, given, facts, slice int64) int64 {
	b, f := buffers.get(buffer), at[exportFacts](facts)
	f.deviceType, f.index = dlDevice(b)
	to := xr.Consumer{Stream: uintptr(max(stream, dlLegacy)), Unordered: stream == dlUnordered, Libraries: uint8(libraries)}
	if given != 0 {
		to.Current = new(at[ordering](given).libraries().Current)
	}
	// A consumer that names no stream may be NumPy, wherever the host can reach.
	if to.Host = stream == dlNoStream && f.deviceType != dlCUDA; to.Host && f.deviceType == dlCPU {
		to.Stream = 0
	}
	export := func(ctx context.Context) int64 {
		e, err := b.Export(ctx, to)
		if err == nil {
			f.address, f.readOnly, f.pending = int64(e.Address()), truth(b.ReadOnly(), nil), truth(e.Pending(), nil)
			f.onForeignStream = truth(e.OnForeignStream(), nil)
		}
		return exports.made(e, err)
	}
	if status := export(expired); status != statusPending {
		return status
	}
	return within(slice, export)
}

// IsReadOnly returns 1 if a buffer may not be written.
func IsReadOnly(buffer int64) int64 {
	return truth(buffers.get(buffer).ReadOnly(), nil)
}

// WaitBuffer makes a stream wait for the work on a buffer.
//
//bind:wait
func WaitBuffer(stream, buffer, slice int64) int64 {
	s, b := streams.get(stream), buffers.get(buffer)
	return synchronize(slice, func(ctx context.Context) error { return s.WaitBuffer(ctx, b) })
}

// ExternalStream returns the id of a stream over a handle. forUser is as for StreamHandle.
func ExternalStream(device, handle int64, forUser bool) int64 {
	if forUser {
		return streams.made(devices.get(device).ExternalStream(uintptr(handle)))
	}
	return streams.made(devices.get(device).ExternalStreamForArrays(uintptr(handle)))
}

// Locate returns the DLPack device of an address that CUDA knows, packed as by DLPackDevice.
func Locate(device, address int64) int64 {
	owner, kind, err := devices.get(device).Locate(uintptr(address))
	if err != nil {
		return failed(err)
	}
	return dlTypes[kind] | int64(owner.Index())<<dlIndexShift
}

// StreamForProducer returns the stream value to give the producer of an array on a DLPack device,
// or statusMiss if the stream cannot use such an array.
//
//bind:entry
func StreamForProducer(stream, deviceType, index int64) int64 {
	s := streams.get(stream)
	switch onHost := s.Device().Info().HostAccessible; {
	case onHost && deviceType == dlCPU, !onHost && deviceType == dlPinned:
		return dlNoStream
	case !onHost && (deviceType == dlManaged || deviceType == dlCUDA && int(index) == s.Device().Index()):
		if handle, err := s.HandleForProducer(); handle != 0 || err != nil {
			return number(handle, err)
		}
		return producerUnordered
	}
	return statusMiss
}

//bind:shared
type foreignArray struct {
	stream, address, itemType, deviceType, readOnly int64
	libraries                                       int64
	shape, strides, ndim                            int64 // strides count bytes, and may be missing
	owner                                           int64 // what TakeReturned gives back
}

// Import returns the id of a buffer over a foreignArray.
//
//bind:entry
func Import(request, slice int64) int64 {
	f := at[foreignArray](request)
	s, owner := streams.get(f.stream), f.owner
	array := xr.ForeignArray{
		Address: uintptr(f.address), Shape: arrayAt[int](f.shape, f.ndim), DType: itemTypes.get(f.itemType).dtype,
		ReadOnly: f.readOnly != 0, Pending: f.deviceType != dlCPU, Release: func() { returned.add(owner) },
		Libraries: uint8(f.libraries),
	}
	if f.strides != 0 {
		array.Strides = arrayAt[int](f.strides, f.ndim)
	}
	switch f.deviceType {
	case dlPinned:
		array.Kind = xr.PinnedMemory
	case dlManaged:
		array.Kind = xr.ManagedMemory
	}
	if status := buffers.made(s.Import(expired, array)); status != statusPending {
		return status
	}
	return within(slice, func(ctx context.Context) int64 { return buffers.made(s.Import(ctx, array)) })
}

// returned holds the owners of imports that may go. Only C can release them, because that runs Python.
var returned = ownerList{news: make(chan struct{}, 1)}

type ownerList struct {
	mu     sync.Mutex
	owners []int64
	takers int // calls of TakeReturned in progress, which spare the waiting thread its waking
	news   chan struct{}
}

func (l *ownerList) add(owner int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.owners = append(l.owners, owner); l.takers == 0 {
		select {
		case l.news <- struct{}{}:
		default:
		}
	}
}

// TakeReturned moves up to limit returned owners to an array, and returns how many. It never blocks.
//
//bind:entry
func TakeReturned(array, limit int64) int64 {
	l := &returned
	l.mu.Lock()
	l.takers++
	l.mu.Unlock()
	xr.ReturnImports()
	l.mu.Lock()
	defer l.mu.Unlock()
	l.takers--
	rest := max(len(l.owners)-int(limit), 0)
	taken := copy(arrayAt[int64](array, limit), l.owners[rest:])
	l.owners = l.owners[:rest]
	return int64(taken)
}

// AwaitReturned blocks until an owner has been returned in the background.
//
//bind:entry
func AwaitReturned() {
	<-returned.news
}
