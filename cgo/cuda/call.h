// How a driver function is called. A goroutine may change threads between two cgo calls, so
// whatever a call does to its thread it undoes before it returns.
#pragma once

#include "abi.h"

#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
typedef struct {
  REQUIRED_FUNCTIONS(DECLARE)
  OPTIONAL_FUNCTIONS(DECLARE)
} DriverTable;
#undef DECLARE

// A pointer to the driver's function, never the driver's own symbol: nothing links against it.
extern __attribute__((visibility("hidden"))) DriverTable xpu_driver;
#define CU(name) xpu_driver.name
#define IF_PRESENT(name, ...) (CU(name) ? CU(name)(__VA_ARGS__) : STATUS_NEEDS_NEWER_DRIVER)

// Returned by value, so that Go passes no pointer.
typedef struct {
  int status;
  Handle value;
} Result;

#define TRY(call)                             \
  do {                                        \
    int failure = (call);                     \
    if (failure != STATUS_OK) return failure; \
  } while (0)

// A context that the driver would not open is its status, with which every call in it fails.
#define PUSH(context) ((context) < STATUS_LIMIT ? (int)(context) : CU(cuCtxPushCurrent_v2)(context))

// IN_CONTEXT evaluates a status with the context current. With 0 the thread keeps whichever it has.
#define IN_CONTEXT(context, call)                                                   \
  ({                                                                                \
    Handle found = 0;                                                               \
    if (context) CU(cuCtxGetCurrent)(&found);                                       \
    int outcome = found == (context) ? STATUS_OK : PUSH(context);                   \
    if (outcome == STATUS_OK) {                                                     \
      outcome = (call);                                                             \
      if (found != (context)) CU(cuCtxPopCurrent_v2)(&found);                       \
    }                                                                               \
    outcome;                                                                        \
  })

// RELAXED evaluates a status in the capture mode that leaves other libraries' captures valid.
#define RELAXED(call)                                           \
  ({                                                            \
    int mode = CAPTURE_MODE_RELAXED;                            \
    int relaxed = CU(cuThreadExchangeStreamCaptureMode)(&mode); \
    if (relaxed == STATUS_OK) {                                 \
      relaxed = (call);                                         \
      CU(cuThreadExchangeStreamCaptureMode)(&mode);             \
    }                                                           \
    relaxed;                                                    \
  })

// GUARDED is for every call that does not simply queue work.
#define GUARDED(context, call) IN_CONTEXT(context, RELAXED(call))

// Go cannot call through a pointer. So each of GUARDED_FUNCTIONS gets a wrapper, guarded_NAME, which
// takes a context before the function's own parameters.
#define WRAP(name, arguments, ...) \
  static inline int guarded_##name(Handle context, __VA_ARGS__) { return GUARDED(context, CU(name) arguments); }
#define WRAP_1(name, A) WRAP(name, (a), A a)
#define WRAP_2(name, A, B) WRAP(name, (a, b), A a, B b)
#define WRAP_3(name, A, B, C) WRAP(name, (a, b, c), A a, B b, C c)
#define WRAP_4(name, A, B, C, D) WRAP(name, (a, b, c, d), A a, B b, C c, D d)
#define WRAP_5(name, A, B, C, D, E) WRAP(name, (a, b, c, d, e), A a, B b, C c, D d, E e)
#define SIXTH(a, b, c, d, e, f, ...) f
#define WRAP_BY_COUNT(name, ...) SIXTH(__VA_ARGS__, WRAP_5, WRAP_4, WRAP_3, WRAP_2, WRAP_1)(name, __VA_ARGS__)
GUARDED_FUNCTIONS(WRAP_BY_COUNT)

// BY_HANDLE is for the hot calls that take their context from a stream or an event. It makes the
// context current only for the legacy stream, whose handle names none, or if the driver insists.
#define BY_HANDLE(context, handle, call)                                     \
  ({                                                                         \
    int first = (handle) == STREAM_LEGACY ? STATUS_INVALID_CONTEXT : (call); \
    first == STATUS_INVALID_CONTEXT ? IN_CONTEXT(context, call) : first;     \
  })

// BY_STREAM is BY_HANDLE for launches, which older drivers refuse with various statuses unless the
// context is current. A refused launch queues nothing, so it is made again in the context.
#define BY_STREAM(context, stream, call)                                     \
  ({                                                                         \
    int first = (stream) == STREAM_LEGACY ? STATUS_INVALID_CONTEXT : (call); \
    if (__builtin_expect(first != STATUS_OK, 0)) {                           \
      Handle current = 0;                                                    \
      if ((stream) != STREAM_LEGACY) CU(cuCtxGetCurrent)(&current);          \
      if (current != (context)) first = IN_CONTEXT(context, call);           \
    }                                                                        \
    first;                                                                   \
  })

// PACKED_ARGUMENTS declares the `extra` array that hands a kernel its arguments in one piece.
#define PACKED_ARGUMENTS(name, bytes, size)                                                     \
  size_t name##_size = (size);                                                                  \
  void* name##_items[] = {(void*)LAUNCH_BUFFER_POINTER, (void*)(bytes), (void*)LAUNCH_BUFFER_SIZE, \
                          &name##_size, (void*)LAUNCH_END};                                     \
  void** name = name##_size ? name##_items : NULL

// ARGUMENT_ADDRESSES declares the array that hands a kernel its arguments one by one.
#define ARGUMENT_ADDRESSES(name, bytes, offsets, count) \
  void* name[(count) + 1];                              \
  for (size_t each = 0; each < (count); each++) name[each] = (bytes) + (offsets)[each]

// Which blocks of a launch run at the same time.
typedef struct {
  unsigned char cluster[3];
  _Bool cooperative;
} Grouping;

enum { GROUPING_ATTRIBUTES = 2 };

// Spells a grouping as attributes of a launch or a kernel node, and returns how many.
static inline unsigned grouping_attributes(Grouping g, LaunchAttribute out[GROUPING_ATTRIBUTES]) {
  unsigned count = 0;
  if (g.cluster[0]) out[count++] = (LaunchAttribute){LAUNCH_CLUSTER, {g.cluster[0], g.cluster[1], g.cluster[2]}};
  if (g.cooperative) out[count++] = (LaunchAttribute){LAUNCH_COOPERATIVE, {1}};
  return count;
}
