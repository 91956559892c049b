// Warp matrix functions. A fragment's elements lie as in the registers of mma.sync, in tiles of 8 rows.
#pragma once

#include <cuda_bf16.h>

namespace nvcuda::wmma {
struct row_major;
struct col_major;
struct matrix_a;
struct matrix_b;
struct accumulator;
enum layout_t { mem_row_major, mem_col_major };

namespace experimental {}
namespace precision {
struct tf32;
}

__XR_INLINE float __float_to_tf32(float x) { return __xr::round_to_tf32(x); }

// How an element is stored, and the number that it stands for in a product.
template <class _T> struct __element {
  typedef _T __stored;
  static __XR_INLINE auto __value(_T x) {
    if constexpr (sizeof x == 2) {
      return float(x);
    } else {
      return +x;
    }
  }
};
template <> struct __element<precision::tf32> {
  typedef float __stored;
  static __XR_INLINE float __value(float x) { return __xr::truncate_to_tf32(x); }
};

// A GPU moves a matrix's rows 16 bytes at a time.
template <class _T> __XR_INLINE void __check_rows(const _T* p, size_t stride) {
  __xr_needs_alignment(p, 16), __xr_needs_alignment(p + stride, 16);
}

template <class _Use, int _M, int _N, int _K, class _T, class _Layout = void> struct fragment {
  typedef _T element_type;
  typedef typename __element<_T>::__stored storage_element_type;
  static constexpr bool __is_b = __is_same(_Use, matrix_b), __is_sum = __is_same(_Use, accumulator);
  static_assert(__is_sum == __is_same(_Layout, void), "a fragment has a layout unless it is an accumulator");

  // B counts as its transpose, so that the rows of both factors run along K.
  static constexpr int __rows = __is_b ? _N : _M, __columns = __is_sum ? _N : _K, __distinct = __rows * __columns / 32;
  static constexpr int __run = __is_sum ? 2 : sizeof(storage_element_type) < 4 ? 4 / sizeof(storage_element_type) : 1;
  // A GPU repeats the elements of a factor of halves.
  enum { num_elements = !__is_sum && __is_same(_T, __half) ? 16 : __distinct, num_storage_elements = num_elements };

  alignas(4) alignas(storage_element_type) storage_element_type x[num_elements];

  template <class _Visit> static __XR_INLINE void __each(int count, _Visit visit) {
    constexpr int down = __rows / 8, across = __columns / (4 * __run);
    for (int i = 0, lane = __xr::lane(); i < count; i++) {
      int tile = i % __distinct / __run;
      int row = __is_b ? tile / across : tile % down, column = __is_b ? tile % across : tile / down;
      visit(i, 8 * row + lane / 4, (4 * column + lane % 4) * __run + i % __run);
    }
  }

  __attribute__((noinline)) void __load(const storage_element_type* p, size_t stride, bool by_rows) {
    __check_rows(p, stride);
    __syncwarp();
    __each(num_elements,
           [&](int i, int row, int column) { x[i] = p[by_rows ? row * stride + column : column * stride + row]; });
    __syncwarp();
  }
};

template <class _Use, int _M, int _N, int _K, class _T, class _Layout>
__XR_INLINE void fill_fragment(fragment<_Use, _M, _N, _K, _T, _Layout>& f,
                               const typename __element<_T>::__stored& value) {
  for (auto& element : f.x) element = value;
}

template <class _Use, int _M, int _N, int _K, class _T, class _Layout>
__XR_INLINE void load_matrix_sync(fragment<_Use, _M, _N, _K, _T, _Layout>& f, const typename __element<_T>::__stored* p,
                                  unsigned stride) {
  static_assert(!__is_same(_Use, accumulator), "loading an accumulator takes mem_row_major or mem_col_major");
  f.__load(p, stride, __is_same(_Layout, row_major) != __is_same(_Use, matrix_b));
}

template <int _M, int _N, int _K, class _T> __XR_INLINE void load_matrix_sync(fragment<accumulator, _M, _N, _K, _T>& f,
                                                                              const __xr::Same<_T>* p, unsigned stride,
                                                                              layout_t layout) {
  f.__load(p, stride, layout == mem_row_major);
}

template <int _M, int _N, int _K, class _T>
__attribute__((noinline)) void store_matrix_sync(__xr::Same<_T>* p, const fragment<accumulator, _M, _N, _K, _T>& f,
                                                 size_t stride, layout_t layout) {
  __check_rows(p, stride);
  __syncwarp();
  f.__each(f.num_elements, [&](int i, int row, int column) {
    p[layout == mem_row_major ? row * stride + column : column * stride + row] = f.x[i];
  });
  __syncwarp();
}

template <int _M, int _N, int _K, class _D, class _T, class _LayoutA, class _LayoutB, class _C>
__attribute__((noinline)) void mma_sync(fragment<accumulator, _M, _N, _K, _D>& d,
                                        const fragment<matrix_a, _M, _N, _K, _T, _LayoutA>& a,
                                        const fragment<matrix_b, _M, _N, _K, _T, _LayoutB>& b,
                                        const fragment<accumulator, _M, _N, _K, _C>& c, bool saturate = false) {
  auto& rows = __xr::warp_scratch<decltype(__element<_T>::__value(a.x[0]))[_M + _N][_K]>();
  a.__each(a.__distinct, [&](int i, int row, int k) { rows[row][k] = __element<_T>::__value(a.x[i]); });
  b.__each(b.__distinct, [&](int i, int column, int k) { rows[_M + column][k] = __element<_T>::__value(b.x[i]); });
  __syncwarp();
  d.__each(d.num_elements, [&](int i, int row, int column) {
    auto total = __element<_C>::__value(c.x[i]) * 1ll;
    for (int k = 0; k < _K; k++) total += rows[row][k] * rows[_M + column][k];
    if (saturate) {
      constexpr double largest = __is_same(_D, int) ? 0x7fffffff : sizeof(_D) == 2 ? 65504 : __FLT_MAX__;
      total = total != total ? 0 : max(min(double(total), largest), -largest - __is_same(_D, int));
    }
    d.x[i] = total;
  });
  __syncwarp();
}
}  // namespace nvcuda::wmma
