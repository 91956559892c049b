// The loops over blocks and threads, which each kernel is inlined into.
#pragma once

namespace __xr {
template <unsigned...> struct Indices {};
template <unsigned N, unsigned... I> struct Count : Count<N - 1, N - 1, I...> {};
template <unsigned... I> struct Count<0, I...> { typedef Indices<I...> type; };

template <class T> constexpr bool has_plain_copy = __is_trivially_constructible(T, const T&);
template <class T> constexpr bool has_plain_copy<T&> = true;

// A reference is passed as a pointer. Any other argument is copied byte by byte, as to a GPU, by no constructor.
// The loops hold it as Held, and the kernel takes each thread's copy as Taken.
template <class T, bool = has_plain_copy<T>> struct Passed {
  typedef T type, Held, Taken;
  static __XR_INLINE const T& at(const void* place) { return *(const T*)place; }
  static __XR_INLINE const T& copy(const T& held) { return held; }
};
template <class T> struct Passed<T&, true> {
  typedef T* type;
  typedef T &Held, &Taken;
  static __XR_INLINE T& at(const void* place) { return **(T**)place; }
  static __XR_INLINE T& copy(T& held) { return held; }
};
// The ABI passes a class that it may not copy by the address of a copy, which the caller makes and destroys.
template <class T> struct Passed<T, false> {
  static_assert(__is_constructible(T, const T&) ||
                    !(__is_trivially_constructible(T, T&&) || __is_trivially_constructible(T, T&)),
                "on the CPU device, a kernel's parameter needs a copy constructor");
  typedef T type;
  struct Held { alignas(T) char bytes[sizeof(T)]; };
  typedef Held&& Taken;
  static __XR_INLINE const Held& at(const void* place) { return *(const Held*)place; }
  static __XR_INLINE Held copy(const Held& held) { return held; }
};
#define __XR_CALL(...) ((void (*)(typename Passed<Params>::Taken...))kernel)(Passed<Params>::copy(__VA_ARGS__)...)

template <class... Params> constexpr size_t offset_of(unsigned index) {
  size_t sizes[] = {sizeof(Params)..., 0}, alignments[] = {alignof(Params)..., 1}, offset = 0;
  for (unsigned i = 0;; offset += sizes[i++]) {
    offset = (offset + alignments[i] - 1) / alignments[i] * alignments[i];
    if (i == index) return offset;
  }
}

// In a checked build the loops around this call no hooks. The last one here judges the thread's last store.
template <auto kernel, class... Params>
__attribute__((noinline, flatten)) void run_checked(typename Passed<Params>::Held... params) {
  __XR_CALL(params);
  __xr_settle();
}

// Runs the threads of a block from (x, y, z) on, until one has been suspended or none is left.
template <auto kernel, class... Params> __XR_INLINE void run_threads(unsigned x, unsigned y, unsigned z, dim3 size,
                                                                     unsigned block_x,
                                                                     typename Passed<Params>::Held&... params) {
  for (; z < size.z; z++, y = 0) {
    for (; y < size.y; y++, x = 0) {
      // Counting in the global signed index, which most kernels compute, is what lets the loop
      // be vectorized. It is cut in two where that index would overflow.
      unsigned base = block_x * size.x;
      while (x < size.x) {
        int first = base + x;
        long long before_overflow = 0x80000000LL - first;
        int count = size.x - x < before_overflow ? size.x - x : before_overflow;
        if (count > 1024 || x > 1024) __builtin_unreachable();
        for (int i = 0; i < count; i++) {
          threadIdx.x = unsigned(first + i) - base, threadIdx.y = y, threadIdx.z = z;
          suspended = false, describing = false, polls = 0, strides = 0;
#ifdef __XR_CHECKED
          __xr_switch_to(x + i + size.x * (y + size.y * z));
          run_checked<kernel, Params...>(Passed<Params>::copy(params)...);
#else
          __XR_CALL(params);
#endif
          if (suspended) return;
        }
        x += count;
      }
    }
  }
}

template <auto kernel, class... Params>
__XR_INLINE void run_blocks(xr_work* w, unsigned first_thread, typename Passed<Params>::Held... params) {
  dim3 size(w->block[0], w->block[1], w->block[2]), grid(w->grid[0], w->grid[1], w->grid[2]);
  uint3 block = {w->first_block[0], w->first_block[1], w->first_block[2]}, start = {first_thread, 0, 0};
  if (first_thread) {
    block = blockIdx;
    if (first_thread >= size.x) {
      start = {first_thread % size.x, first_thread / size.x % size.y, first_thread / size.x / size.y};
    }
  } else {
    work = w;
    static_shared = (size_t)w->static_shared, static_shared_size = w->static_shared_size;
    dynamic_shared = (size_t)w->dynamic_shared, dynamic_shared_size = w->dynamic_shared_size;
  }
  for (unsigned left = w->block_count; left; left--) {
    gridDim.x = grid.x, gridDim.y = grid.y, gridDim.z = grid.z;
    blockDim.x = size.x, blockDim.y = size.y, blockDim.z = size.z;
    blockIdx.x = block.x, blockIdx.y = block.y, blockIdx.z = block.z;
    run_threads<kernel, Params...>(start.x, start.y, start.z, size, block.x, params...);
    // Only the fiber that began the block comes back from this, when all its threads are done.
    if (suspended || first_thread) w->suspend(w, XR_EXIT | thread_rank() << XR_THREAD_SHIFT, 0, 0, 0);
    if (++block.x == grid.x) {
      block.x = 0;
      if (++block.y == grid.y) block.y = 0, block.z++;
    }
  }
}

template <auto kernel, class Type = decltype(kernel)> struct Entry {
  static_assert(!sizeof(Type), "this is not a __global__ function, which returns void");
};

template <auto kernel, class... Params> struct Entry<kernel, void (*)(Params...)> {
  typedef typename Count<sizeof...(Params)>::type All;
  template <unsigned I> static constexpr size_t offset = offset_of<typename Passed<Params>::type...>(I);

  template <unsigned... I> static __XR_INLINE void run(xr_work* w, unsigned first_thread, Indices<I...>) {
    run_blocks<kernel, Params...>(w, first_thread, Passed<Params>::at((char*)w->args + offset<I>)...);
  }
  static __XR_INLINE void run(xr_work* w, unsigned first_thread) { run(w, first_thread, All()); }

  static __XR_INLINE unsigned max_threads() {
    alignas(256) char zeros[offset<sizeof...(Params)> + 1] = {};
    describing = true;
    __XR_CALL(Passed<Params>::at(zeros));
    return described_threads;
  }
};

template <auto kernel, class... Params> struct Entry<kernel, void (*)(Params...) noexcept>
    : Entry<kernel, void (*)(Params...)> {};
}  // namespace __xr

// What the C++ library would supply. Nothing is destroyed when a module or a thread goes.
#define __XR_SUPPORT __attribute__((weak, visibility("hidden")))
extern "C" {
__XR_SUPPORT void* __dso_handle;
__XR_SUPPORT int __cxa_atexit(void (*)(void*), void*, void*) noexcept { return 0; }
__XR_SUPPORT int __cxa_thread_atexit(void (*)(void*), void*, void*) noexcept { return 0; }
__XR_SUPPORT void __cxa_pure_virtual() { __builtin_trap(); }
}
inline void* operator new(size_t size) { return malloc(size); }
inline void* operator new[](size_t size) { return malloc(size); }
inline void operator delete(void* p) noexcept { free(p); }
inline void operator delete[](void* p) noexcept { free(p); }
inline void operator delete(void* p, size_t) noexcept { free(p); }
inline void operator delete[](void* p, size_t) noexcept { free(p); }
