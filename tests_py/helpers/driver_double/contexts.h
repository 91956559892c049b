// Devices, their primary contexts, and each thread's stack of those.

#define STATUSES(X)                                                                                  \
  X(INVALID_VALUE, 1) X(OUT_OF_MEMORY, 2) X(DEVICE_UNAVAILABLE, 46) X(INVALID_DEVICE, 101)           \
  X(INVALID_CONTEXT, 201) X(PEER_ACCESS_UNSUPPORTED, 217) X(INVALID_HANDLE, 400) X(ILLEGAL_STATE, 401) \
  X(NOT_FOUND, 500) X(NOT_READY, 600) X(ILLEGAL_ADDRESS, 700) X(PEER_ACCESS_ALREADY_ENABLED, 704)    \
  X(NOT_SUPPORTED, 801) X(STREAM_CAPTURE_UNSUPPORTED, 900) X(STREAM_CAPTURE_UNJOINED, 904)           \
  X(STREAM_CAPTURE_ISOLATION, 905)
#define ENUMERATE(name, number) name = number,
enum { OK, STATUSES(ENUMERATE) };

#define REFUSE_IF(condition, status) \
  if (condition) return status
#define TRY(call) \
  if (int failure = (call)) return failure

static int setting(const char* name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }
static const int gpus = setting("DOUBLE_GPUS", 2), have_peers = setting("DOUBLE_PEERS", 1),
                 taken = setting("DOUBLE_TAKEN", -1), concurrent_managed = setting("DOUBLE_CONCURRENT_MANAGED", 1),
                 rdma = setting("DOUBLE_RDMA", 1);
constexpr int MAX_GPUS = 8;
constexpr size_t CAPACITY = size_t(4) << 30;

struct Context {
  bool active;
  int failure;
  unsigned peers;  // a bit for each device whose allocations it addresses
  size_t used;
  int device() const;
};
static Context contexts[MAX_GPUS];
int Context::device() const { return this - contexts; }

static thread_local Context* stack[64];
static thread_local int depth;
static Context* current() { return depth ? stack[depth - 1] : nullptr; }

static Context* context_of(Handle handle) {
  for (Context& each : contexts)
    if (Handle(&each) == handle && each.active) return &each;
  return nullptr;
}

// Nothing is destroyed at exit, when the runtime's threads may still call.
#define LASTING(name, ...) static auto& name = *new __VA_ARGS__

static void run_ready_work();
LASTING(calls, std::mutex);
struct Call {
  Call() { calls.lock(), run_ready_work(); }
  ~Call() { run_ready_work(), calls.unlock(); }
};
#define CALL_IN_CONTEXT                   \
  Call call;                              \
  REFUSE_IF(!current(), INVALID_CONTEXT); \
  TRY(current()->failure)

int cuInit(unsigned) { return OK; }
int cuDriverGetVersion(int* version) { return *version = 13000, OK; }
int cuGetErrorName(int status, const char** name) {
#define NAME(known, number) \
  if (status == number) return *name = "CUDA_ERROR_" #known, OK;
  STATUSES(NAME)
  return INVALID_VALUE;
}
int cuGetErrorString(int status, const char** text) { return cuGetErrorName(status, text); }
int cuDeviceGetCount(int* count) { return *count = gpus, OK; }
int cuDeviceGet(int* device, int index) { return *device = index, index >= 0 && index < gpus ? OK : INVALID_DEVICE; }
int cuDeviceGetName(char* name, int room, int device) { return snprintf(name, room, "Double %d", device), OK; }
int cuDeviceGetUuid_v2(char* uuid, int device) { return memset(uuid, device + 1, 16), OK; }
int cuDeviceTotalMem_v2(size_t* bytes, int) { return *bytes = CAPACITY, OK; }

int cuDeviceGetAttribute(int* value, int attribute, int) {
  switch (attribute) {
    case 11: return *value = 0x7fffffff, OK;  // the largest pitch
    case 16: return *value = 16, OK;          // multiprocessors
    case 75: return *value = 9, OK;           // the compute capability's major
    case 89: return *value = concurrent_managed, OK;
    case 97: return *value = 227 << 10, OK;  // shared memory
    case 102: return *value = 1, OK;         // virtual memory
    case 103: return *value = 1, OK;         // sharing by descriptor
    case 110: return *value = rdma != 0, OK;
    default: return *value = 0, OK;
  }
}

int cuDevicePrimaryCtxRetain(Handle* context, int device) {
  Call call;
  REFUSE_IF(device == taken, DEVICE_UNAVAILABLE);
  contexts[device].active = true;
  return *context = Handle(&contexts[device]), OK;
}
int cuDevicePrimaryCtxGetState(int device, unsigned* flags, int* active) {
  Call call;
  return *flags = 0, *active = contexts[device].active, OK;
}

int cuDeviceCanAccessPeer(int* can, int device, int owner) { return *can = have_peers && device != owner, OK; }
int cuCtxEnablePeerAccess(Handle handle, unsigned flags) {
  CALL_IN_CONTEXT;
  Context* owner = context_of(handle);
  REFUSE_IF(!owner || owner == current(), INVALID_CONTEXT);
  REFUSE_IF(flags, INVALID_VALUE);
  REFUSE_IF(!have_peers, PEER_ACCESS_UNSUPPORTED);
  REFUSE_IF(current()->peers >> owner->device() & 1, PEER_ACCESS_ALREADY_ENABLED);
  return current()->peers |= 1 << owner->device(), OK;
}

int cuCtxGetCurrent(Handle* context) { return *context = Handle(current()), OK; }
int cuCtxPushCurrent_v2(Handle handle) {
  Call call;
  REFUSE_IF(!context_of(handle), INVALID_CONTEXT);
  return stack[depth++] = context_of(handle), OK;
}
int cuCtxPopCurrent_v2(Handle* context) {
  REFUSE_IF(!depth, INVALID_CONTEXT);
  return *context = Handle(stack[--depth]), OK;
}

int cuCtxGetLimit(size_t* value, int) { return *value = 1024, current() ? OK : INVALID_CONTEXT; }
int cuCtxGetStreamPriorityRange(int* least, int* greatest) {
  return *least = 0, *greatest = -5, current() ? OK : INVALID_CONTEXT;
}
int cuThreadExchangeStreamCaptureMode(int* mode) {
  static thread_local int own;
  return std::swap(own, *mode), OK;
}
