// The usual idioms, none of which the kernel checker may report. Each leaves the sum of `in` in out[0], given
// 4 blocks of 128 threads, n of at most 512, and zeros in `out` and `counts`. Items of `in` past n are unwritten.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda/atomic>
#include <cuda/barrier>
namespace cg = cooperative_groups;

#define IDIOM(name) __global__ void name(float* out, const float* in, int* counts, int n)
#define T ((int)threadIdx.x)
#define I ((int)(blockIdx.x * blockDim.x + threadIdx.x))
#define MINE (I < n ? in[I] : 0)

__device__ float tree(float value) {
  __shared__ float s[128];
  s[T] = value;
  for (int half = 64; half; half /= 2) {
    __syncthreads();
    if (T < half) s[T] += s[T + half];
  }
  __syncthreads();
  return s[0];
}

IDIOM(tree_reduction) {
  float sum = tree(MINE);
  if (T == 0) atomicAdd(out, sum);
}

IDIOM(shuffle_reduction) {
  __shared__ float of_warp[32];
  float v = MINE;
  for (int step = 16; step; step /= 2) v += __shfl_down_sync(~0u, v, step);
  if (T % 32 == 0) of_warp[T / 32] = v;
  __syncthreads();
  if (T >= 32) return;
  v = of_warp[T];  // most of these are unwritten, and reach no lane that counts
  for (int step = 2; step; step /= 2) v += __shfl_down_sync(~0u, v, step);
  if (T == 0) atomicAdd(out, v);
}

IDIOM(volatile_warp_reduction) {
  __shared__ float s[128];
  s[T] = MINE;
  __syncthreads();
  if (T < 64) s[T] += s[T + 64];
  __syncthreads();
  volatile float* v = s;
  for (int step = 32; step && T < 32; step /= 2) v[T] += v[T + step];
  if (T == 0) atomicAdd(out, s[0]);
}

IDIOM(syncwarp_of_a_shrinking_group) {
  __shared__ float s[128];
  s[T] = MINE;
  for (int half = 16; half && T % 32 < 2 * half; half /= 2) {
    __syncwarp(~0u >> (32 - 2 * half));
    if (T % 32 < half) s[T] += s[T + half];
  }
  if (T % 32 == 0) atomicAdd(out, s[T]);
}

IDIOM(tiled_product) {
  __shared__ float a[8][16], b[16][8];
  int row = T / 16, column = T % 16;
  float sum = 0;
  for (int tile = 0; tile < 2; tile++) {
    a[row][column] = MINE;
    b[column][row] = 0.5f;
    __syncthreads();
    for (int k = 0; k < 16 && column < 8; k++) sum += a[row][k] * b[k][column];
    __syncthreads();
  }
  if (column == 3) atomicAdd(out, sum);
}

IDIOM(scan) {
  extern __shared__ float both[];
  int side = 0;
  both[T] = MINE;
  for (int step = 1; step < 128; step *= 2, side ^= 128) {
    __syncthreads();
    both[(side ^ 128) + T] = both[side + T] + (T >= step ? both[side + T - step] : 0);
  }
  if (T == 127) atomicAdd(out, both[side + T]);
}

IDIOM(histogram) {
  __shared__ int bins[16];
  if (T < 16) bins[T] = 0;
  __syncthreads();
  if (I < n) atomicAdd_block(&bins[(int)in[I]], 1);
  __syncthreads();
  if (T < 16) atomicAdd(&counts[T], bins[T]), atomicAdd(out, T * bins[T]);
}

IDIOM(last_block) {
  __shared__ bool last;
  float sum = tree(MINE);
  if (T == 0) {
    out[1 + blockIdx.x] = sum;
    __threadfence();
    last = atomicInc((unsigned*)counts, gridDim.x) == gridDim.x - 1;
  }
  __syncthreads();
  if (last) {
    sum = tree(T < gridDim.x ? out[1 + T] : 0);
    if (T == 0) out[0] = sum, counts[0] = 0;
  }
}

IDIOM(last_block_with_a_fence_in_every_thread) {
  out[1 + I] = MINE;
  __threadfence();
  __syncthreads();
  if (T == 0 && atomicAdd(counts, 1) == gridDim.x - 1) {
    for (int i = 0; i < n; i++) out[0] += out[1 + i];
  }
}

IDIOM(spin_lock) {
  while (atomicCAS(counts, 0, 1)) continue;
  __threadfence();
  out[0] += MINE;
  __threadfence();
  atomicExch(counts, 0);
}

IDIOM(lock_held_by_a_block) {
  if (T == 0) {
    while (atomicExch(counts, 1)) continue;
  }
  __syncthreads();
  out[1 + T] += MINE;
  float sum = tree(out[1 + T]);
  if (T == 5) out[0] = sum;
  __syncthreads();
  if (T == 0) __threadfence(), atomicExch(counts, 0);
}

IDIOM(chain_from_the_last_block) {
  cuda::atomic_ref<int, cuda::thread_scope_device> turn(*counts);
  float sum = tree(MINE);
  if (T) return;
  while (turn.load(cuda::memory_order_acquire) != gridDim.x - 1 - blockIdx.x) continue;
  out[0] += sum;
  turn++;
}

IDIOM(compare_and_swap_loop) {
  int old = *(int*)out, assumed;
  do {
    assumed = old;
    old = atomicCAS((int*)out, assumed, __float_as_int(__int_as_float(assumed) + MINE));
  } while (old != assumed);
}

IDIOM(one_value_from_all) {
  __shared__ float2 scale;
  scale = make_float2(1, 0);
  counts[0] = 7;
  atomicAdd(out, MINE * scale.x);
}

IDIOM(padding_loaded_into_a_tile) {
  __shared__ float tile[128];
  tile[T] = in[I];
  __syncthreads();
  if (I + 127 - 2 * T < n) atomicAdd(out, tile[127 - T]);
}

IDIOM(padding_computed_and_dropped) {
  __shared__ float tile[128];
  if (I < n) tile[T] = in[I];
  __syncthreads();
  int twice = (int)(2 * tile[T]);
  __syncthreads();
  if (I < n) atomicAdd(out, twice / 2);
}

IDIOM(grid_barrier) {
  out[1 + I] = MINE;
  cg::this_grid().sync();
  if (blockIdx.x == 2) {
    float sum = tree(out[1 + T] + out[129 + T] + out[257 + T] + out[385 + T]);
    if (T == 0) out[0] = sum;
  }
}

IDIOM(tiles_and_groups) {
  __shared__ float s[128];
  auto wide = cg::tiled_partition<64>(cg::this_thread_block());
  s[T] = MINE;
  wide.sync();
  float sum = cg::reduce(cg::tiled_partition<8>(wide), s[T ^ 32], cg::plus<float>());
  if (T % 8 == 0) atomicAdd(out, sum);
}

IDIOM(barrier_object) {
  __shared__ float s[128];
  __shared__ cuda::barrier<cuda::thread_scope_block> ready;
  if (T == 0) init(&ready, 128);
  __syncthreads();
  s[T] = MINE;
  ready.arrive_and_wait();
  atomicAdd(out, s[127 - T]);
}

IDIOM(producer_and_consumer_warps) {
  __shared__ float s[64];
  if (T < 64) {
    s[T] = MINE;
    asm volatile("bar.arrive 1, 128;" ::: "memory");
    asm volatile("bar.sync 0;" ::: "memory");
  } else {
    asm volatile("bar.sync 1, 128;" ::: "memory");
    atomicAdd(out, s[127 - T] + MINE);
    asm volatile("bar.sync 0;" ::: "memory");
  }
}

IDIOM(neighbouring_bytes) {
  ((char*)counts)[I] = MINE;
  __syncthreads();
  atomicAdd(out, ((char*)counts)[I ^ 65]);
}

IDIOM(two_buffers_by_turns) {
  float *from = out + 1, *to = (float*)counts;
  from[I] = MINE;
  for (int turn = 0; turn < 3; turn++) {
    to[I] = from[I];
    float* next = from;
    from = to, to = next;
  }
  atomicAdd(out, from[I]);
}

IDIOM(scratch_from_malloc) {
  float* mine = new float[3];
  mine[1] = MINE;
  atomicAdd(out, mine[1]);
  delete[] mine;
}

IDIOM(math_that_writes_through_pointers) {
  __shared__ float sine[128], cosine[128], whole[128];
  __shared__ int exponent[128];
  sincosf(T, sine + T, cosine + T);
  modff(MINE + 0.5f, whole + T);
  frexp(T + 1.0, exponent + T);
  __syncthreads();
  int other = 127 - T;
  if (sine[other] + cosine[other] < 2 && exponent[other] > 0) atomicAdd(out, whole[other]);
}
