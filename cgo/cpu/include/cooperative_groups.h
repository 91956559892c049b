// Cooperative groups: the grid, blocks, tiles and coalesced threads.
#pragma once

namespace __xr {
// Where the threads of a tile wider than a warp leave their values for one another.
alignas(32) __XR_STATE char tile_slots[1024][32];

// The members of a group: some lanes of a warp, a run of whole warps, or the block.
struct Members {
  unsigned lanes, warps;  // one of them is 0; both are for the block

  __XR_INLINE unsigned count() const {
    return lanes ? __popc(lanes) : warps ? 32 * warps : blockDim.x * blockDim.y * blockDim.z;
  }
  __XR_INLINE unsigned rank() const {
    return lanes ? __popc(lanes & ((1u << lane()) - 1)) : warps ? thread_rank() % (32 * warps) : thread_rank();
  }
  __XR_INLINE void sync() const {
    lanes ? __syncwarp(lanes) : warps ? (void)suspend(XR_WARPS, 0, 0, warps) : __syncthreads();
  }

  __XR_INLINE unsigned lane_of(unsigned member) const {
    unsigned first = __builtin_ctz(lanes), run = lanes >> first;
    return (run & (run + 1)) == 0 ? first + member : __fns(lanes, 0, member + 1);
  }

  // Turns a set of lanes into a set of ranks.
  unsigned pack(unsigned set) const {
    unsigned packed = 0, at = 0;
    for (unsigned rest = lanes; rest; rest &= rest - 1, at++) packed |= unsigned((set & rest & -rest) != 0) << at;
    return packed;
  }

  template <class _T> __XR_INLINE _T read(_T value, unsigned member) const {
    if (lanes) return shuffle(lanes, value, lane_of(member));
    static_assert(sizeof value <= 32, "a group exchanges values of at most 32 bytes");
    __builtin_memcpy(tile_slots[thread_rank()], (void*)&value, sizeof value);
    sync();
    __builtin_memcpy((void*)&value, tile_slots[thread_rank() - rank() + member], sizeof value);
    sync();
    return value;
  }

  Members tile(unsigned threads) const {
    if (threads > 32) return {0, threads / 32};
    if (!lanes) return {(~0u >> (32 - threads)) << (lane() & -threads), 0};
    unsigned part = 0, first = rank() & -threads;
    for (unsigned member = first; member < min(first + threads, count()); member++) part |= 1u << lane_of(member);
    return {part, 0};
  }
};
}  // namespace __xr

namespace cooperative_groups {
class thread_group {
 public:
  __xr::Members __members;

  __XR_INLINE explicit thread_group(__xr::Members members) : __members(members) {}
  __XR_INLINE void sync() const { __members.sync(); }
  __XR_INLINE unsigned long long size() const { return __members.count(); }
  __XR_INLINE unsigned long long num_threads() const { return __members.count(); }
  __XR_INLINE unsigned long long thread_rank() const { return __members.rank(); }
};

class thread_block : public thread_group {
 public:
  struct arrival_token {};

  __XR_INLINE explicit thread_block(int) : thread_group({0, 0}) {}
  static __XR_INLINE void sync() { __syncthreads(); }
  static __XR_INLINE arrival_token barrier_arrive() { return {}; }
  static __XR_INLINE void barrier_wait(arrival_token&&) { __syncthreads(); }
  static __XR_INLINE unsigned size() { return blockDim.x * blockDim.y * blockDim.z; }
  static __XR_INLINE unsigned num_threads() { return size(); }
  static __XR_INLINE unsigned thread_rank() { return __xr::thread_rank(); }
  static __XR_INLINE dim3 group_index() { return blockIdx; }
  static __XR_INLINE dim3 thread_index() { return threadIdx; }
  static __XR_INLINE dim3 group_dim() { return blockDim; }
  static __XR_INLINE dim3 dim_threads() { return blockDim; }
};

class grid_group {
 public:
  struct arrival_token {};

  static __XR_INLINE bool is_valid() { return __xr::work->sync_grid; }
  static __XR_INLINE void sync() { __xr::sync_grid(); }
  static __XR_INLINE arrival_token barrier_arrive() { return {}; }
  static __XR_INLINE void barrier_wait(arrival_token&&) { sync(); }
  static __XR_INLINE unsigned long long num_blocks() { return 1ull * gridDim.x * gridDim.y * gridDim.z; }
  static __XR_INLINE unsigned long long block_rank() {
    return blockIdx.x + gridDim.x * (blockIdx.y + 1ull * gridDim.y * blockIdx.z);
  }
  static __XR_INLINE unsigned long long size() { return num_blocks() * thread_block::size(); }
  static __XR_INLINE unsigned long long num_threads() { return size(); }
  static __XR_INLINE unsigned long long thread_rank() {
    return block_rank() * thread_block::size() + __xr::thread_rank();
  }
  static __XR_INLINE dim3 group_dim() { return gridDim; }
  static __XR_INLINE dim3 dim_blocks() { return gridDim; }
  static __XR_INLINE dim3 block_index() { return blockIdx; }
};

// A function that uses one is refused, but may be declared.
class cluster_group {};

// What tiles and coalesced groups have in common.
class __partition : public thread_group {
  unsigned __meta_rank, __meta_size;

 public:
  __XR_INLINE __partition(__xr::Members members, unsigned meta_rank, unsigned meta_size)
      : thread_group(members), __meta_rank(meta_rank), __meta_size(meta_size) {}
  __XR_INLINE unsigned size() const { return __members.count(); }
  __XR_INLINE unsigned num_threads() const { return size(); }
  __XR_INLINE unsigned thread_rank() const { return __members.rank(); }
  __XR_INLINE unsigned meta_group_rank() const { return __meta_rank; }
  __XR_INLINE unsigned meta_group_size() const { return __meta_size; }

  template <class _T> _T shfl(_T value, unsigned source) const { return __members.read(value, source % size()); }
  template <class _T> _T shfl_up(_T value, unsigned delta) const {
    return __members.read(value, thread_rank() - (thread_rank() >= delta ? delta : 0));
  }
  template <class _T> _T shfl_down(_T value, unsigned delta) const {
    return __members.read(value, thread_rank() + (delta < size() - thread_rank() ? delta : 0));
  }
  unsigned ballot(int predicate) const { return __members.pack(__ballot_sync(__members.lanes, predicate)); }
  int all(int predicate) const { return !any(!predicate); }
  int any(int predicate) const {
    int found = __any_sync(__members.lanes ? __members.lanes : ~0u, predicate);
    for (unsigned apart = 1; apart < __members.warps; apart *= 2)
      found |= __members.read(found, thread_rank() ^ 32 * apart);
    return found;
  }
  template <class _T> unsigned match_any(_T value) const {
    return __members.pack(__match_any_sync(__members.lanes, value));
  }
  template <class _T> unsigned match_all(_T value, int& predicate) const {
    return __members.pack(__match_all_sync(__members.lanes, value, &predicate));
  }
};

class coalesced_group : public __partition {
 public:
  using __partition::__partition;
};

template <unsigned _Size, class _Parent = void> class thread_block_tile : public thread_block_tile<_Size> {
 public:
  using thread_block_tile<_Size>::thread_block_tile;
};

template <unsigned _Size> class thread_block_tile<_Size, void> : public __partition {
  static_assert(_Size && _Size <= 1024 && (_Size & (_Size - 1)) == 0, "a tile's size is a power of two");

 public:
  __XR_INLINE thread_block_tile(unsigned meta_rank, unsigned meta_size)
      : __partition(__xr::Members{0, 0}.tile(_Size), meta_rank, meta_size) {}
  static constexpr unsigned size() { return _Size; }
  static constexpr unsigned num_threads() { return _Size; }
  static __XR_INLINE unsigned thread_rank() { return __xr::thread_rank() % _Size; }
  template <class _T> _T shfl_xor(_T value, unsigned flip) const {
    return __members.read(value, (thread_rank() ^ flip) % _Size);
  }
};

template <unsigned _MaxBlockSize = 1024> struct block_tile_memory {};

__XR_INLINE thread_block this_thread_block() { return thread_block(0); }
template <unsigned _Size> __XR_INLINE thread_block this_thread_block(block_tile_memory<_Size>&) {
  return thread_block(0);
}
__XR_INLINE grid_group this_grid() { return {}; }
__XR_INLINE thread_block_tile<1> this_thread() { return {__xr::thread_rank(), thread_block::size()}; }

// The lanes that come to the same line of the source count as converged.
__XR_INLINE coalesced_group coalesced_threads(unsigned __line = __builtin_LINE()) {
  return {{(unsigned)__xr::suspend(XR_CONVERGE, __line), 0}, 0, 1};
}

template <unsigned _Size, class _Parent>
__XR_INLINE thread_block_tile<_Size, _Parent> tiled_partition(const _Parent& parent) {
  return {unsigned(parent.thread_rank() / _Size), unsigned((parent.size() + _Size - 1) / _Size)};
}
inline thread_group tiled_partition(const thread_group& parent, unsigned threads) {
  return thread_group(parent.__members.tile(threads));
}
inline coalesced_group tiled_partition(const coalesced_group& parent, unsigned threads) {
  return {parent.__members.tile(threads), parent.thread_rank() / threads, (parent.size() + threads - 1) / threads};
}

template <class _Label> coalesced_group labeled_partition(const __partition& parent, _Label label) {
  unsigned same = __xr::suspend(XR_MATCH, __xr::to_word(label), parent.__members.lanes), first = same & -same;
  unsigned leaders = __ballot_sync(parent.__members.lanes, first >> __xr::lane() & 1);
  return {{same, 0}, (unsigned)__popc(leaders & (first - 1)), (unsigned)__popc(leaders)};
}
inline coalesced_group binary_partition(const __partition& parent, bool predicate) {
  return {{(unsigned)__xr::suspend(XR_MATCH, predicate, parent.__members.lanes), 0}, predicate, 2};
}

template <class _Group> __XR_INLINE void sync(const _Group& group) { group.sync(); }
template <class _Group> __XR_INLINE void synchronize(const _Group& group) { group.sync(); }
template <class _Group> __XR_INLINE auto thread_rank(const _Group& group) { return group.thread_rank(); }
template <class _Group> __XR_INLINE auto group_size(const _Group& group) { return group.size(); }

template <class _Group, class _Function, class... _Args>
void invoke_one(const _Group& group, _Function&& function, _Args&&... args) {
  if (group.thread_rank() == 0) function(std::forward<_Args>(args)...);
}
template <class _Group, class _Function, class... _Args>
auto invoke_one_broadcast(const _Group& group, _Function&& function, _Args&&... args) {
  __xr::Same<decltype(function(std::forward<_Args>(args)...))> result{};
  if (group.thread_rank() == 0) result = function(std::forward<_Args>(args)...);
  return group.shfl(result, 0);
}
}  // namespace cooperative_groups
