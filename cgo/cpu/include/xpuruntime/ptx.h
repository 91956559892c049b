// What translated PTX calls.
#pragma once

#pragma xpuruntime if "__xr::ptx"
namespace __xr::ptx {
typedef unsigned long long word;
template <class T, size_t N> struct Array { T at[N]; };

template <int Fraction> struct Half {
  typedef Narrow<Fraction> Format;
  unsigned short raw;
  operator float() const { return Format::widen(raw); }
};
template <class T> struct Pair { T low, high; };
typedef Half<10> f16;
typedef Half<7> bf16;
typedef Pair<f16> f16x2;
typedef Pair<bf16> bf16x2;

template <class T> constexpr bool is_half = false;
template <int Fraction> constexpr bool is_half<Half<Fraction>> = true;
template <class T> constexpr bool is_pair = false;
template <class T> constexpr bool is_pair<Pair<T>> = true;
template <class T> constexpr bool is_float = __is_same(T, float) || __is_same(T, double);

// A register holds a signed integer with its sign extended, and anything else as its bits.
template <class T> __XR_INLINE word put(T value) {
  if constexpr (is_float<T> || __is_class(T) || __is_union(T)) {
    static_assert(sizeof value <= 8, "an operand of inline PTX has at most 64 bits on the CPU device");
    return to_word(value);
  } else {
    return (word)value;
  }
}
template <class Wanted, class T> __XR_INLINE word put_exactly(T value) {
  static_assert(__is_same(T, Wanted), "in inline PTX, the constraint f takes a float, and d a double");
  return put(value);
}
template <class T> __XR_INLINE T get(word w) {
  T value;
  __builtin_memcpy((void*)&value, &w, sizeof value);
  return value;
}
template <class T> __XR_INLINE void give(T& output, word w) { __builtin_memcpy((void*)&output, &w, sizeof output); }

template <class To, class From> __XR_INLINE To convert(Rounding mode, From x) {
  if constexpr (is_half<From>) {
    return convert<To>(mode, float(x));
  } else if constexpr (is_half<To>) {
    return {To::Format::round(x, mode)};
  } else if constexpr (is_float<To>) {
    return rounded(mode, [&] { return To(pin(x)); });
  } else if constexpr (is_float<From>) {
    return to_integer<To>(mode, x);
  } else {
    return To(x);
  }
}

template <bool Flush, class T> __XR_INLINE T flushed(T x, double smallest) {
  return Flush && ::fabs(x) < smallest ? x * 0 : x;
}

template <bool Flush, class Op, class T, class... Rest> __XR_INLINE T compute(Rounding mode, Op op, T a, Rest... rest) {
  if constexpr (is_pair<T>) {
    return {compute<Flush>(mode, op, a.low, rest.low...), compute<Flush>(mode, op, a.high, rest.high...)};
  } else if constexpr (is_half<T>) {
    double smallest = __is_same(T, f16) ? 0x1p-14 : 0x1p-126;
    return convert<T>(
        mode,
        flushed<Flush>(op(flushed<Flush, double>(a, smallest), flushed<Flush, double>(rest, smallest)...), smallest));
  } else {
    double smallest = sizeof(T) == 4 ? 0x1p-126 : 0x1p-1022;
    return flushed<Flush, T>(
        rounded(mode, [&] { return op(pin(flushed<Flush>(a, smallest)), flushed<Flush>(rest, smallest)...); }),
        smallest);
  }
}

template <class T> __XR_INLINE T sum(T a, T b) {
  if constexpr (is_half<T> || is_pair<T> || is_float<T>) {
    return compute<false>(rn, [](auto x, auto y) { return x + y; }, a, b);
  } else {
    return 0ull + a + b;
  }
}

template <class T> __XR_INLINE T high(T a, T b) { return (unsigned __int128)a * b >> 8 * sizeof(T); }
template <class T> __XR_INLINE T invert(T a) { return ~a; }
__XR_INLINE bool invert(bool a) { return !a; }

template <class T> T extract(T a, unsigned start, unsigned length) {
  constexpr unsigned top = 8 * sizeof(T) - 1;
  word field = 0, sign = T(-1) < 0 && length ? a >> min(start + length - 1, top) & 1 : 0;
  for (unsigned i = 0; i <= top; i++) field |= (i < length && start + i <= top ? a >> (start + i) & 1 : sign) << i;
  return field;
}

template <class T> T insert(T a, T b, unsigned start, unsigned length) {
  for (unsigned i = 0; i < length && start + i < 8 * sizeof(T); i++)
    b = (b & ~(T(1) << (start + i))) | (a >> i & 1) << (start + i);
  return b;
}

// The top bit of a selector asks for the sign of its byte.
inline unsigned permute(unsigned a, unsigned b, unsigned selectors) {
  unsigned bytes = __byte_perm(a, b, selectors);
  for (int i = 0; i < 4; i++) {
    if (selectors >> 4 * i & 8) bytes = bytes >> 8 * i & 128 ? bytes | 255u << 8 * i : bytes & ~(255u << 8 * i);
  }
  return bytes;
}

__XR_INLINE unsigned look_up(unsigned a, unsigned b, unsigned c, unsigned table) {
  unsigned result = 0;
  for (int i = 0; i < 8; i++) result |= table >> i & 1 ? (i & 4 ? a : ~a) & (i & 2 ? b : ~b) & (i & 1 ? c : ~c) : 0;
  return result;
}

template <bool Ordered, class T> __XR_INLINE T load(T* p) {
  if (!Ordered) return *p;
  T value;
  poll(), __atomic_load(p, &value, __ATOMIC_ACQUIRE);
  return value;
}
template <bool Ordered, class T> __XR_INLINE void store(T* p, Same<T> value) {
  Ordered ? __atomic_store(p, &value, __ATOMIC_RELEASE) : void(*p = value);
}

__XR_INLINE void copy(char* to, const char* from, unsigned size, unsigned read) {
  __xr_needs_alignment(to, size);
  if (read) __xr_needs_alignment(from, size);
  memcpy(to, from, min(read, size));
  if (read < size) memset(to + read, 0, size - read);
}

// Unlike __syncthreads, it may be reached from several places at once.
__XR_INLINE void block_barrier() { suspend(XR_BARRIER, 0, 0, 1); }

__XR_INLINE void named_barrier(unsigned name, unsigned threads, bool waits) {
  if (name == 0 && waits && threads >= blockDim.x * blockDim.y * blockDim.z) return block_barrier();
  suspend(XR_NAMED, threads, waits, name % XR_NAMED_BARRIERS);
}

// Gives the value, and whether its lane was in range. The mode is the first letter of its name.
__XR_INLINE Array<unsigned, 2> shfl(char mode, unsigned value, unsigned b, unsigned c, unsigned mask) {
  int self = lane(), offset = b & 31, segment = c >> 8 & 31, limit = (self & segment) | (c & 31 & ~segment);
  int source = mode == 'u'   ? self - offset
               : mode == 'd' ? self + offset
               : mode == 'b' ? self ^ offset
                             : (self & segment) | (offset & ~segment);
  bool in_range = mode == 'u' ? source >= limit : source <= limit;
  return {{shuffle(mask, value, in_range ? source : self), in_range}};
}

// Each lane gives one row of the 8x8 matrices, and holds two neighbouring elements of each matrix.
template <int Count, bool Transposed, class Visit> __XR_INLINE void each_matrix_element(char* row, Visit visit) {
  auto& rows = warp_scratch<unsigned short* [32]>();
  unsigned self = lane();
  if (self < 8 * Count) __xr_needs_alignment(row, 16);
  rows[self] = (unsigned short*)row;
  __syncwarp();
  for (int i = 0; i < 2 * Count; i++) {
    unsigned across = self % 4 * 2 + i % 2, down = self / 4;
    visit(i, Transposed ? rows[i / 2 * 8 + across][down] : rows[i / 2 * 8 + down][across]);
  }
  __syncwarp();
}

template <int Count, bool Transposed> __XR_OUT_OF_LINE Array<unsigned, Count> ldmatrix(char* row) {
  Array<unsigned, Count> held{};
  each_matrix_element<Count, Transposed>(row,
                                         [&](int i, unsigned element) { held.at[i / 2] |= element << i % 2 * 16; });
  return held;
}

template <int Count, bool Transposed> __XR_OUT_OF_LINE void stmatrix(char* row, const word (&held)[Count]) {
  each_matrix_element<Count, Transposed>(row,
                                         [&](int i, unsigned short& element) { element = held[i / 2] >> i % 2 * 16; });
}

inline unsigned movmatrix(unsigned held) {
  unsigned source = lane() % 4 * 8 + lane() / 8, shift = lane() / 4 % 2 * 16;
  unsigned low = shuffle(~0u, held, source), high = shuffle(~0u, held, source + 4);
  return (low >> shift & 0xffff) | high >> shift << 16;
}

// The types in mma's registers. `read` ignores all but the low bits of its word.
namespace element {
#define __XR_ELEMENT(name, width, Value, expression)      \
  struct name {                                           \
    static constexpr int size = width, packed = width < 32 ? 32 / width : 1; \
    static __XR_INLINE Value read(word w) { return expression; } \
  };
__XR_ELEMENT(s4, 4, int, (signed char)(w << 4) >> 4)
__XR_ELEMENT(u4, 4, int, w & 15)
__XR_ELEMENT(s8, 8, int, (signed char)w)
__XR_ELEMENT(u8, 8, int, w & 255)
__XR_ELEMENT(s32, 32, long long, (int)w)
__XR_ELEMENT(e4m3, 8, float, Tiny<3>::widen(w))
__XR_ELEMENT(e5m2, 8, float, Tiny<2>::widen(w))
__XR_ELEMENT(f16, 16, float, Narrow<10>::widen(w))
__XR_ELEMENT(bf16, 16, float, Narrow<7>::widen(w))
__XR_ELEMENT(tf32, 32, float, truncate_to_tf32(get<float>(w)))
__XR_ELEMENT(f32, 32, float, get<float>(w))
__XR_ELEMENT(f64, 64, double, get<double>(w))
#undef __XR_ELEMENT
}  // namespace element

template <class E> __XR_INLINE auto unpack(const word* held, int i) {
  return E::read(held[i / E::packed] >> i % E::packed * E::size);
}

// A's registers cover 8 rows each, downwards and then across. B's follow one another along K.
template <int M, int K, bool Saturate, class D, class A, class B, class C>
__attribute__((noinline)) Array<word, M / 4 / D::packed> mma(const word (&a)[M * K / 32 / A::packed],
                                                             const word (&b)[K / 4 / B::packed],
                                                             const word (&c)[M / 4 / C::packed]) {
  auto& rows = warp_scratch<decltype(A::read(0))[M + 8][K]>();  // A's rows, then B's columns
  int group = lane() / 4, place = lane() % 4;
  for (int i = 0; i < M * K / 32; i++) {
    int held = i / A::packed;
    rows[group + held % (M / 8) * 8][(held / (M / 8) * 4 + place) * A::packed + i % A::packed] = unpack<A>(a, i);
  }
  for (int i = 0; i < K / 4; i++)
    rows[M + group][(i / B::packed * 4 + place) * B::packed + i % B::packed] = unpack<B>(b, i);
  __syncwarp();
  Array<word, M / 4 / D::packed> d{};
  for (int i = 0; i < M / 4; i++) {
    auto total = unpack<C>(c, i);
    for (int k = 0; k < K; k++) total += rows[group + i / 2 * 8][k] * rows[M + 2 * place + i % 2][k];
    if constexpr (Saturate) total = max(min(total, 0x7fffffffll), -0x80000000ll);
    if constexpr (D::size == 16) {
      d.at[i / 2] |= word(Narrow<10>::round(total, rn)) << i % 2 * 16;
    } else {
      d.at[i] = put(total);
    }
  }
  __syncwarp();
  return d;
}
}  // namespace __xr::ptx
#pragma xpuruntime endif
