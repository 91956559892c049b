// A libcuda.so.1 in front of the real one, which shows a second context on the first GPU as cuda:1.
// All that is not defined here is found in the real one, which this library links.
#include <dlfcn.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>

typedef uintptr_t Handle;
enum { ATTRIBUTE_CONTEXT = 1, ATTRIBUTE_ORDINAL = 9, MAX_RANGES = 4096 };

static void* real(const char* name) { return dlsym(dlopen("libcuda-real.so", RTLD_NOW), name); }
#define REAL(name) ((__typeof__(&name))real(#name))

int cuCtxCreate_v2(Handle*, unsigned, int), cuCtxPopCurrent_v2(Handle*), cuCtxGetCurrent(Handle*);
int cuPointerGetAttribute(void*, int, Handle);

static Handle second;

int cuDeviceGetCount(int* count) { return *count = 2, 0; }
int cuDeviceGet(int* device, int index) { return *device = index, 0; }
int cuDeviceGetName(char* name, int room, int device) { return REAL(cuDeviceGetName)(name, room, 0); }
int cuDeviceGetAttribute(int* value, int which, int device) { return REAL(cuDeviceGetAttribute)(value, which, 0); }
int cuDeviceTotalMem_v2(size_t* bytes, int device) { return REAL(cuDeviceTotalMem_v2)(bytes, 0); }
int cuDeviceCanAccessPeer(int* can, int device, int owner) { return *can = atoi(getenv("DOUBLE_PEERS") ?: "1"), 0; }

int cuDevicePrimaryCtxRetain(Handle* context, int device) {
  if (device == 0) return REAL(cuDevicePrimaryCtxRetain)(context, 0);
  if (second) return *context = second, 0;
  return REAL(cuCtxCreate_v2)(&second, 0, 0) ?: REAL(cuCtxPopCurrent_v2)(context);
}
int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  return device == 0 ? REAL(cuDevicePrimaryCtxGetState)(0, flags, active) : (*active = second != 0, 0);
}

// A mapping belongs to no context, so the second one's are known by their addresses.
static struct { Handle start, size; } ranges[MAX_RANGES];
static int range_count;

int cuMemAddressReserve(Handle* start, size_t size, size_t alignment, Handle hint, uint64_t flags) {
  Handle current = 0;
  int status = REAL(cuMemAddressReserve)(start, size, alignment, hint, flags) ?: REAL(cuCtxGetCurrent)(&current);
  if (status == 0 && second && current == second) {
    int i = __atomic_fetch_add(&range_count, 1, __ATOMIC_SEQ_CST) % MAX_RANGES;
    ranges[i].start = *start, ranges[i].size = size;
  }
  return status;
}
int cuMemAddressFree(Handle start, size_t size) { return 0; }  // so that the list above stays true

int cuPointerGetAttributes(unsigned count, int* which, void** results, Handle address) {
  int status = REAL(cuPointerGetAttributes)(count, which, results, address);
  Handle context = 0;
  REAL(cuPointerGetAttribute)(&context, ATTRIBUTE_CONTEXT, address);
  for (int i = 0; i < range_count && i < MAX_RANGES; i++)
    if (address - ranges[i].start < ranges[i].size) context = second;
  for (unsigned i = 0; i < count; i++)
    if (which[i] == ATTRIBUTE_ORDINAL && second && context == second) *(int*)results[i] = 1;
  return status;
}

typedef struct {
  int type, handle_types, location_type, device;
  uint64_t rest[2];
} Allocation;
typedef struct { int location_type, device, flags; } Access;

int cuMemGetAllocationGranularity(size_t* size, const Allocation* given, int option) {
  Allocation first = *given;
  first.device = 0;
  return REAL(cuMemGetAllocationGranularity)(size, &first, option);
}
int cuMemCreate(Handle* piece, size_t size, const Allocation* given, uint64_t flags) {
  Allocation first = *given;
  first.device = 0;
  return REAL(cuMemCreate)(piece, size, &first, flags);
}
int cuMemSetAccess(Handle start, size_t size, const Access* given, size_t count) {
  Access first = *given;
  first.device = 0;
  return REAL(cuMemSetAccess)(start, size, &first, 1);
}
