// Asking which space an address is in, and converting it to and from that space.
#pragma once

__XR_INLINE unsigned __isShared(const void* p) { return __xr::is_shared(p); }

__XR_INLINE size_t __cvta_generic_to_global(const void* p) { return (size_t)p; }
__XR_INLINE void* __cvta_global_to_generic(size_t address) { return (void*)address; }

namespace __xr {
// Kernels keep a shared address in 32 bits, so it is an offset. Those of dynamic memory start here.
constexpr size_t first_dynamic_offset = 1 << 30;
}  // namespace __xr

__XR_INLINE size_t __cvta_generic_to_shared(const void* p) {
  size_t offset = (size_t)p - __xr::static_shared;
  return offset < __xr::static_shared_size ? offset : (size_t)p - __xr::dynamic_shared + __xr::first_dynamic_offset;
}

__XR_INLINE void* __cvta_shared_to_generic(size_t offset) {
  return (void*)(offset < __xr::first_dynamic_offset ? __xr::static_shared + offset
                                                     : __xr::dynamic_shared + offset - __xr::first_dynamic_offset);
}
