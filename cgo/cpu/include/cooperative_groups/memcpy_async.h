// Each thread of the group copies its share at once.
#pragma once

#include <cooperative_groups.h>

namespace cooperative_groups {
template <class _Group, class _T> void memcpy_async(const _Group& group, _T* to, const _T* from, size_t bytes) {
  size_t start = bytes * group.thread_rank() / group.size(), end = bytes * (group.thread_rank() + 1) / group.size();
  memcpy((char*)to + start, (const char*)from + start, end - start);
}
template <class _Group, class _T>
void memcpy_async(const _Group& group, _T* to, size_t to_count, const _T* from, size_t from_count) {
  memcpy_async(group, to, from, min(to_count, from_count) * sizeof(_T));
}

template <class _Group> void wait(const _Group& group) { group.sync(); }
template <unsigned _Stages, class _Group> void wait_prior(const _Group& group) { group.sync(); }
}  // namespace cooperative_groups
