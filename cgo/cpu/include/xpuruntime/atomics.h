// Atomic functions. A block runs on one core and is never preempted, so those on its shared
// memory are plain reads and writes.
#pragma once

namespace __xr {
template <size_t> struct Word;
template <> struct Word<2> { typedef unsigned short type; };
template <> struct Word<4> { typedef unsigned type; };
template <> struct Word<8> { typedef unsigned long long type; };

template <class T, class Change> __XR_INLINE T update(T* p, Change change) {
  typedef typename Word<sizeof(T)>::type W;
  W old = __atomic_load_n((W*)p, __ATOMIC_RELAXED);
  if (!checked && is_shared(p)) {
    *p = change(bits<T>(old));
    return bits<T>(old);
  }
  for (;;) {
    W next = bits<W>(T(change(bits<T>(old))));
    // A maximum seldom changes, and a read leaves the cache line with the other cores too.
    if ((!checked && next == old) ||
        __atomic_compare_exchange_n((W*)p, &old, next, true, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE)) {
      return bits<T>(old);
    }
  }
}

// An operand that is plainly zero makes the call an atomic read, as in a loop that waits.
#define __XR_POLL_IF_READ(value) \
  if (__builtin_constant_p(value) && value == 0) __xr::poll()

template <class T> __XR_INLINE T exchange(T* p, T value) {
  typedef typename Word<sizeof(T)>::type W;
  W old = __atomic_exchange_n((W*)p, bits<W>(value), __ATOMIC_ACQ_REL);
  if (old == bits<W>(value)) poll();
  return bits<T>(old);
}

template <class T> __XR_INLINE T compare_and_swap(T* p, T expected, T value) {
  T old = expected;
  __atomic_compare_exchange_n(p, &old, value, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
  if (old != expected || old == value) poll();
  return old;
}
}  // namespace __xr

#define __XR_SCOPES(name, T, ...)                                                   \
  __XR_INLINE T name(T* p, T value) { __VA_ARGS__; }                                \
  __XR_INLINE T name##_block(T* p, T value) { return __xr::BlockScope(), name(p, value); } \
  __XR_INLINE T name##_system(T* p, T value) { return name(p, value); }

#define __XR_FETCH(name, T, builtin, op)                                                       \
  __XR_SCOPES(name, T, __XR_POLL_IF_READ(value);                                               \
              if (__xr::checked || !__xr::is_shared(p)) return __atomic_fetch_##builtin(p, value, __ATOMIC_ACQ_REL); \
              T old = *p; *p = (unsigned long long)old op value; return old)

#define __XR_UPDATE(name, T, expression) \
  __XR_SCOPES(name, T, __XR_POLL_IF_READ(value); return __xr::update(p, [=](T old) { return expression; }))

#define __XR_CAS(T)                                                                                              \
  __XR_INLINE T atomicCAS(T* p, T expected, T value) { return __xr::compare_and_swap(p, expected, value); }      \
  __XR_INLINE T atomicCAS_block(T* p, T expected, T value) { return __xr::BlockScope(), atomicCAS(p, expected, value); }             \
  __XR_INLINE T atomicCAS_system(T* p, T expected, T value) { return atomicCAS(p, expected, value); }

#define __XR_BITWISE_AND_ORDER(T)                      \
  __XR_FETCH(atomicAnd, T, and, &)                     \
  __XR_FETCH(atomicOr, T, or, |)                       \
  __XR_FETCH(atomicXor, T, xor, ^)                     \
  __XR_UPDATE(atomicMin, T, value < old ? value : old) \
  __XR_UPDATE(atomicMax, T, value > old ? value : old)

#define __XR_INTEGER_ATOMICS(T)                               \
  __XR_FETCH(atomicAdd, T, add, +)                            \
  __XR_SCOPES(atomicExch, T, return __xr::exchange(p, value)) \
  __XR_BITWISE_AND_ORDER(T)                                   \
  __XR_CAS(T)

#pragma xpuruntime if "atomic[A-Z]"
__XR_INTEGER_ATOMICS(int)
__XR_INTEGER_ATOMICS(unsigned)
__XR_INTEGER_ATOMICS(unsigned long long)
__XR_BITWISE_AND_ORDER(long long)
__XR_CAS(unsigned short)
__XR_FETCH(atomicSub, int, sub, -)
__XR_FETCH(atomicSub, unsigned, sub, -)
__XR_UPDATE(atomicInc, unsigned, old >= value ? 0 : old + 1)
__XR_UPDATE(atomicDec, unsigned, old == 0 || old > value ? value : old - 1)
__XR_UPDATE(atomicAdd, float, old + value)
__XR_UPDATE(atomicAdd, double, old + value)
__XR_SCOPES(atomicExch, float, return __xr::exchange(p, value))
// Each element is added atomically, but not the vector as a whole.
__XR_SCOPES(atomicAdd, float2, return {atomicAdd(&p->x, value.x), atomicAdd(&p->y, value.y)})
__XR_SCOPES(atomicAdd, float4,
            return {atomicAdd(&p->x, value.x), atomicAdd(&p->y, value.y), atomicAdd(&p->z, value.z),
                    atomicAdd(&p->w, value.w)})
#pragma xpuruntime endif

#undef __XR_INTEGER_ATOMICS
#undef __XR_BITWISE_AND_ORDER
#undef __XR_CAS
#undef __XR_UPDATE
#undef __XR_FETCH
#undef __XR_SCOPES
#undef __XR_POLL_IF_READ
