package cuda

/*
#include "call.h"

static _Bool has_context(int device) {
  unsigned flags = 0;
  int active = 0;
  return CU(cuDevicePrimaryCtxGetState)(device, &flags, &active) == STATUS_OK && active;
}
static _Bool can_access_peer(int device, int owner) {
  int can = 0;
  return CU(cuDeviceCanAccessPeer)(&can, device, owner) == STATUS_OK && can;
}
static int enable_peer_access(Handle context, Handle owner) {
  int status = GUARDED(context, CU(cuCtxEnablePeerAccess)(owner, 0));
  return status == STATUS_PEER_ALREADY_ENABLED ? STATUS_OK : status;
}
static int grant_access(Handle context, int device, Handle address, size_t size) {
  AccessParams access = {LOCATION_DEVICE, device, ACCESS_READ_WRITE};
  return GUARDED(context, CU(cuMemSetAccess)(address, size, &access, 1));
}
static _Bool can_address(Handle context, Handle address) {
  Handle there = 0;
  unsigned long long access = 0;
  int attributes[] = {POINTER_DEVICE_POINTER, POINTER_ACCESS_FLAGS};
  void* results[] = {&there, &access};
  int status = IN_CONTEXT(context, CU(cuPointerGetAttributes)(2, attributes, results, address));
  return status == STATUS_OK && there == address && access == ACCESS_READ_WRITE;
}
static int push_context(Handle context) { return PUSH(context); }
static void pop_context(void) {
  Handle popped;
  CU(cuCtxPopCurrent_v2)(&popped);
}
*/
import "C"

// HasContext reports whether anything in the process has opened the device's primary context.
func (d Device) HasContext() bool { return bool(C.has_context(C.int(d))) }

// CanAccessPeer reports whether the hardware lets d address owner's memory.
func (d Device) CanAccessPeer(owner Device) bool {
	return bool(C.can_access_peer(C.int(d), C.int(owner)))
}

// EnablePeerAccess lets c address all that owner has allocated, and will. Mapped memory needs GrantAccess.
func (c Context) EnablePeerAccess(owner Context) Status {
	return Status(C.enable_peer_access(C.Handle(c), C.Handle(owner)))
}

// GrantAccess lets d read and write whole pieces of mapped memory.
func (c Context) GrantAccess(d Device, address uintptr, size int64) Status {
	return Status(C.grant_access(C.Handle(c), C.int(d), C.Handle(address), C.size_t(size)))
}

// CanAddress reports whether the context's kernels can read and write the memory at an address.
func (c Context) CanAddress(address uintptr) bool {
	return bool(C.can_address(C.Handle(c), C.Handle(address)))
}

// Push makes c current until PopContext. The goroutine must stay on its thread meanwhile.
func (c Context) Push() Status { return Status(C.push_context(C.Handle(c))) }

// PopContext gives the thread the context that it had before Push.
func PopContext() { C.pop_context() }
