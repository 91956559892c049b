// CUB's reductions, scans and histogram. Values combine in a tree and in order, as on a GPU.
#pragma once

namespace __xr {
template <class _T, int _Size, bool _IsWarp> struct Reduction : Team<_Size, _IsWarp> {
  using Team<_Size, _IsWarp>::Team;

  template <int _Count, class _Op> _T Reduce(const _T (&items)[_Count], _Op op, int valid = _Size * _Count) {
    _T total = items[0];
    auto combine = [&](_T* all) {
      for (int apart = 1, count = min(valid, _Size * _Count); apart < count; apart *= 2) {
        for (int i = 0; i + apart < count; i += 2 * apart) all[i] = op(all[i], all[i + apart]);
      }
    };
    this->__meet(items, combine, [&](_T* all) { total = all[0]; });
    return total;
  }
  template <class _Op> _T Reduce(_T item, _Op op, int valid = _Size) { return Reduce(one(item), op, valid); }
  template <int _Count> _T Sum(const _T (&items)[_Count]) { return Reduce(items, cub::Sum()); }
  _T Sum(_T item, int valid = _Size) { return Reduce(item, cub::Sum(), valid); }
};

template <class _T, int _Size, bool _IsWarp> class Scan : public Team<_Size, _IsWarp> {
  // What follows the operator is nothing, a place for the aggregate, or a function that turns it into a prefix.
  const _T* __prefix(const _T* initial, const _T&) { return initial; }
  const _T* __prefix(const _T* initial, const _T& total, _T& aggregate) { return aggregate = total, initial; }
  template <class _Callback> const _T* __prefix(const _T*, const _T& total, _Callback& callback) {
    _T* prefix = this->template __scratch<_T, 0, 1>();
    if (this->__rank() < 32) {
      _T given = callback(total);
      if (this->__rank() == 0) *prefix = given;
    }
    return this->__sync(), prefix;
  }

  template <int _Count, class _Op, class... _Extra>
  void __scan(const _T (&in)[_Count], _T (&out)[_Count], bool inclusive, const _T* initial, _Op op, _Extra&... extra) {
    constexpr int count = _Size * _Count;
    auto combine = [&](_T* all) {
      for (int run = 1; run < count; run *= 2) {
        for (int i = run; i < count; i++) {
          if (i & run) all[i] = op(all[(i & -run) - 1], all[i]);
        }
      }
    };
    this->__meet(in, combine, [&](_T* all) {
      const _T* prefix = __prefix(initial, all[count - 1], extra...);
      for (int i = 0, last = this->__rank() * _Count - !inclusive; i < _Count; i++, last++) {
        if (last >= 0) out[i] = prefix ? _T(op(*prefix, all[last])) : all[last];
        if (last < 0 && prefix) out[i] = *prefix;
      }
    });
  }

  template <class _Op> using __IfOperator = decltype(void((*(_Op*)0)(*(_T*)0, *(_T*)0)));

 public:
  using Team<_Size, _IsWarp>::Team;

#define __XR_SCAN(name, inclusive)                                                                            \
  template <int _Count, class _Op, class = __IfOperator<_Op>, class... _Extra>                                \
  void name##Scan(const _T (&in)[_Count], _T (&out)[_Count], _Op op, _Extra&... extra) {                      \
    __scan(in, out, inclusive, nullptr, op, extra...);                                                        \
  }                                                                                                           \
  template <int _Count, class _Op, class = __IfOperator<_Op>, class... _Extra>                                \
  void name##Scan(const _T (&in)[_Count], _T (&out)[_Count], _T initial, _Op op, _Extra&... extra) {          \
    __scan(in, out, inclusive, &initial, op, extra...);                                                       \
  }                                                                                                           \
  template <class... _Rest> void name##Scan(_T in, _T& out, _Rest&&... rest) { name##Scan(one(in), one(out), rest...); } \
  template <int _Count, class... _Extra> void name##Sum(const _T (&in)[_Count], _T (&out)[_Count], _Extra&... extra) { \
    _T zero{};                                                                                                \
    __scan(in, out, inclusive, inclusive ? nullptr : &zero, cub::Sum(), extra...);                            \
  }                                                                                                           \
  template <class... _Extra> void name##Sum(_T in, _T& out, _Extra&... extra) { name##Sum(one(in), one(out), extra...); }
  __XR_SCAN(Inclusive, true)
  __XR_SCAN(Exclusive, false)
#undef __XR_SCAN
};
}  // namespace __xr

namespace cub {
enum BlockReduceAlgorithm { BLOCK_REDUCE_RAKING_COMMUTATIVE_ONLY, BLOCK_REDUCE_RAKING, BLOCK_REDUCE_WARP_REDUCTIONS };
enum BlockScanAlgorithm { BLOCK_SCAN_RAKING, BLOCK_SCAN_RAKING_MEMOIZE, BLOCK_SCAN_WARP_SCANS };
enum BlockHistogramAlgorithm { BLOCK_HISTO_SORT, BLOCK_HISTO_ATOMIC };

template <class _T, int _X, BlockReduceAlgorithm = BLOCK_REDUCE_WARP_REDUCTIONS, int _Y = 1, int _Z = 1>
struct BlockReduce : __xr::Reduction<_T, _X * _Y * _Z, false> {
  using BlockReduce::Reduction::Reduction;
};

template <class _T, int _X, BlockScanAlgorithm = BLOCK_SCAN_RAKING, int _Y = 1, int _Z = 1> struct BlockScan
    : __xr::Scan<_T, _X * _Y * _Z, false> {
  using BlockScan::Scan::Scan;
};

template <class _T, int _Lanes = 32> struct WarpReduce : __xr::Reduction<_T, _Lanes, true> {
  using WarpReduce::Reduction::Reduction;

  _T Max(_T item, int valid = _Lanes) { return this->Reduce(item, cub::Max(), valid); }
  _T Min(_T item, int valid = _Lanes) { return this->Reduce(item, cub::Min(), valid); }

  template <class _Flag, class _Op> _T HeadSegmentedReduce(_T item, _Flag head, _Op op) {
    return __segment(item, head, 1, op);
  }
  template <class _Flag, class _Op> _T TailSegmentedReduce(_T item, _Flag tail, _Op op) {
    return __segment(item, tail, 0, op);
  }
  template <class _Flag> _T HeadSegmentedSum(_T item, _Flag head) { return __segment(item, head, 1, cub::Sum()); }
  template <class _Flag> _T TailSegmentedSum(_T item, _Flag tail) { return __segment(item, tail, 0, cub::Sum()); }

 private:
  // A segment ends at a lane whose flag, or that of the lane `ahead` of it, is set.
  template <class _Op> _T __segment(_T item, bool flag, int ahead, _Op op) {
    KeyValuePair<bool, _T> flagged(flag, item);
    this->__meet(__xr::one(flagged), [&](auto* all) {
      for (int i = this->__rank(); i + 1 < _Lanes && !all[i + ahead].key; i++) item = op(item, all[i + 1].value);
    });
    return item;
  }
};

template <class _T, int _Lanes = 32> struct WarpScan : __xr::Scan<_T, _Lanes, true> {
  using __xr::Scan<_T, _Lanes, true>::Scan;

  template <class _Op> void Scan(_T in, _T& inclusive, _T& exclusive, _Op op) {
    this->InclusiveScan(in, inclusive, op), this->ExclusiveScan(in, exclusive, op);
  }
  template <class _Op> void Scan(_T in, _T& inclusive, _T& exclusive, _T initial, _Op op) {
    this->InclusiveScan(in, inclusive, initial, op), this->ExclusiveScan(in, exclusive, initial, op);
  }
  _T Broadcast(_T item, unsigned source) {
    this->__meet(__xr::one(item), [&](_T* all) { item = all[source]; });
    return item;
  }
};

template <class _T, int _X, int _Count, int _Bins, BlockHistogramAlgorithm = BLOCK_HISTO_SORT, int _Y = 1, int _Z = 1>
struct BlockHistogram : __xr::Team<_X * _Y * _Z, false> {
  using BlockHistogram::Team::Team;

  template <class _Counter> void InitHistogram(_Counter* bins) {
    for (int i = this->__rank(); i < _Bins; i += _X * _Y * _Z) bins[i] = 0;
  }
  template <class _Counter> void Composite(_T (&items)[_Count], _Counter* bins) {
    this->__meet(
        items,
        [&](_T* all) {
          for (int i = 0; i < _X * _Y * _Z * _Count; i++) bins[all[i]]++;
        },
        [](_T*) {});
  }
  template <class _Counter> void Histogram(_T (&items)[_Count], _Counter* bins) {
    InitHistogram(bins), Composite(items, bins);
  }
};
}  // namespace cub
