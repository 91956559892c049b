// The function objects and small helpers that CUB's primitives are used with.
#pragma once

namespace cuda {
#define __XR_OPERATOR(name, result)                                               \
  template <class _T = void> struct name {                                        \
    constexpr auto operator()(const _T& a, const _T& b) const { return result; }  \
  };                                                                              \
  template <> struct name<void> {                                                 \
    template <class _A, class _B> constexpr auto operator()(const _A& a, const _B& b) const { return result; } \
  };
__XR_OPERATOR(maximum, a < b ? b : a)
__XR_OPERATOR(minimum, b < a ? b : a)
namespace std {
using namespace ::std;
__XR_OPERATOR(plus, a + b)
__XR_OPERATOR(minus, a - b)
__XR_OPERATOR(multiplies, a * b)
__XR_OPERATOR(less, a < b)
__XR_OPERATOR(greater, a > b)
__XR_OPERATOR(equal_to, a == b)
__XR_OPERATOR(not_equal_to, a != b)
}  // namespace std
#undef __XR_OPERATOR
}  // namespace cuda

namespace cub {
typedef cuda::std::plus<> Sum;
typedef cuda::std::minus<> Difference;
typedef cuda::std::equal_to<> Equality;
typedef cuda::std::not_equal_to<> Inequality;
typedef cuda::maximum<> Max;
typedef cuda::minimum<> Min;

struct NullType {};

template <class _Key, class _Value> struct KeyValuePair {
  typedef _Key Key;
  typedef _Value Value;
  _Key key;
  _Value value;
  KeyValuePair() = default;
  KeyValuePair(const _Key& key, const _Value& value) : key(key), value(value) {}
};

// Of equal values, the one with the smaller key wins.
struct ArgMax {
  template <class _Pair> _Pair operator()(const _Pair& a, const _Pair& b) const {
    return b.value > a.value || (b.value == a.value && b.key < a.key) ? b : a;
  }
};
struct ArgMin {
  template <class _Pair> _Pair operator()(const _Pair& a, const _Pair& b) const {
    return b.value < a.value || (b.value == a.value && b.key < a.key) ? b : a;
  }
};

template <class _T> struct Uninitialized {
  alignas(_T) char storage[sizeof(_T)];
  _T& Alias() { return *(_T*)storage; }
};

__XR_INLINE unsigned LaneId() { return __xr::lane(); }
__XR_INLINE unsigned WarpId() { return __xr::thread_rank() / 32; }

template <int _Lanes, class _T> _T ShuffleIndex(_T value, int source, unsigned mask) {
  return __xr::shuffle(mask, value, __xr::lane_at(source, _Lanes));
}
template <int _Lanes, class _T> _T ShuffleUp(_T value, int delta, int first, unsigned mask) {
  return __xr::shuffle(mask, value, LaneId() - (int(LaneId() % _Lanes) - delta >= first ? delta : 0));
}
template <int _Lanes, class _T> _T ShuffleDown(_T value, int delta, int last, unsigned mask) {
  return __xr::shuffle(mask, value, LaneId() + (int(LaneId() % _Lanes) + delta <= last ? delta : 0));
}
}  // namespace cub
