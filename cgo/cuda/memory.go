package cuda

/*
#cgo nocallback locate_pair
#include "call.h"

static AllocationParams on_device(int device) {
  return (AllocationParams){.allocation_type = ALLOCATION_PINNED, .location_type = LOCATION_DEVICE, .device = device};
}
static Result page_size(Handle context, int device) {
  AllocationParams params = on_device(device);
  size_t size = 0;
  int status = GUARDED(context, CU(cuMemGetAllocationGranularity)(&size, &params, 0));
  return (Result){status, size};
}
// A piece that other processes can be given needs no descriptor until then.
static int create_piece(Handle* piece, size_t size, AllocationParams params) {
  int shares = 0;
  CU(cuDeviceGetAttribute)(&shares, DEVICE_HAS_DESCRIPTORS, params.device);
  params.handle_types = shares ? HANDLE_DESCRIPTOR : 0;
  int status = CU(cuMemCreate)(piece, size, &params, 0);
  if (status == STATUS_OK || status == STATUS_OUT_OF_MEMORY || !shares) return status;
  params.handle_types = 0;
  return CU(cuMemCreate)(piece, size, &params, 0);
}
static int create_and_map(int device, Handle address, size_t size, _Bool rdma) {
  AllocationParams params = on_device(device);
  params.rdma_capable = rdma;
  AccessParams access = {LOCATION_DEVICE, device, ACCESS_READ_WRITE};
  Handle piece;
  TRY(create_piece(&piece, size, params));
  int status = CU(cuMemMap)(address, size, 0, piece, 0);
  if (status == STATUS_OK) {
    status = CU(cuMemSetAccess)(address, size, &access, 1);
    if (status != STATUS_OK) CU(cuMemUnmap)(address, size);
  }
  CU(cuMemRelease)(piece);  // the mapping keeps the memory, and unmapping frees it
  return status;
}
static int map_piece(Handle context, int device, Handle address, size_t size, _Bool rdma) {
  return GUARDED(context, create_and_map(device, address, size, rdma));
}

typedef struct {
  int memory_type, managed, device;
  Handle device_address;
} Place;
typedef struct {
  int status;
  Place first, second;
} Places;
static int locate(Handle address, Place* place) {
  int attributes[] = {POINTER_MEMORY_TYPE, POINTER_IS_MANAGED, POINTER_DEVICE_ORDINAL, POINTER_DEVICE_POINTER};
  void* results[] = {&place->memory_type, &place->managed, &place->device, &place->device_address};
  return CU(cuPointerGetAttributes)(4, attributes, results, address);
}
static Places locate_pair(Handle context, Handle first, Handle second) {
  Places r = {0};
  r.status = IN_CONTEXT(context, locate(first, &r.first) ?: locate(second, &r.second));
  return r;
}
*/
import "C"

// Available returns the device's free bytes.
func (c Context) Available() (int64, Status) {
	var available, total C.size_t
	return stored[int64](&available, C.guarded_cuMemGetInfo_v2(C.Handle(c), &available, &total))
}

// AllocateDevice returns device memory, for Free.
func (c Context) AllocateDevice(size int64) (uintptr, Status) {
	var out C.Handle
	return stored[uintptr](&out, C.guarded_cuMemAlloc_v2(C.Handle(c), &out, C.size_t(size)))
}

// AllocateManaged returns managed memory, for Free.
func (c Context) AllocateManaged(size int64) (uintptr, Status) {
	var out C.Handle
	return stored[uintptr](&out, C.guarded_cuMemAllocManaged(C.Handle(c), &out, C.size_t(size), C.MANAGED_ATTACH_GLOBAL))
}

// AllocatePinned returns host memory that every device can address, for FreePinned.
func (c Context) AllocatePinned(size int64) (uintptr, Status) {
	var out C.Handle
	return stored[uintptr](&out, C.guarded_cuMemHostAlloc(C.Handle(c), &out, C.size_t(size), C.HOST_PORTABLE_AND_MAPPED))
}

// Free releases device or managed memory.
func (c Context) Free(address uintptr) Status {
	return Status(C.guarded_cuMemFree_v2(C.Handle(c), C.Handle(address)))
}

// FreePinned releases pinned memory.
func (c Context) FreePinned(address uintptr) Status {
	return Status(C.guarded_cuMemFreeHost(C.Handle(c), C.Handle(address)))
}

// PageSize returns the unit of Reserve and Map.
func (c Context) PageSize(d Device) (int64, Status) {
	r := C.page_size(C.Handle(c), C.int(d))
	return int64(r.value), Status(r.status)
}

// Reserve sets a range of addresses aside.
func (c Context) Reserve(size int64) (uintptr, Status) {
	var out C.Handle
	return stored[uintptr](&out, C.guarded_cuMemAddressReserve(C.Handle(c), &out, C.size_t(size), 0, 0, 0))
}

// Unreserve returns a range of addresses.
func (c Context) Unreserve(address uintptr, size int64) Status {
	return Status(C.guarded_cuMemAddressFree(C.Handle(c), C.Handle(address), C.size_t(size)))
}

// Map puts new memory of d behind reserved addresses, for d to read and write. With rdma, a network
// card may too.
func (c Context) Map(d Device, address uintptr, size int64, rdma bool) Status {
	return Status(C.map_piece(C.Handle(c), C.int(d), C.Handle(address), C.size_t(size), C._Bool(rdma)))
}

// Unmap frees what one Map made.
func (c Context) Unmap(address uintptr, size int64) Status {
	return Status(C.guarded_cuMemUnmap(C.Handle(c), C.Handle(address), C.size_t(size)))
}

// Residence is the kind of memory behind an address.
type Residence uint8

// The kinds of memory. Ordinary is all host memory that kernels cannot use by its host address.
const (
	Ordinary Residence = iota
	OnDevice
	Pinned
	Managed
)

// Place says where an address points.
type Place struct {
	Residence Residence
	Index     int // of the device, for OnDevice
}

func placeOf(address uintptr, p C.Place) Place {
	switch {
	case p.managed != 0:
		return Place{Residence: Managed}
	case p.memory_type == C.MEMORY_TYPE_DEVICE:
		return Place{Residence: OnDevice, Index: int(p.device)}
	case p.memory_type == C.MEMORY_TYPE_HOST && uintptr(p.device_address) == address:
		return Place{Residence: Pinned}
	}
	return Place{}
}

// Locate finds both ends of a copy.
func (c Context) Locate(dst, src uintptr) (dstPlace, srcPlace Place, status Status) {
	r := C.locate_pair(C.Handle(c), C.Handle(dst), C.Handle(src))
	return placeOf(dst, r.first), placeOf(src, r.second), Status(r.status)
}
