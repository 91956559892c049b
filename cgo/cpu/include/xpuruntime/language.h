// The pieces of the C++ library that the language itself needs, or that NVRTC builds in.
#pragma once

typedef __SIZE_TYPE__ size_t;
typedef __PTRDIFF_TYPE__ ptrdiff_t;
typedef long clock_t;
typedef unsigned char uchar;
typedef unsigned short ushort;
typedef unsigned uint;
// Sources disagree on this one, and may declare their own.
#pragma xpuruntime if "!ulong *[;=]"
typedef unsigned long ulong;
#pragma xpuruntime endif

namespace __xr {
template <class T> struct Plain { typedef T type; };
template <class T> struct Plain<T&> { typedef T type; };
template <class T> struct Plain<T&&> { typedef T type; };
// A parameter of this type takes no part in deduction.
template <class T> using Same = typename Plain<T>::type;

template <bool, class T> struct If {};
template <class T> struct If<true, T> { typedef T type; };

// These make up the stand-in for a host constructor whose declaration does not compile here.
struct AnyArgument { template <class T> AnyArgument(const T&); };
template <int N> struct AbsentConstructor {
  static_assert(N != 0, "this may choose a host constructor whose declaration the CPU device cannot compile; "
                        "keep the types of PyTorch and CUDA's host libraries out of it, or use a CUDA device");
  static constexpr bool value = false;
};

template <class To, class From> __XR_INLINE To bits(const From& from) {
  static_assert(sizeof(To) == sizeof(From), "");
  To to;
  __builtin_memcpy((void*)&to, (const void*)&from, sizeof to);
  return to;
}
}  // namespace __xr

#ifdef __XR_HOSTED
// These come with every source that nvcc compiles.
#include <limits.h>
#include <math.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <initializer_list>
#include <limits>
#include <new>
#include <type_traits>
#include <utility>
#else
#define NULL __null

namespace std {
template <class T> constexpr __xr::Same<T>&& move(T&& t) noexcept { return static_cast<__xr::Same<T>&&>(t); }
template <class T> constexpr T&& forward(__xr::Same<T>& t) noexcept { return static_cast<T&&>(t); }
template <class T> constexpr T&& forward(__xr::Same<T>&& t) noexcept { return static_cast<T&&>(t); }

template <class T> class initializer_list {
  const T* first_;
  ::size_t size_;
  constexpr initializer_list(const T* first, ::size_t size) : first_(first), size_(size) {}

 public:
  constexpr initializer_list() noexcept : first_(nullptr), size_(0) {}
  constexpr ::size_t size() const noexcept { return size_; }
  constexpr const T* begin() const noexcept { return first_; }
  constexpr const T* end() const noexcept { return first_ + size_; }
};
}  // namespace std

extern "C" {
void* malloc(size_t) noexcept;
void free(void*) noexcept;
void* memcpy(void*, const void*, size_t) noexcept;
void* memset(void*, int, size_t) noexcept;
}

inline void* operator new(size_t, void* place) noexcept { return place; }
inline void* operator new[](size_t, void* place) noexcept { return place; }
#endif
