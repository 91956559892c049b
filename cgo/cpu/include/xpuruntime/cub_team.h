// The threads that call one of CUB's primitives together. They meet in scratch memory of their own, where
// the first does the work for all, so a primitive's TempStorage goes unused.
#pragma once

namespace __xr {
template <int _Size, bool _IsWarp> struct Team {
  struct TempStorage { char __unused; };
  Team() {}
  Team(TempStorage&) {}

 protected:
  // A logical warp whose size is no power of two is the only one in its warp.
  static constexpr int __spacing = _IsWarp && (_Size & (_Size - 1)) ? 32 : _Size;

  static int __rank() { return _IsWarp ? lane() % __spacing : thread_rank(); }
  static void __sync() {
    if constexpr (_IsWarp) {
      __syncwarp(~0u >> (32 - _Size) << (lane() - __rank()));
    } else {
      __syncthreads();
    }
  }

  // Returns room for _Count values for each thread, and one more.
  template <class _T, int _Count, int _Which = 0> static _T* __scratch() {
    alignas(_T) static __thread char room[_IsWarp ? 1024 / __spacing : 1][(_Size * _Count + 1) * sizeof(_T)];
    return (_T*)room[_IsWarp ? thread_rank() / __spacing : 0];
  }

  // Lays all threads' items side by side, has the first thread prepare them, and then lets each thread read them.
  template <class _T, int _Count, class _Prepare, class _Read>
  static void __meet(const _T (&items)[_Count], _Prepare prepare, _Read read) {
    _T* all = __scratch<_T, _Count>();
    __builtin_memcpy((void*)(all + __rank() * _Count), (const void*)items, sizeof items);
    __sync();
    if (__rank() == 0) prepare(all);
    __sync();
    read(all);
    __sync();
  }
  template <class _T, int _Count, class _Read> static void __meet(const _T (&items)[_Count], _Read read) {
    __meet(items, [](_T*) {}, read);
  }

  // Where a thread's item lies among all: the threads' runs follow one another, or they interleave within each `width`
  // threads.
  template <int _Count> static int __place(int item, int width) {
    return __rank() / width * width * _Count + item * width + __rank() % width;
  }
};

template <class _T> __XR_INLINE _T (&one(_T& item))[1] { return *(_T(*)[1]) & item; }
}  // namespace __xr
