// What the built-in headers tell the kernel checker, beyond what the compiler does. Elsewhere it is nothing.
#pragma once

#ifdef __XR_CHECKED
#define __XR_HOOK(...) __attribute__((visibility("hidden"))) __VA_ARGS__ noexcept;
// Inlined, a function's accesses are on its caller's line.
#define __XR_OUT_OF_LINE __XR_INLINE
#define __XR_UNCHECKED inline __attribute__((noinline, no_sanitize("thread")))
#else
#define __XR_HOOK(...) __XR_INLINE __VA_ARGS__ noexcept {}
#define __XR_OUT_OF_LINE __attribute__((noinline))
#define __XR_UNCHECKED __XR_INLINE
#endif

// A barrier is known by the address of its call, so there must be exactly one.
#if defined __XR_CHECKED && defined __clang__
#define __XR_ONE_CALL __attribute__((noduplicate, nomerge))
#else
#define __XR_ONE_CALL
#endif

extern "C" {
__XR_HOOK(void __xr_switch_to(unsigned))
__XR_HOOK(void __xr_settle())
__XR_HOOK(__XR_ONE_CALL void __xr_will_wait(unsigned, unsigned, unsigned))
// It comes before an atomic that releases, too.
__XR_HOOK(void __xr_fence(bool))
__XR_HOOK(void __xr_set_block_scope(bool))
// For what a GPU moves in one piece, and these headers in several.
__XR_HOOK(void __xr_needs_alignment(const void*, unsigned))
}
#undef __XR_ONE_CALL
#undef __XR_HOOK

namespace __xr {
#ifdef __XR_CHECKED
constexpr bool checked = true;
#else
constexpr bool checked = false;
#endif

// While it lives, atomics are atomic only within the block.
struct BlockScope {
  __XR_INLINE BlockScope(bool on = true) { __xr_set_block_scope(on); }
  __XR_INLINE ~BlockScope() { __xr_set_block_scope(false); }
};
}  // namespace __xr
