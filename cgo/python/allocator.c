/* Our memory for other libraries' allocators.
 *
 * PyTorch calls its hooks on any thread, with or without the GIL, so they use no Python until memory
 * runs out. It does not check for a null pointer: the only way to refuse is a C++ exception. That is
 * built from the constructors in PyTorch's own libraries, which the package finds, so that we link
 * against none. */
#include "exchange.h"

#define HOOK __attribute__((visibility("default")))

typedef struct {
    const char *function, *file;
    uint32_t line;
} SourceLocation;

/* In the order of _SYMBOLS in _frameworks/torch/allocator_classes.py. Those from allocate_exception on may be
 * NULL together. */
static struct {
    void *(*new_bytes)(size_t size);
    void *(*allocate_and_remember)(void *allocator, size_t size, int8_t device, void *stream);
    void *(*deleter_of)(void *allocator);
    void (*fail)(const char *function, const char *file, uint32_t line, const char *message);
    void *(*allocate_exception)(size_t size);
    void (*throw_exception)(void *exception, void *type, void (*destroy)(void *));
    void (*make_string)(void *string, const char *text, const void *allocator);
    void (*destroy_string)(void *string);
    void (*make_error)(void *error, SourceLocation where, void *string);
    void *out_of_memory_type;
    void **out_of_memory_methods;
} cxx;

/* Generous bounds on the sizes of std::string and c10::Error. */
#define STRING_WORDS 16
#define ERROR_BYTES 2048
/* An object points past the offset and the type that start its class's table, at its destructor. */
#define FIRST_METHOD 2

static void throw_out_of_memory(const char *message) {
    void *string[STRING_WORDS], **methods = cxx.out_of_memory_methods + FIRST_METHOD;
    char allocator = 0;
    cxx.make_string(string, message, &allocator);
    void *error = cxx.allocate_exception(ERROR_BYTES);
    cxx.make_error(error, (SourceLocation){"allocate", "xpuruntime", 0}, string);
    cxx.destroy_string(string);
    *(void ***)error = methods; /* the subclass adds nothing but its name */
    cxx.throw_exception(error, cxx.out_of_memory_type, (void (*)(void *))methods[0]);
}

/* Unlike a thread's id, this is never given to another, whose default stream would be a new one. */
static int64_t thread_number(void) {
    static int64_t threads;
    static __thread int64_t number;
    if (!number) number = __atomic_add_fetch(&threads, 1, __ATOMIC_RELAXED);
    return number;
}

/* What a request for no bytes gets: NULL, as from PyTorch's own allocator, but in restore_pool. */
static __thread void *given_for_nothing;

/* Evicts the graphs of graphed functions, and returns whether there were any. NULL until there are. */
static PyObject *evict;

static bool call_evict(void) {
    OWNED PyObject *any = PyObject_CallNoArgs(evict);
    if (!any) PyErr_WriteUnraisable(evict);
    return any == Py_True;
}

/* PyTorch holds none of its allocator's locks here, as when its own tells observers that it ran out. */
static bool evicted_graphs(void) {
    if (!__atomic_load_n(&evict, __ATOMIC_ACQUIRE) || !alive()) return false;
    PyGILState_STATE state = PyGILState_Ensure();
    bool evicted;
    KEEPING_ERROR(evicted = call_evict());
    PyGILState_Release(state);
    return evicted;
}

FUNCTION(evict_for_torch, O, "Takes what to call before PyTorch is refused memory.") {
    if (!evict) __atomic_store_n(&evict, Py_NewRef(argument), __ATOMIC_RELEASE);
    Py_RETURN_NONE;
}

HOOK void *xpuruntime_torch_allocate(size_t size, int device, void *stream) {
    if (size == 0) return given_for_nothing;
    char text[512];
    const char *message = "xpuruntime cannot allocate in a forked process; start workers with spawn";
    if (!forked) {
        int64_t result;
        do {
            result = go.AllocateForTorch(device, Py_MIN(size, INT64_MAX), ADDRESS(stream), thread_number(),
                                         ADDRESS(text), sizeof text);
        } while (result == GO_TORCH_OUT_OF_MEMORY && evicted_graphs());
        if (result > GO_TORCH_FAILED) return (void *)(intptr_t)result;
        ignore(result);
        message = result < 0 ? "xpuruntime cannot open the device; run `python -m xpuruntime` to see why" : text;
        if (result == GO_TORCH_OUT_OF_MEMORY && cxx.make_error) throw_out_of_memory(message);
    }
    cxx.fail("allocate", "xpuruntime", 0, message);
    __builtin_unreachable();
}

HOOK void xpuruntime_torch_free(void *address, size_t size, int device, void *stream) {
    if (address && alive()) ignore(go.FreeExternal(ADDRESS(address)));
}

HOOK void xpuruntime_torch_record_stream(void *address, void *stream) {
    if (alive()) ignore(go.RecordExternalUse(ADDRESS(address), ADDRESS(stream)));
}

HOOK void xpuruntime_torch_empty_cache(void) {
    if (alive()) ignore(go.EmptyExternalCaches());
}

/* A std::pair of integers, which is passed as this is. */
typedef struct { int64_t high, low; } PoolID;

static void note_graph(int64_t event, int device, PoolID pool) {
    if (alive()) ignore(go.NoteForeignGraph(event, device, pool.high, pool.low));
}

/* The filter says which streams are in the capture. The driver knows that too. */
HOOK void xpuruntime_torch_begin_pool(int device, PoolID pool, void *filter) {
    note_graph(GO_FOREIGN_CAPTURE_BEGINS, device, pool);
}

HOOK void xpuruntime_torch_end_pool(int device, PoolID pool) { note_graph(GO_FOREIGN_CAPTURE_ENDS, device, pool); }

HOOK void xpuruntime_torch_release_pool(int device, PoolID pool) { note_graph(GO_FOREIGN_GRAPH_GOES, device, pool); }

/* The methods below replace those that PyTorch's pluggable allocator leaves unimplemented. */

HOOK bool xpuruntime_torch_not_initialized(void *allocator) { return false; }

HOOK void xpuruntime_torch_largest_block(void *allocator, int8_t device, size_t *size) {
    int64_t room = alive() ? go.TorchRoom(device) : 0;
    ignore(room);
    *size = Py_MAX(room, 0);
}

/* Between GPUs without peer access, only the call that names both can copy mapped memory. */
static struct {
    int (*plain)(void *allocator, void *dst, int to, const void *src, int from, size_t size, void *stream, bool peers);
    int (*by_devices)(void *dst, int to, const void *src, int from, size_t size, void *stream);
} copies;

HOOK void xpuruntime_torch_copy_with(void *plain, void *by_devices) {
    copies.plain = plain, copies.by_devices = by_devices;
}

HOOK int xpuruntime_torch_copy(void *allocator, void *dst, int to, const void *src, int from, size_t size, void *stream,
                               bool peers) {
    if (peers || to == from) return copies.plain(allocator, dst, to, src, from, size, stream, peers);
    return copies.by_devices(dst, to, src, from, size, stream);
}

/* c10::DataPtr, a std::vector of them, and CUDACachingAllocator::CheckpointDelta. */
typedef struct {
    void *data, *deleter, *context;
    int8_t device_type, device;
} DataPtr;

typedef struct { DataPtr *begin, *end, *capacity; } DataPtrs;

typedef struct {
    void *freed[3];
    DataPtrs allocated;
} CheckpointDelta;

#define TORCH_CUDA 1

/* The blocks that this thread's next restore_pool hands to PyTorch. */
static __thread void **renewed;
static __thread size_t renewed_count;

HOOK void xpuruntime_torch_offer(void **addresses, size_t count) { renewed = addresses, renewed_count = count; }

/* PyTorch frees only what its allocator remembers, so each address passes through that. */
HOOK CheckpointDelta xpuruntime_torch_restore_pool(void *allocator, int8_t device, void *state) {
    DataPtr *owners = cxx.new_bytes(renewed_count * sizeof *owners), *end = owners + renewed_count;
    for (size_t i = 0; i < renewed_count; i++) {
        given_for_nothing = renewed[i];
        cxx.allocate_and_remember(allocator, 0, device, NULL);
        owners[i] = (DataPtr){renewed[i], cxx.deleter_of(allocator), renewed[i], TORCH_CUDA, device};
    }
    given_for_nothing = NULL;
    renewed_count = 0;
    return (CheckpointDelta){.allocated = {owners, end, end}};
}

FUNCTION(thread_number, NOARGS, "Returns the number by which the allocator knows this thread.") {
    return PyLong_FromLongLong(thread_number());
}

FUNCTION(prepare_torch_hooks, O, "Takes the addresses of the C++ functions that the hooks call.") {
    int64_t symbols[sizeof cxx / sizeof(void *)] = {0};
    if (!refuse_unless_loaded() ||
        read_integers("use_allocator", "addresses", argument, symbols, Py_ARRAY_LENGTH(symbols)) < 0)
        return NULL;
    memcpy(&cxx, symbols, sizeof cxx);
    Py_RETURN_NONE;
}

FUNCTION(allocate_external, VARARGS, "Returns the address of new memory for one stream or any, and its owner.") {
    long long index, size, stream = GO_ANY_STREAM;
    int64_t address, thread = thread_number();
    PyObject *stream_owner = Py_None;
    if (!PyArg_ParseTuple(args, "LL|LO", &index, &size, &stream, &stream_owner) || !refuse_unless_loaded()) return NULL;
    int64_t status = WITH_ONE_COLLECTION(
        WITHOUT_GIL(go.AllocateExternal(index, size, stream, thread, ADDRESS(&address), GO_LONGEST_SLICE)));
    Handle *owner = (Handle *)wrap(&HandleType, status, NULL);
    if (!owner) return NULL;
    owner->kept = Py_NewRef(stream_owner);
    return Py_BuildValue("LN", (long long)address, owner);
}
