// CUB's loads, stores and exchanges, and the primitives that look at an item's neighbours.
#pragma once

namespace __xr {
// With a _Width of 1 a thread's items are neighbours in memory.
template <class _T, int _Size, bool _IsWarp, int _Count, int _Width> struct Transfer : Team<_Size, _IsWarp> {
  using Team<_Size, _IsWarp>::Team;

  template <class _Iterator> void Load(_Iterator from, _T (&items)[_Count], int valid = _Size * _Count) {
    for (int i = 0; i < _Count; i++) {
      if (int place = this->template __place<_Count>(i, _Width); place < valid) items[i] = from[place];
    }
  }
  template <class _Iterator, class _Default>
  void Load(_Iterator from, _T (&items)[_Count], int valid, _Default beyond) {
    for (_T& item : items) item = beyond;
    Load(from, items, valid);
  }
  template <class _Iterator> void Store(_Iterator to, _T (&items)[_Count], int valid = _Size * _Count) {
    for (int i = 0; i < _Count; i++) {
      if (int place = this->template __place<_Count>(i, _Width); place < valid) to[place] = items[i];
    }
  }
};

template <class _T, int _Size, bool _IsWarp, int _Count> struct Exchange : Team<_Size, _IsWarp> {
  using Team<_Size, _IsWarp>::Team;

#define __XR_EXCHANGE(name, from, to)                                           \
  template <class _U> void name(const _T (&in)[_Count], _U (&out)[_Count]) {    \
    __move(in, out, [](int i) { return Exchange::template __place<_Count>(i, from); }, to); \
  }                                                                             \
  void name(_T (&items)[_Count]) { name(items, items); }
  __XR_EXCHANGE(BlockedToStriped, 1, _Size)
  __XR_EXCHANGE(StripedToBlocked, _Size, 1)
  __XR_EXCHANGE(BlockedToWarpStriped, 1, min(_Size, 32))
  __XR_EXCHANGE(WarpStripedToBlocked, min(_Size, 32), 1)
#undef __XR_EXCHANGE

#define __XR_SCATTER(name, to)                                                                              \
  template <class _U, class _Rank> void name(const _T (&in)[_Count], _U (&out)[_Count], _Rank (&ranks)[_Count]) { \
    __move(in, out, [&](int i) { return ranks[i]; }, to);                                                   \
  }                                                                                                         \
  template <class _Rank> void name(_T (&items)[_Count], _Rank (&ranks)[_Count]) { name(items, items, ranks); }
  __XR_SCATTER(ScatterToBlocked, 1)
  __XR_SCATTER(ScatterToStriped, _Size)
#undef __XR_SCATTER

 private:
  template <class _U, class _Place> void __move(const _T (&in)[_Count], _U (&out)[_Count], _Place place, int width) {
    _T* all = this->template __scratch<_T, _Count>();
    for (int i = 0; i < _Count; i++) all[place(i)] = in[i];
    this->__sync();
    for (int i = 0; i < _Count; i++) out[i] = all[this->template __place<_Count>(i, width)];
    this->__sync();
  }
};

template <class _T, int _Size> struct Neighbours : Team<_Size, false> {
  using Team<_Size, false>::Team;

 protected:
  // Visits each item with the one `step` away. Past the tile's end that is `beyond`, which may be null.
  template <int _Count, class _Visit>
  void __pairs(const _T (&items)[_Count], int step, const _T* beyond, _Visit visit) {
    this->__meet(items, [&](_T* all) {
      for (int i = 0, at = this->__rank() * _Count; i < _Count; i++, at++) {
        visit(i, at, all[at], unsigned(at + step) < _Size * _Count ? &all[at + step] : beyond);
      }
    });
  }
};
}  // namespace __xr

namespace cub {
#define __XR_TRANSFER(Name, NAME)                                                                                     \
  enum Block##Name##Algorithm {                                                                                       \
    BLOCK_##NAME##_DIRECT, BLOCK_##NAME##_STRIPED, BLOCK_##NAME##_VECTORIZE, BLOCK_##NAME##_TRANSPOSE,                \
    BLOCK_##NAME##_WARP_TRANSPOSE, BLOCK_##NAME##_WARP_TRANSPOSE_TIMESLICED                                           \
  };                                                                                                                  \
  enum Warp##Name##Algorithm { WARP_##NAME##_DIRECT, WARP_##NAME##_STRIPED, WARP_##NAME##_VECTORIZE, WARP_##NAME##_TRANSPOSE }; \
  template <class _T, int _X, int _Count, Block##Name##Algorithm _How = BLOCK_##NAME##_DIRECT, int _Y = 1, int _Z = 1> \
  using Block##Name = __xr::Transfer<_T, _X * _Y * _Z, false, _Count, _How == BLOCK_##NAME##_STRIPED ? _X * _Y * _Z : 1>; \
  template <class _T, int _Count, Warp##Name##Algorithm _How = WARP_##NAME##_DIRECT, int _Lanes = 32>                 \
  using Warp##Name = __xr::Transfer<_T, _Lanes, true, _Count, _How == WARP_##NAME##_STRIPED ? _Lanes : 1>;
__XR_TRANSFER(Load, LOAD)
__XR_TRANSFER(Store, STORE)
#undef __XR_TRANSFER

#define __XR_DIRECT(Name, parameters, place)                                                                  \
  template <parameters class _T, int _Count, class _Iterator>                                                 \
  void LoadDirect##Name(int thread, _Iterator from, _T (&items)[_Count], int valid = __INT_MAX__) {           \
    for (int i = 0; i < _Count && place < valid; i++) items[i] = from[place];                                 \
  }                                                                                                           \
  template <parameters class _T, int _Count, class _Iterator, class _Default>                                 \
  void LoadDirect##Name(int thread, _Iterator from, _T (&items)[_Count], int valid, _Default beyond) {        \
    for (int i = 0; i < _Count; i++) items[i] = place < valid ? _T(from[place]) : _T(beyond);                 \
  }                                                                                                           \
  template <parameters class _T, int _Count, class _Iterator>                                                 \
  void StoreDirect##Name(int thread, _Iterator to, _T (&items)[_Count], int valid = __INT_MAX__) {            \
    for (int i = 0; i < _Count && place < valid; i++) to[place] = items[i];                                   \
  }
#define __XR_THREADS int _Threads,
__XR_DIRECT(Blocked, , thread* _Count + i)
__XR_DIRECT(Striped, __XR_THREADS, thread + i * _Threads)
#undef __XR_THREADS
#undef __XR_DIRECT

template <class _T, int _X, int _Count, bool = false, int _Y = 1, int _Z = 1> using BlockExchange =
    __xr::Exchange<_T, _X * _Y * _Z, false, _Count>;
template <class _T, int _Count, int _Lanes = 32> using WarpExchange = __xr::Exchange<_T, _Lanes, true, _Count>;

template <class _T, int _X, int _Y = 1, int _Z = 1> class BlockDiscontinuity
    : public __xr::Neighbours<_T, _X * _Y * _Z> {
  // The operator may take the index of its second item too.
  template <class _Op> static auto __differ(_Op op, const _T& a, const _T& b, int index) -> decltype(op(a, b, index)) {
    return op(a, b, index);
  }
  template <class _Op> static auto __differ(_Op op, const _T& a, const _T& b, long) -> decltype(op(a, b)) {
    return op(a, b);
  }

 public:
  using BlockDiscontinuity::Neighbours::Neighbours;

#define __XR_FLAG(name, step, test)                                                                                \
  template <int _Count, class _Flag, class _Op, class... _Beyond>                                                  \
  void name(_Flag (&flags)[_Count], _T (&items)[_Count], _Op op, _Beyond... beyond) {                              \
    _T given[] = {_T(beyond)..., items[0]};                                                                        \
    this->__pairs(items, step, sizeof...(beyond) ? given : nullptr,                                                \
                  [&](int i, int at, const _T& item, const _T* other) { flags[i] = !other || test; });             \
  }
  __XR_FLAG(FlagHeads, -1, __differ(op, *other, item, at))
  __XR_FLAG(FlagTails, 1, __differ(op, item, *other, at + 1))
#undef __XR_FLAG

  template <int _Count, class _Flag, class _Op>
  void FlagHeadsAndTails(_Flag (&heads)[_Count], _Flag (&tails)[_Count], _T (&items)[_Count], _Op op) {
    FlagHeads(heads, items, op), FlagTails(tails, items, op);
  }
};

template <class _T, int _X, int _Y = 1, int _Z = 1> struct BlockAdjacentDifference
    : __xr::Neighbours<_T, _X * _Y * _Z> {
  using BlockAdjacentDifference::Neighbours::Neighbours;

#define __XR_SUBTRACT(name, step)                                                                                  \
  template <int _Count, class _U, class _Op, class... _Beyond>                                                     \
  void name(_T (&in)[_Count], _U (&out)[_Count], _Op op, _Beyond... beyond) {                                      \
    _T given[] = {_T(beyond)..., in[0]};                                                                           \
    this->__pairs(in, step, sizeof...(beyond) ? given : nullptr,                                                   \
                  [&](int i, int, const _T& item, const _T* other) { out[i] = other ? _U(op(item, *other)) : _U(item); }); \
  }
  __XR_SUBTRACT(SubtractLeft, -1)
  __XR_SUBTRACT(SubtractRight, 1)
#undef __XR_SUBTRACT
};
}  // namespace cub
