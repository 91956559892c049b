#pragma once

#include <cooperative_groups.h>

namespace cooperative_groups {
template <class _T> struct plus {
  _T operator()(_T a, _T b) const { return a + b; }
};
template <class _T> struct less {
  _T operator()(_T a, _T b) const { return b < a ? b : a; }
};
template <class _T> struct greater {
  _T operator()(_T a, _T b) const { return a < b ? b : a; }
};
template <class _T> struct bit_and {
  _T operator()(_T a, _T b) const { return a & b; }
};
template <class _T> struct bit_or {
  _T operator()(_T a, _T b) const { return a | b; }
};
template <class _T> struct bit_xor {
  _T operator()(_T a, _T b) const { return a ^ b; }
};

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
