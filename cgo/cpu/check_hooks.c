// The functions that a checked build calls: the sanitizers' own, those of the built-in headers, and the C library's
// that touch memory. Each does nothing more than its plain job outside a checked launch.
#define _GNU_SOURCE
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "check.h"

// A hook's frame leads to its callers, so no tail call may pop it.
#ifdef __clang__
#pragma clang attribute push(__attribute__((disable_tail_calls)), apply_to = function)
#else
#pragma GCC optimize("no-optimize-sibling-calls")
#endif
#define FRAME ((void *const *)__builtin_frame_address(0))

static inline struct xr_runner *enter(bool reading) {
  struct xr_runner *r = xr_this_runner;
  if (r && r->check->rewrites.count) xr_settle_rewrites(r, reading);
  return r;
}

static __attribute__((cold, noinline)) void report_misaligned(struct xr_runner *r, const struct xr_range *range,
                                                              uintptr_t address, size_t alignment, void *const *frame) {
  xr_report(r, (struct xr_finding){XR_MISALIGNED, xr_act_now(r, 0, frame), .address = address, alignment, *range, ""});
}

static inline __attribute__((always_inline)) void on_access(const volatile void *pointer, size_t size, unsigned how,
                                                            void *const *frame) {
  struct xr_runner *r = enter(!(how & XR_WRITE));
  if (!r || !size) return;
  struct xr_check *c = r->check;
  if (++c->steps > c->max_steps) xr_fail(&r->worker->work, XR_TRAPPED, "");  // garbage has made a loop endless
  unsigned site = xr_site_of(r, frame);
  const struct xr_range *range = c->sites.at[site].range;
  uintptr_t address = (uintptr_t)pointer, offset = range ? address - range->start : 0;
  if (!range || offset >= range->size || size > range->size - offset || how & XR_WRITE & ~range->flags) {
    range = xr_admit(r, address, size, how, frame);
  }
  if (range->flags & XR_UNTRACKED) return;
  if (how & XR_UPDATE && address % size) report_misaligned(r, range, address, size, frame);
  if (how & XR_STRONG && r->threads[r->thread].block_scope) how |= XR_BLOCK_SCOPE;
  if (how & XR_IN_STEP) {
    bool in_step = range->flags & XR_SHARED && range->size > 16 && !c->job.kernel->polls;
    how &= ~(in_step ? XR_STRONG : XR_IN_STEP);
  }
  xr_track(r, range, address, size, how, frame);
}

_Static_assert((int)XR_WRITE == (int)XR_WRITABLE, "on_access compares them");

enum { VOLATILE = XR_STRONG | XR_IN_STEP };  // on_access chooses

#define SIZED(bytes)                                                                            \
  static void read##bytes(void *p) { on_access(p, bytes, 0, FRAME); }                           \
  static void write##bytes(void *p) { on_access(p, bytes, XR_WRITE, FRAME); }                   \
  static void volatile_read##bytes(void *p) { on_access(p, bytes, VOLATILE, FRAME); }          \
  static void volatile_write##bytes(void *p) { on_access(p, bytes, VOLATILE | XR_WRITE, FRAME); }

#define EACH_SIZE(X) X(1) X(2) X(4) X(8) X(16)
EACH_SIZE(SIZED)

static void read_range(void *p, size_t size) { on_access(p, size, 0, FRAME); }
static void write_range(void *p, size_t size) { on_access(p, size, XR_WRITE, FRAME); }
static void nothing(void) {}

static __attribute__((noinline)) void on_rare_access(const volatile void *p, size_t size, unsigned how,
                                                     void *const *frame) {
  on_access(p, size, how, frame);
}

// The built-in headers say what an atomic releases by a fence before it, so the order that comes here is ignored.
#define UPDATE(bits, name, builtin)                                                \
  static uint##bits##_t name##bits(uint##bits##_t *p, uint##bits##_t value) {      \
    on_rare_access(p, sizeof *p, XR_STRONG | XR_UPDATE, FRAME);                    \
    on_rare_access(p, sizeof *p, XR_STRONG | XR_UPDATE | XR_WRITE, FRAME);         \
    return builtin(p, value, __ATOMIC_SEQ_CST);                                    \
  }

#define ATOMICS(bits)                                                                                       \
  static uint##bits##_t load##bits(uint##bits##_t *p) {                                                     \
    on_rare_access(p, sizeof *p, XR_STRONG, FRAME);                                                         \
    return __atomic_load_n(p, __ATOMIC_SEQ_CST);                                                            \
  }                                                                                                         \
  static void store##bits(uint##bits##_t *p, uint##bits##_t value) {                                        \
    on_rare_access(p, sizeof *p, XR_STRONG | XR_WRITE, FRAME);                                              \
    __atomic_store_n(p, value, __ATOMIC_SEQ_CST);                                                           \
  }                                                                                                         \
  static uint##bits##_t swap##bits(uint##bits##_t *p, uint##bits##_t expected, uint##bits##_t value,        \
                                   void *const *frame) {                                                    \
    on_rare_access(p, sizeof *p, XR_STRONG | XR_UPDATE | XR_COMPARE, frame);                                \
    if (*p == expected) on_rare_access(p, sizeof *p, XR_STRONG | XR_UPDATE | XR_WRITE, frame);              \
    return __sync_val_compare_and_swap(p, expected, value);                                                 \
  }                                                                                                         \
  static uint##bits##_t swap_value##bits(uint##bits##_t *p, uint##bits##_t expected, uint##bits##_t value) { \
    return swap##bits(p, expected, value, FRAME); \
  }                                                                                                         \
  static int swap_if##bits(uint##bits##_t *p, uint##bits##_t *expected, uint##bits##_t value) {             \
    uint##bits##_t wanted = *expected;                                                                      \
    return (*expected = swap##bits(p, wanted, value, FRAME)) == wanted;                                     \
  }                                                                                                         \
  UPDATE(bits, exchange, __atomic_exchange_n)                                                               \
  UPDATE(bits, fetch_add, __atomic_fetch_add)                                                               \
  UPDATE(bits, fetch_sub, __atomic_fetch_sub)                                                               \
  UPDATE(bits, fetch_and, __atomic_fetch_and)                                                               \
  UPDATE(bits, fetch_or, __atomic_fetch_or)                                                                 \
  UPDATE(bits, fetch_xor, __atomic_fetch_xor)

#define EACH_WIDTH(X) X(8) X(16) X(32) X(64)
EACH_WIDTH(ATOMICS)

static void *move(void *to, const void *from, size_t size) {
  on_rare_access(from, size, 0, FRAME);
  on_rare_access(to, size, XR_WRITE, FRAME);
  return memmove(to, from, size);
}

static void *set(void *to, int byte, size_t size) {
  on_rare_access(to, size, XR_WRITE, FRAME);
  return memset(to, byte, size);
}

// The math functions that give a result through a pointer.
#define WRITES(p) on_rare_access(p, sizeof *p, XR_WRITE, FRAME)
#define MATH(T, f)                                                                            \
  static void on_sincos##f(T x, T *s, T *c) { WRITES(s), WRITES(c), sincos##f(x, s, c); }     \
  static T on_frexp##f(T x, int *exponent) { return WRITES(exponent), frexp##f(x, exponent); } \
  static T on_modf##f(T x, T *whole) { return WRITES(whole), modf##f(x, whole); }             \
  static T on_remquo##f(T x, T y, int *quotient) { return WRITES(quotient), remquo##f(x, y, quotient); }
MATH(float, f)
MATH(double, )

static void *allocate(size_t size) {
  struct xr_runner *r = enter(false);
  return r ? xr_heap_allocate(r, size) : malloc(size);
}

static void deallocate(void *memory) {
  struct xr_runner *r = enter(false);
  r ? xr_heap_free(r, memory, FRAME) : free(memory);
}

static void switch_to(unsigned thread) {
  struct xr_runner *r = enter(false);
  if (r) r->thread = thread;
}

static void settle(void) { enter(false); }

static void will_wait(unsigned op, unsigned mask, unsigned operand) {
  struct xr_runner *r = enter(false);
  if (r) xr_check_wait(r, op, mask, operand, FRAME);
}

static void fence(bool whole_grid) {
  struct xr_runner *r = enter(false);
  if (r && !r->check->trial) xr_order_fence(r, whole_grid);
}

static void set_block_scope(bool on) {
  if (xr_this_runner) xr_this_runner->threads[xr_this_runner->thread].block_scope = on;
}

// What the sanitizer for undefined behaviour says of a type, and of an operation.
struct type {
  uint16_t kind, info;
  char name[];
};
struct operation {
  const char *file;
  uint32_t line, column;
  const struct type *type;
  union {
    const struct type *second_type;
    uint8_t log_alignment;
  };
};

static void check_alignment(uintptr_t address, size_t alignment, void *const *frame) {
  struct xr_runner *r = enter(false);
  // A GPU keeps local arrays in registers, and an address in no range is the next hook's finding.
  const struct xr_range *range = r && address % alignment ? xr_range_at(r, address, 1, 0) : NULL;
  if (range && !(range->flags & XR_UNTRACKED)) report_misaligned(r, range, address, alignment, frame);
}

static void misaligned(const struct operation *op, uintptr_t address) {
  check_alignment(address, 1ul << op->log_alignment, FRAME);
}

static void needs_alignment(uintptr_t address, unsigned alignment) { check_alignment(address, alignment, FRAME); }

// The built-in headers know what they do. In a trial, padding that nobody uses may well be a NaN.
static bool is_excused(struct xr_runner *r, const struct operation *op) {
  return !r || strstr(op->file, "xpuruntime-builtin/") || r->check->excuses_undefined;
}

static void report_undefined(struct xr_runner *r, const char *detail, void *const *frame) {
  struct xr_finding finding = {.cause = XR_UNDEFINED, .act = xr_act_now(r, 0, frame)};
  snprintf(finding.detail, sizeof finding.detail, "%s", detail);
  xr_report(r, finding);
}

static void bad_shift(const struct operation *op, uintptr_t value, uintptr_t count) {
  struct xr_runner *r = enter(false);
  if (is_excused(r, op)) return;
  char detail[XR_DETAIL_SIZE];
  unsigned bits = 1 << (op->second_type->info >> 1);
  if (bits > 64) count = *(uintptr_t *)count, bits = 64;
  long long by = op->second_type->info & 1 ? (long long)(count << (64 - bits)) >> (64 - bits) : (long long)count;
  snprintf(detail, sizeof detail, "shifts a value of %u bits by %lld", 1 << (op->type->info >> 1), by);
  report_undefined(r, detail, FRAME);
}

static void bad_cast(const struct operation *op, uintptr_t bits) {
  struct xr_runner *r = enter(false);
  if (is_excused(r, op)) return;
  union {
    uintptr_t bits;
    float single;
    double twice;
  } value = {bits};
  double number = op->type->info == 32 ? value.single : value.twice;
  char detail[XR_DETAIL_SIZE];
  snprintf(detail, sizeof detail, "casts %g to %s, which cannot hold it", number != number ? __builtin_nan("") : number,
           op->second_type->name);
  report_undefined(r, detail, FRAME);
}

static void bad_division(void) {
  struct xr_runner *r = enter(false);
  if (r) report_undefined(r, "divides an integer by zero", FRAME);
}

#define SIZED_HOOKS(n)                                                                          \
  {"__tsan_read" #n, read##n}, {"__tsan_write" #n, write##n}, {"__tsan_unaligned_read" #n, read##n}, \
      {"__tsan_unaligned_write" #n, write##n}, {"__tsan_volatile_read" #n, volatile_read##n},   \
      {"__tsan_volatile_write" #n, volatile_write##n}, {"__tsan_unaligned_volatile_read" #n, volatile_read##n}, \
      {"__tsan_unaligned_volatile_write" #n, volatile_write##n},

#define ATOMIC_HOOK(n, name, function) {"__tsan_atomic" #n "_" #name, function##n},
#define ATOMIC_HOOKS(n)                            \
  ATOMIC_HOOK(n, load, load)                       \
  ATOMIC_HOOK(n, store, store)                     \
  ATOMIC_HOOK(n, exchange, exchange)               \
  ATOMIC_HOOK(n, fetch_add, fetch_add)             \
  ATOMIC_HOOK(n, fetch_sub, fetch_sub)             \
  ATOMIC_HOOK(n, fetch_and, fetch_and)             \
  ATOMIC_HOOK(n, fetch_or, fetch_or)               \
  ATOMIC_HOOK(n, fetch_xor, fetch_xor)             \
  ATOMIC_HOOK(n, compare_exchange_strong, swap_if) \
  ATOMIC_HOOK(n, compare_exchange_weak, swap_if)   \
  ATOMIC_HOOK(n, compare_exchange_val, swap_value)

#define MATH_HOOKS(name) {#name, on_##name}, {#name "f", on_##name##f},

const struct xr_hook *xr_hooks(void) {
  // clang-format off
  static const struct xr_hook hooks[] = {
      EACH_SIZE(SIZED_HOOKS)
      EACH_WIDTH(ATOMIC_HOOKS)
      MATH_HOOKS(sincos) MATH_HOOKS(frexp) MATH_HOOKS(modf) MATH_HOOKS(remquo)
      {"__tsan_read_range", read_range}, {"__tsan_write_range", write_range},
      {"__tsan_vptr_read", read8}, {"__tsan_vptr_update", write8},
      {"__tsan_memcpy", move}, {"__tsan_memmove", move}, {"__tsan_memset", set},
      {"__tsan_atomic_thread_fence", nothing}, {"__tsan_atomic_signal_fence", nothing},
      {"__ubsan_handle_type_mismatch_v1", misaligned},
      {"__ubsan_handle_shift_out_of_bounds", bad_shift},
      {"__ubsan_handle_float_cast_overflow", bad_cast},
      {"__ubsan_handle_divrem_overflow", bad_division},
      {"memcpy", move}, {"memmove", move}, {"memset", set}, {"malloc", allocate}, {"free", deallocate},
      {"__xr_switch_to", switch_to}, {"__xr_will_wait", will_wait}, {"__xr_fence", fence},
      {"__xr_set_block_scope", set_block_scope}, {"__xr_settle", settle}, {"__xr_needs_alignment", needs_alignment},
      {NULL, NULL}};
  // clang-format on
  return hooks;
}

#ifdef __clang__
#pragma clang attribute pop
#endif
