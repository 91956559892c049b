#pragma once

#include <cooperative_groups.h>

namespace cooperative_groups {
#define __XR_OPERATOR(name, result) \
  template <class _T> struct name { _T operator()(_T a, _T b) const { return result; } };
__XR_OPERATOR(plus, a + b)
__XR_OPERATOR(less, b < a ? b : a)
__XR_OPERATOR(greater, a < b ? b : a)
__XR_OPERATOR(bit_and, a & b)
__XR_OPERATOR(bit_or, a | b)
__XR_OPERATOR(bit_xor, a ^ b)
#undef __XR_OPERATOR

template <class _T, class _Op = plus<_T>> _T inclusive_scan(const __partition& group, _T value, _Op&& op = {}) {
  for (unsigned apart = 1; apart < group.size(); apart *= 2) {
    _T earlier = group.shfl_up(value, apart);
    if (group.thread_rank() >= apart) value = op(value, earlier);
  }
  return value;
}

template <class _T, class _Op = plus<_T>> _T exclusive_scan(const __partition& group, _T value, _Op&& op = {}) {
  _T earlier = group.shfl_up(inclusive_scan(group, value, op), 1);
  return group.thread_rank() ? earlier : _T{};
}
}  // namespace cooperative_groups
