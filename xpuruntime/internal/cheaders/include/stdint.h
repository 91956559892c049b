#pragma once

// The types are libcu++'s, which declares them globally too.
#define __XR_INTEGERS(width, T)      \
  typedef signed T int##width##_t;    \
  typedef unsigned T uint##width##_t; \
  namespace std {                     \
  using ::int##width##_t;             \
  using ::uint##width##_t;            \
  }
#define __XR_WIDTH(bits, T) __XR_INTEGERS(bits, T) __XR_INTEGERS(_least##bits, T) __XR_INTEGERS(_fast##bits, T)
__XR_WIDTH(8, char)
__XR_WIDTH(16, short)
__XR_WIDTH(32, int)
__XR_WIDTH(64, long long)
__XR_INTEGERS(ptr, long long)
__XR_INTEGERS(max, long long)
#undef __XR_WIDTH
#undef __XR_INTEGERS

#ifndef INT8_MAX
#define INT8_MAX 127
#define INT8_MIN (-INT8_MAX - 1)
#define UINT8_MAX 255
#define INT8_C(x) x
#define UINT8_C(x) x
#define INT16_MAX 32767
#define INT16_MIN (-INT16_MAX - 1)
#define UINT16_MAX 65535
#define INT16_C(x) x
#define UINT16_C(x) x
#define INT32_MAX 2147483647
#define INT32_MIN (-INT32_MAX - 1)
#define UINT32_MAX 4294967295U
#define INT32_C(x) x
#define UINT32_C(x) x##U
#define INT64_MAX 9223372036854775807LL
#define INT64_MIN (-INT64_MAX - 1)
#define UINT64_MAX 18446744073709551615ULL
#define INT64_C(x) x##LL
#define UINT64_C(x) x##ULL
#define INTPTR_MIN INT64_MIN
#define INTPTR_MAX INT64_MAX
#define UINTPTR_MAX UINT64_MAX
#define INTMAX_MIN INT64_MIN
#define INTMAX_MAX INT64_MAX
#define UINTMAX_MAX UINT64_MAX
#define PTRDIFF_MIN INT64_MIN
#define PTRDIFF_MAX INT64_MAX
#define SIZE_MAX UINT64_MAX
#endif
