// Each copy is made at once, which leaves nothing to wait for.
#pragma once

__XR_INLINE void __pipeline_memcpy_async(void* to, const void* from, size_t size, size_t zeros = 0) {
  __xr_needs_alignment(to, size);
  if (zeros < size) __xr_needs_alignment(from, size);
  __builtin_memcpy(to, from, size - zeros);
  __builtin_memset((char*)to + size - zeros, 0, zeros);
}
__XR_INLINE void __pipeline_commit() {}
__XR_INLINE void __pipeline_wait_prior(size_t) {}
