// CUB's sorts. Each is stable.
#pragma once

namespace __xr {
template <class _Key, class _Value, int _Size, bool _IsWarp, int _Count> class Sorter : public Team<_Size, _IsWarp> {
  static constexpr int __total = _Size * _Count;

  // A merge sort of the first `valid` indices. The others stay where they are.
  template <class _Less> static void __order(int* order, const _Key* keys, int valid, _Less less) {
    int* merged = Sorter::template __scratch<int, _Count, 2>();
    for (int i = 0; i < __total; i++) order[i] = i;
    for (int run = 1; run < valid; run *= 2) {
      for (int start = 0; start < valid; start += 2 * run) {
        int middle = min(start + run, valid), end = min(middle + run, valid);
        for (int i = start, left = start, right = middle; i < end; i++) {
          bool take_right = left == middle || (right < end && less(keys[order[right]], keys[order[left]]));
          merged[i] = order[take_right ? right++ : left++];
        }
      }
      __builtin_memcpy(order, merged, valid * sizeof(int));
    }
  }

 protected:
  template <class _Less>
  void __sort(_Key (&keys)[_Count], _Value (*values)[_Count], _Less less, int width, int valid = __total) {
    int* order = this->template __scratch<int, _Count, 1>();
    auto take = [&](auto& items, auto* all) {
      for (int i = 0; i < _Count; i++) items[i] = all[order[this->template __place<_Count>(i, width)]];
    };
    this->__meet(
        keys, [&](_Key* all) { __order(order, all, min(valid, __total), less); }, [&](_Key* all) { take(keys, all); });
    if (values) this->__meet(*values, [&](_Value* all) { take(*values, all); });
  }

 public:
  using Team<_Size, _IsWarp>::Team;
};

template <class _Key, class _Value, int _Size, bool _IsWarp, int _Count> struct MergeSort
    : Sorter<_Key, _Value, _Size, _IsWarp, _Count> {
  using MergeSort::Sorter::Sorter;

  template <class _Less> void Sort(_Key (&keys)[_Count], _Less less) { this->__sort(keys, nullptr, less, 1); }
  template <class _Less> void Sort(_Key (&keys)[_Count], _Less less, int valid, _Key) {
    this->__sort(keys, nullptr, less, 1, valid);
  }
  template <class _Less> void Sort(_Key (&keys)[_Count], _Value (&values)[_Count], _Less less) {
    this->__sort(keys, &values, less, 1);
  }
  template <class _Less> void Sort(_Key (&keys)[_Count], _Value (&values)[_Count], _Less less, int valid, _Key) {
    this->__sort(keys, &values, less, 1, valid);
  }
  template <class... _Args> void StableSort(_Args&&... args) { Sort(args...); }
};

// The bits of a key, as an unsigned number that sorts as it does. The two zeros of a float are equal.
template <class _Key> unsigned long long radix(_Key key, int begin, int end) {
  unsigned long long word = to_word(key), sign = 1ull << (8 * sizeof key - 1);
  if (float(_Key(0.5f)) == 0.5f) {
    word = word > sign ? ~word : word | sign;
  } else if (float(_Key(-1)) < 0) {
    word ^= sign;
  }
  return end > begin ? word << (64 - end) >> (64 - end + begin) : 0;
}
}  // namespace __xr

namespace cub {
template <class _Key, int _X, int _Count, class _Value = NullType, int _Y = 1, int _Z = 1> using BlockMergeSort =
    __xr::MergeSort<_Key, _Value, _X * _Y * _Z, false, _Count>;
template <class _Key, int _Count, int _Lanes = 32, class _Value = NullType> using WarpMergeSort =
    __xr::MergeSort<_Key, _Value, _Lanes, true, _Count>;

template <class _Key, int _X, int _Count, class _Value = NullType, int = 4, bool = true,
          BlockScanAlgorithm = BLOCK_SCAN_WARP_SCANS, int = 0, int _Y = 1, int _Z = 1>
struct BlockRadixSort : __xr::Sorter<_Key, _Value, _X * _Y * _Z, false, _Count> {
  using BlockRadixSort::Sorter::Sorter;

#define __XR_SORT(name, op, width)                                                                           \
  void name(_Key (&keys)[_Count], _Value (*values)[_Count], int begin, int end) {                            \
    this->__sort(keys, values, [=](_Key a, _Key b) { return __xr::radix(a, begin, end) op __xr::radix(b, begin, end); }, width); \
  }                                                                                                          \
  void name(_Key (&keys)[_Count], int begin = 0, int end = 8 * sizeof(_Key)) { name(keys, nullptr, begin, end); } \
  void name(_Key (&keys)[_Count], _Value (&values)[_Count], int begin = 0, int end = 8 * sizeof(_Key)) {     \
    name(keys, &values, begin, end);                                                                         \
  }
  __XR_SORT(Sort, <, 1)
  __XR_SORT(SortDescending, >, 1)
  __XR_SORT(SortBlockedToStriped, <, _X * _Y * _Z)
  __XR_SORT(SortDescendingBlockedToStriped, >, _X * _Y * _Z)
#undef __XR_SORT
};
}  // namespace cub
