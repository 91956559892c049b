// Pairs of a faulty kernel and its mended twin. faulty_kernels.py reads the comment above each: the kind of
// finding, and how its launch differs from the usual one. A report must name exactly the lines marked "here".
#include <cooperative_groups.h>
#include <cuda/atomic>
#include <cuda_pipeline.h>
#include <mma.h>

#define PAIR(name) template <bool faulty> __global__ void name(float* out, const float* in, int* counts, int n)
#define T ((int)threadIdx.x)
#define I ((int)(blockIdx.x * blockDim.x + threadIdx.x))

// out_of_bounds: grid=16 n=1000
PAIR(no_guard) {
  if (faulty || I < n) out[I] = 1;  // here
}

// out_of_bounds: grid=3 n=128
PAIR(guard_off_by_one) {
  if (I < n + faulty) out[I] = 1;  // here
}

// out_of_bounds:
PAIR(stencil_left) {
  if (faulty || T > 0) out[T] = in[T - 1];  // here
}

// out_of_bounds:
PAIR(stencil_right) {
  if (faulty || T < n - 1) out[T] = in[T + 1];  // here
}

// out_of_bounds: n=60
PAIR(wrong_pitch) {
  int row = T / 10, column = T % 10;
  if (T < n) out[faulty ? column * 10 + row : column * 6 + row] = in[T];  // here
}

// out_of_bounds: n=62
PAIR(vector_tail) {
  if (4 * T + (faulty ? 0 : 3) < n) {
    float4 v = ((const float4*)in)[T];  // here
    out[T] = v.x + v.y + v.z + v.w;
  }
}

// out_of_bounds: n=15
PAIR(one_byte_over) {
  if (T < 4 * n + faulty) ((char*)counts)[T] = 1;  // here
}

// out_of_bounds:
PAIR(bin_out_of_range) {
  atomicAdd(&counts[(int)in[T] - !faulty], 1);  // here
}

// out_of_bounds:
PAIR(far_overrun) {
  out[T * (faulty ? 1000 : 1)] = 1;  // here
}

// out_of_bounds: setup=view
PAIR(past_a_view) {
  if (T < n / 2 + faulty) out[T] = 1;  // here
}

// out_of_bounds: setup=null
PAIR(null_pointer) {
  if (faulty || counts) counts[T] = 1;  // here
}

__device__ __noinline__ float element(const float* row, int i) {
  return row[i];  // here in_a_function
}
// out_of_bounds:
PAIR(in_a_function) { out[T] = element(in + 32, T % (32 + faulty)); }

// out_of_bounds:
PAIR(long_memcpy) {
  if (T == 0) memcpy(out, in, (n + faulty) * sizeof(float));  // here
}

// out_of_bounds: setup=freed
template <bool faulty> __global__ void freed_buffer(float* out, float* const* table) {
  out[T] = table[0][T];  // here
}

// out_of_bounds:
PAIR(small_shared_array) {
  __shared__ float s[faulty ? 32 : 64], other[64];
  other[T] = 0;
  s[T] = in[T];  // here
  __syncthreads();
  out[T] = s[T % 32] + other[63 - T];
}

// out_of_bounds:
PAIR(shared_halo) {
  __shared__ float s[64];
  s[T] = in[T];
  __syncthreads();
  if (faulty || T > 0) out[T] = s[T - 1];  // here
}

// out_of_bounds: shared_mem=64
PAIR(shared_mem_in_items) {
  extern __shared__ float dynamic[];
  if (faulty || T < 16) dynamic[T] = in[T];  // here
  __syncthreads();
  out[T] = dynamic[T % 16];
}

__device__ float weights[8], biases[8];
// out_of_bounds:
PAIR(past_a_variable) {
  if (T < 8 + faulty) weights[T] = biases[T % 8] + 1;  // here
}

// out_of_bounds: block=1
PAIR(past_malloc) {
  volatile int* mine = (int*)malloc(n * (faulty ? 1 : sizeof(int)));
  for (int i = 0; i < n; i++) mine[i] = i;  // here
  counts[0] = mine[n / 8];
  free((int*)mine);
}

// out_of_bounds:
PAIR(result_through_a_pointer) {
  out[T] = frexpf(in[T], counts + T + faulty);  // here
}

// misaligned: block=8
PAIR(odd_float4_load) {
  float4 v = ((const float4*)(in + (faulty ? 1 : 4)))[T];  // here
  out[T] = v.x + v.y + v.z + v.w;
}

// misaligned: block=8
PAIR(odd_float2_store) {
  *(float2*)(out + T * (faulty ? 3 : 4)) = make_float2(1, 2);  // here
}

// misaligned: block=8
PAIR(int_among_bytes) {
  counts[T] = *(const int*)((const char*)in + T * (faulty ? 5 : 4));  // here
}

// misaligned: block=8 shared_mem=256
PAIR(doubles_after_floats) {
  extern __shared__ float dynamic[];
  double* sums = (double*)(dynamic + (faulty ? 7 : 8));
  sums[T] = in[T];  // here
  __syncthreads();
  out[T] = sums[7 - T];
}

// misaligned:
PAIR(odd_wide_atomic) {
  atomicAdd((unsigned long long*)(counts + (faulty ? 1 : 2)), 1ull);  // here
}

// misaligned: block=8
PAIR(odd_asynchronous_copy) {
  __shared__ float4 s[8];
  __pipeline_memcpy_async(s + T, in + 4 * T + (faulty ? 1 : 4), 16);  // here
  __pipeline_commit();
  __pipeline_wait_prior(0);
  out[T] = s[T].y;
}

// misaligned: block=8
PAIR(odd_cp_async) {
  __shared__ __align__(16) float s[8][faulty ? 5 : 8];
  unsigned to = __cvta_generic_to_shared(s[T]);
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(to), "l"(in + 4 * T) : "memory");  // here
  asm volatile("cp.async.wait_all;" ::: "memory");
  out[T] = s[T][1];
}

// misaligned: block=8
PAIR(odd_vector_in_ptx) {
  float x, y;
  asm("ld.global.v2.f32 {%0, %1}, [%2];" : "=f"(x), "=f"(y) : "l"(in + T * (faulty ? 3 : 2)));  // here
  out[T] = x + y;
}

// misaligned: block=32
PAIR(odd_ldmatrix_rows) {
  __shared__ __align__(16) int s[8][faulty ? 5 : 4];
  s[T / 4][T % 4] = T;
  __syncwarp();
  unsigned row = __cvta_generic_to_shared(s[T % 8]), held;
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(held) : "r"(row) : "memory");  // here
  counts[T] = held;
}

// misaligned: block=32 n=320
PAIR(odd_wmma_stride) {
  using namespace nvcuda::wmma;
  fragment<accumulator, 16, 16, 16, float> sum;
  fill_fragment(sum, 1.0f);
  store_matrix_sync(out, sum, faulty ? 17 : 20, mem_row_major);  // here
}

// uninitialized: setup=empty_out
PAIR(sum_into_empty) {
  out[T] = (faulty ? out[T] : 0) + in[T];  // here
}

// uninitialized: setup=empty_counts
PAIR(count_into_empty) {
  if (!faulty) counts[T] = 0;
  __syncthreads();
  atomicAdd(&counts[T % 4], 1);  // here
}

// uninitialized: setup=short_upload
PAIR(after_a_short_upload) {
  out[T] = in[T];  // here
}

// uninitialized: setup=short_launch
PAIR(after_a_short_launch) {
  out[T] = 2 * in[T];  // here
}

// uninitialized: setup=copied_gap
PAIR(after_a_copy) {
  out[T] = fmaxf(in[T], 1);  // here
}

// uninitialized: setup=empty_counts
PAIR(empty_indices) {
  if (!faulty) counts[T] = T;
  int index = counts[T];  // here
  out[T] = in[index];
}

// uninitialized:
PAIR(shared_bins_not_cleared) {
  __shared__ int bins[8];
  if (!faulty && T < 8) bins[T] = 0;
  __syncthreads();
  atomicAdd(&bins[T % 8], 1);  // here
  __syncthreads();
  counts[T] = bins[T % 8];
}

// uninitialized: n=50
PAIR(short_tile_summed) {
  __shared__ float s[64];
  if (T < n) s[T] = in[T];
  else if (!faulty) s[T] = 0;
  __syncthreads();
  float sum = 0;
  for (int i = 0; i < 64; i++) sum += s[i];  // here
  if (T == 0) out[0] = sum;
}

// uninitialized: grid=2
PAIR(shared_from_another_block) {
  __shared__ float scale;
  if (faulty ? I == 0 : T == 0) scale = in[0];
  __syncthreads();
  if (T == 0) out[blockIdx.x] = scale;  // here
}

// uninitialized: shared_mem=256
PAIR(dynamic_shared_flag) {
  extern __shared__ float dynamic[];
  if (!faulty || T % 2) dynamic[T] = in[T];
  if (dynamic[T] < 0) counts[T] = 1;  // here
}

// race:
PAIR(no_barrier_after_load) {
  __shared__ float s[64];
  s[T] = in[T];  // here
  if (!faulty) __syncthreads();
  out[T] = s[63 - T];  // here
}

// race:
PAIR(no_barrier_before_reuse) {
  __shared__ float s[64];
  float sum = 0;
  for (int tile = 0; tile < 2; tile++) {
    s[T] = in[T] + tile;  // here
    __syncthreads();
    sum += s[63 - T];  // here
    if (!faulty) __syncthreads();
  }
  out[T] = sum;
}

// race: block=128 n=128
PAIR(tree_with_no_barrier) {
  __shared__ float s[128];
  s[T] = in[T];
  __syncthreads();
  for (int half = 64; half; half /= 2) {
    if (T < half) s[T] += s[T + half];  // here
    if (!faulty) __syncthreads();
  }
  if (T == 0) out[0] = s[0];
}

// race: block=32
PAIR(lanes_with_no_syncwarp) {
  __shared__ float s[32];
  s[T] = in[T];  // here
  if (!faulty) __syncwarp();
  out[T] = s[T ^ 1];  // here
}

// race:
PAIR(syncwarp_between_warps) {
  __shared__ float s[64];
  s[T] = in[T];  // here
  faulty ? __syncwarp() : __syncthreads();
  out[T] = s[T ^ 32];  // here
}

// race: block=32
PAIR(syncwarp_of_half_a_warp) {
  __shared__ float s[32];
  s[T] = in[T];  // here
  __syncwarp(faulty ? 0xffffu << (T & 16) : ~0u);
  out[T] = s[T ^ 16];  // here
}

// race:
PAIR(volatile_between_warps) {
  __shared__ volatile float s[64];
  s[T] = in[T];  // here
  if (!faulty) __syncthreads();
  out[T] = s[T ^ 32];  // here
}

// race:
PAIR(scan_in_place) {
  __shared__ float s[64];
  s[T] = in[T];
  for (int step = 1; step < 64; step *= 2) {
    __syncthreads();
    float before = T >= step ? s[T - step] : 0;  // here
    if (!faulty) __syncthreads();
    s[T] += before;  // here
  }
  out[T] = s[T];
}

// race:
PAIR(bins_cleared_too_late) {
  __shared__ int bins[64];
  bins[T] = 0;  // here
  if (!faulty) __syncthreads();
  atomicAdd(&bins[0], 1);  // here
  __syncthreads();
  counts[T] = bins[T];
}

// race:
PAIR(bins_read_too_soon) {
  __shared__ int bins[64];
  bins[T] = 0;
  __syncthreads();
  atomicAdd(&bins[63 - T], 1);  // here
  if (!faulty) __syncthreads();
  counts[T] = bins[T];  // here
}

// race:
PAIR(two_values_for_one_place) {
  __shared__ int winner;
  winner = faulty ? T : n;  // here
  __syncthreads();
  counts[T] = winner;
}

// race:
PAIR(bits_of_one_byte) {
  __shared__ unsigned char flags[64];
  flags[T] = 0;
  __syncthreads();
  flags[faulty ? T / 8 : T] |= 1 << T % 8;  // here
  __syncthreads();
  counts[T] = flags[T];
}

// race:
PAIR(global_sum_with_no_atomic) {
  if (faulty) out[0] += in[T];  // here
  else atomicAdd(out, in[T]);
}

// race: grid=2
PAIR(blocks_share_an_index) {
  if (T < 32) out[faulty ? T : blockIdx.x * 32 + T] = blockIdx.x + 1;  // here
}

// race:
PAIR(global_shift_in_place) {
  float next = out[(T + 1) % n];  // here
  if (!faulty) __syncthreads();
  out[T] = next + 1;  // here
}

// race: grid=2 n=128 cooperative=True
PAIR(block_barrier_for_the_grid) {
  counts[I] = I + 1;  // here
  faulty ? __syncthreads() : cooperative_groups::this_grid().sync();
  out[I] = counts[n - 1 - I];  // here
}

// race: grid=4
PAIR(total_cleared_in_the_kernel) {
  if (faulty && I == 0) out[0] = 0;  // here
  __syncthreads();
  atomicAdd(out, in[T]);  // here
}

// race: grid=4 block=1
PAIR(last_block_with_no_fence) {
  out[1 + blockIdx.x] = in[blockIdx.x];  // here
  if (!faulty) __threadfence();
  if (atomicAdd(counts, 1) == gridDim.x - 1) {
    for (int i = 0; i < gridDim.x; i++) out[0] += out[1 + i];  // here
  }
}

// race: grid=4 block=1
PAIR(lock_with_no_fence) {
  while (atomicCAS(counts, 0, 1)) continue;
  if (!faulty) __threadfence();
  out[0] += 1;  // here
  if (!faulty) __threadfence();
  atomicExch(counts, 0);
}

// race: grid=2 block=1
PAIR(fence_of_too_small_a_scope) {
  if (blockIdx.x == 1) {
    out[0] = 1;  // here
    faulty ? __threadfence_block() : __threadfence();
    atomicExch(counts, 1);
  } else {
    while (!atomicAdd(counts, 0)) continue;
    __threadfence();
    out[1] = out[0];  // here
  }
}

// race: grid=2 block=1
PAIR(write_after_the_fence) {
  volatile int* ready = counts;
  if (blockIdx.x == 0) {
    if (faulty) __threadfence();
    out[0] = 1;  // here
    if (!faulty) __threadfence();
    *ready = 1;
  } else {
    while (!*ready) continue;
    __threadfence();
    out[1] = out[0];  // here
  }
}

// race: grid=2 block=1
PAIR(relaxed_flag) {
  cuda::atomic_ref<int, cuda::thread_scope_device> ready(*counts);
  if (blockIdx.x == 0) {
    out[0] = 1;  // here
    ready.store(1, faulty ? cuda::memory_order_relaxed : cuda::memory_order_release);
  } else {
    while (!ready.load(cuda::memory_order_acquire)) continue;
    out[1] = out[0];  // here
  }
}

// race: grid=2
PAIR(block_atomic_across_blocks) {
  faulty ? atomicAdd_block(counts, 1) : atomicAdd(counts, 1);  // here
}

// barrier: n=40
PAIR(barrier_under_a_guard) {
  __shared__ float s[64];
  if (T < n) s[T] = in[T];
  if (!faulty || T < n) __syncthreads();  // here
  if (T < n) out[T] = s[n - 1 - T];
}

// barrier: n=96
PAIR(barrier_in_an_uneven_loop) {
  for (int i = T; i < (faulty ? n : 128); i += 64) {
    if (i < n) out[i] = in[i];
    __syncthreads();  // here
  }
}

// barrier:
PAIR(a_barrier_in_each_branch) {
  if (T < 32 || !faulty) {
    out[T] = 1;
    __syncthreads();  // here
  } else {
    counts[T] = 2;
    __syncthreads();  // here
  }
}

// barrier: hangs=True
PAIR(shuffle_under_a_guard) {
  float v = in[T];
  if (T % 32 < 16) v += __shfl_xor_sync(faulty ? ~0u : 0xffffu, v, 1);  // here
  __syncthreads();  // here
  out[T] = v;
}

// barrier: block=32
PAIR(lane_outside_its_mask) {
  if (T < 17) __syncwarp(faulty ? 0xffffu : 0x1ffffu);  // here
  out[T] = 1;
}

// barrier: block=32 n=20
PAIR(shuffle_from_a_returned_lane) {
  if (faulty && T >= n) return;
  float v = T < n ? in[T] : 0;
  for (int step = 16; step; step /= 2) v += __shfl_down_sync(~0u, v, step);  // here
  if (T == 0) out[0] = v;
}

// barrier: grid=2 cooperative=True hangs=True
PAIR(block_skips_the_grid_barrier) {
  if (faulty && blockIdx.x == 1) return;
  cooperative_groups::this_grid().sync();  // here
}

// const_write:
PAIR(const_cast_away) {
  (faulty ? const_cast<float*>(in) : out)[T] = 0;  // here
}

// const_write:
PAIR(atomic_on_const) {
  atomicAdd(faulty ? (float*)in : out, 1.0f);  // here
}

// const_write: setup=declared
template <bool faulty> __global__ void write_to_reads(float* out, float* const* table) {
  table[0][T] = 1;  // here
}

// undefined: n=32
PAIR(shift_by_32) {
  counts[T % n] = faulty ? (1u << n) - 1 : (1ull << n) - 1;  // here
}

// undefined:
PAIR(negative_shift) {
  counts[T] = 256 >> (faulty ? T - 1 : T) % 8;  // here
}

// undefined:
PAIR(nan_to_int) {
  float root = sqrtf(in[T] - 2);
  counts[T] = faulty ? (int)root : __float2int_rz(root);  // here
}

// undefined:
PAIR(negative_to_unsigned) {
  counts[T] = faulty ? (unsigned)-in[T] : (int)-in[T];  // here
}

// undefined:
PAIR(divide_by_zero) {
  counts[T] = n / (T + !faulty);  // here
}
