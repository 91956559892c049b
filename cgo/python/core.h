/* xpuruntime._core: the CPython glue for calls that are hot or that wait. No public API.
 *
 * It holds no Go, so importing it is cheap and safe before a fork. It turns Python objects
 * into integers for package bind, which makes every check that needs the runtime. The
 * public classes derive from the types here and add their cold methods in Python.
 *
 * Unless it says otherwise, a function returns NULL, false or -1 with an exception set. */
#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdbool.h>
#include <stddef.h>
#include <structmember.h>

#include "entries.h"

#define ADDRESS(pointer) ((int64_t)(intptr_t)(pointer))
#define LIKELY(condition) __builtin_expect(!!(condition), 1)
#define UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define TAG_OF(id) ((id) >> GO_TAG_SHIFT)

/* Marks local variables that hold a new reference or NULL, and releases them where their scope ends.
 * Exit unwinds daemon threads without the GIL. That must release nothing, so we build with -fno-exceptions. */
#define OWNED __attribute__((cleanup(release_variable)))

static inline void release_variable(void *variable) {
    PyObject *object;
    memcpy(&object, variable, sizeof object);
    Py_XDECREF(object);
}

/* Drops the result of a call, and says whether there was one. */
static inline bool succeeded(PyObject *result) {
    Py_XDECREF(result);
    return result != NULL;
}

/* Drops the result of a call, and returns it as an integer. */
static inline int64_t integer_of(PyObject *result) {
    OWNED PyObject *integer = result;
    return integer ? PyLong_AsLongLong(integer) : -1;
}

/* Runs a statement with any exception set aside. One that it raises itself is dropped. */
#define KEEPING_ERROR(statement)                   \
    do {                                           \
        PyObject *type_, *error_, *traceback_;     \
        PyErr_Fetch(&type_, &error_, &traceback_); \
        statement;                                 \
        PyErr_Restore(type_, error_, traceback_);  \
    } while (0)

/* module.c */

/* X(module, name, field) for the package's classes, and X(module, name) for all else that we need of it. */
#define EACH_CLASS(X)                                                                           \
    X(stream, Stream, stream) X(event, Event, event) X(event, Gate, gate) X(buffer, Buffer, buffer) \
    X(kernel, Kernel, kernel) X(device, Device, device) X(graph, GraphCapture, graph) X(memory, MemoryManager, manager) \
    X(tensor_map, TensorMap, tensor_map)
#define EACH_HOOK(X)                                                                            \
    X(errors, ClosedError) X(errors, ForkError)                                                 \
    X(_native, exception_for) X(_native, warn) X(_native, probe)                                           \
    X(_dtypes, item_types) X(_dtypes, item_type) X(_dtypes, item_bytes) X(_dtypes, argument_kind) \
    X(_dtypes, as_count) X(_transfer, copy) X(_shortage, release_memory) X(_array_checks, check_for)                 \
    X(_dtypes, dlpack_item_type) X(_exchange, stream_for_array)     \
    X(_exchange, import_ndarray) X(_exchange, import_cuda_array) X(_exchange, make_producer_wait) \
    X(_exchange, meet_torch) X(_exchange, stream_owner) X(_exchange, clone) X(_exchange, watch_import_owners)            \
    X(_sites, sites) X(_sites, site_numbers) X(_sites, HIDDEN_PATHS) \
    X(_frameworks, stream_reader) X(_frameworks, libraries_of) X(_frameworks, is_immutable) \
    X(_frameworks, dlpack_on_gpu) X(races, unordered_variable)

/* The strings that hot calls look things up by. */
#define EACH_NAME(X) \
    X(__dlpack__) X(__dlpack_device__) X(__name__) X(dtype) X(f_lasti) X(ptr) X(torch) X(cupy) X(stream) X(max_version)

#define CLASS_FIELD(module, name, field) PyTypeObject *field;
#define HOOK_FIELD(module, name) PyObject *name;
#define NAME_FIELD(name) PyObject *name;

extern struct Package { EACH_CLASS(CLASS_FIELD) EACH_HOOK(HOOK_FIELD) } package;
extern struct Interned { EACH_NAME(NAME_FIELD) } interned;

typedef struct Function {
    PyMethodDef table[2];
    struct Function *next;
} Function;

extern Function *functions;

#define FAST_ARGS PyObject *const *args, Py_ssize_t nargs, PyObject *kwnames
#define METH_FAST (METH_FASTCALL | METH_KEYWORDS)
#define TAKES_FAST FAST_ARGS
#define TAKES_NOARGS PyObject *unused
#define TAKES_O PyObject *argument
#define TAKES_VARARGS PyObject *args

/* Begins a function of the module, which lists itself as the library loads. convention is the end of a METH_ flag. */
#define FUNCTION(name, convention, doc)                                                                  \
    static PyObject *py_##name(PyObject *module, TAKES_##convention);                                    \
    __attribute__((constructor)) static void list_##name(void) {                                         \
        static Function entry = {{{#name, (PyCFunction)(void (*)(void))py_##name, METH_##convention, doc}}}; \
        entry.next = functions, functions = &entry;                                                      \
    }                                                                                                    \
    static PyObject *py_##name(PyObject *module, TAKES_##convention)

/* The slots that every type starts with. */
#define TYPE(name, layout, flags)                                                               \
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "xpuruntime._core." name, .tp_basicsize = sizeof(layout), \
    .tp_flags = Py_TPFLAGS_DEFAULT | (flags)

/* arguments.c */

#define MAX_PARAMETERS 9
#define FAST_METHOD(name, function, doc) {name, (PyCFunction)(void (*)(void))function, METH_FAST, doc}

typedef struct {
    const char *op;
    int required, positional; /* the first names must be given, and may be given by position */
    const char *names[MAX_PARAMETERS + 1];
} Parameters;

bool unpack_any(const Parameters *parameters, FAST_ARGS, PyObject *out[MAX_PARAMETERS]);

/* Puts borrowed arguments in the order of their names, and NULL for those left out. */
static inline bool unpack(const Parameters *parameters, FAST_ARGS, PyObject *out[MAX_PARAMETERS]) {
    if (UNLIKELY(kwnames || nargs < parameters->required || nargs > parameters->positional))
        return unpack_any(parameters, args, nargs, kwnames, out);
#pragma GCC unroll 7
    for (int i = 0; i < MAX_PARAMETERS; i++) out[i] = i < parameters->positional && i < nargs ? args[i] : NULL;
    return true;
}

/* Declares a function's `parameters`, and unpacks its arguments into `a`, or returns NULL from it. */
#define UNPACK(op, required, positional, ...)                                       \
    static const Parameters parameters = {op, required, positional, {__VA_ARGS__}}; \
    PyObject *a[MAX_PARAMETERS];                                                    \
    if (!unpack(&parameters, args, nargs, kwnames, a)) return NULL

PyObject *wrong_type(const char *op, const char *name, const char *expected, PyObject *found);
/* Integers beyond 64 bits are clamped, which leaves them out of any range that Go accepts. */
bool read_integer(const char *op, const char *name, PyObject *value, int64_t *out);
/* Reads an integer, or a tuple or list of at most limit, and returns how many. */
Py_ssize_t read_integers(const char *op, const char *name, PyObject *value, int64_t *out, Py_ssize_t limit);

/* Reads an exact int of up to 64 bits, and says whether it was one. It raises nothing. */
static inline bool read_small_int(PyObject *value, int64_t *out) {
    if (UNLIKELY(!PyLong_CheckExact(value))) return false;
#if PY_VERSION_HEX >= 0x030C0000
    if (LIKELY(PyUnstable_Long_IsCompact((PyLongObject *)value)))
        return *out = PyUnstable_Long_CompactValue((PyLongObject *)value), true;
#endif
    int overflow;
    *out = PyLong_AsLongLongAndOverflow(value, &overflow);
    return !overflow;
}

static inline bool given(PyObject *argument) { return argument && argument != Py_None; }
static inline int flag(PyObject *argument) { return argument ? PyObject_IsTrue(argument) : 0; }

/* A flag that is given by position, where a stream or a device would otherwise count as true. */
static inline int strict_flag(const char *op, const char *name, PyObject *argument) {
    if (given(argument) && !PyNumber_Check(argument)) return wrong_type(op, name, "a bool", argument), -1;
    return flag(argument);
}

/* import_owners.c */

extern Py_ssize_t live_imports; /* imported arrays whose owners we still hold */
void release_returned(void);

/* Follows whatever may end our need of an imported array. It may run Python, and keeps any exception. */
static inline void release_import_owners(void) {
    if (UNLIKELY(live_imports)) release_returned();
}

/* site.c */

extern bool noting_sites; /* races are being checked, so Go wants to know who calls */

/* Tells Go which line of the user's program this thread is at. It never raises. */
void note_site(void);

/* tracer.c, guards.c */

extern PyTypeObject TracerType, GuardsType, DictWritesType;

/* fork_copy.c */

typedef struct ForkCopy ForkCopy;

/* From begin to end, a forked child gets its own copy of these bytes of host memory. */
ForkCopy *begin_fork_copy(int64_t address, int64_t bytes);
/* It needs no GIL, and takes NULL. */
void end_fork_copy(ForkCopy *copy);

/* ffi.c */

extern go_entries go;
extern bool forked; /* this is the child of a process that had loaded Go */

typedef struct {
    const char *op;
    double timeout;          /* seconds, or negative for none */
    int64_t deadline, slice; /* nanoseconds */
} Wait;

bool refuse_after_fork(void);
bool refuse_unless_loaded(void);
bool set_timeout(Wait *wait, PyObject *timeout);
/* Between slices: runs signal handlers and tests the deadline. wait may be NULL. */
bool wait_again(Wait *wait);
int64_t raise_failure(int64_t status);
/* Waits for a status that names a job. Any other passes through. */
int64_t join(Wait *wait, int64_t status);
/* Waits until the driver has taken queued work. That work stays queued, so Go says what a timeout means. */
int64_t outwait_driver(Wait *wait, int64_t job);

static inline bool wait_begin(Wait *wait, const char *op, PyObject *timeout) {
    *wait = (Wait){.op = op, .timeout = -1, .slice = GO_LONGEST_SLICE};
    return LIKELY(!given(timeout)) || set_timeout(wait, timeout);
}

/* That as a converter for "O&", once wait->op is set. */
static inline int read_timeout(PyObject *timeout, Wait *wait) { return wait_begin(wait, wait->op, timeout); }

static inline int64_t checked(int64_t status) { return LIKELY(status >= 0) ? status : raise_failure(status); }

#define RELEASING_GIL(call)                           \
    ({                                                \
        PyThreadState *thread_ = PyEval_SaveThread(); \
        int64_t returned_ = (call);                   \
        PyEval_RestoreThread(thread_);                \
        returned_;                                    \
    })

/* Makes a call into Go without the GIL, again for as long as it is pending. */
#define WAIT_FOR(wait, call)                                      \
    ({                                                            \
        int64_t status_;                                          \
        if (UNLIKELY(noting_sites)) note_site();                  \
        do status_ = RELEASING_GIL(call);                         \
        while (status_ == GO_STATUS_PENDING && wait_again(wait)); \
        if ((Wait *)(wait) != NULL) release_import_owners();      \
        checked(status_);                                         \
    })
#define WITHOUT_GIL(call) WAIT_FOR(NULL, call)

/* WAIT_FOR a call that queues work, and returns a job if the driver has yet to take it. */
#define QUEUE(wait, call)                                              \
    ({                                                                 \
        int64_t queued_ = WAIT_FOR(wait, call);                        \
        LIKELY(queued_ <= 0) ? queued_ : outwait_driver(wait, queued_); \
    })

static inline PyObject *none_from(int64_t status) { return status < 0 ? NULL : Py_NewRef(Py_None); }
static inline PyObject *bool_from(int64_t status) { return status < 0 ? NULL : Py_NewRef(status ? Py_True : Py_False); }

/* handle.c */

/* A Handle owns one id until it is deallocated, so a reference keeps the id valid. */
typedef struct {
    PyObject_HEAD
    int64_t id;       /* 0 until initialized */
    PyObject *device; /* may be NULL */
    PyObject *kept;   /* outlives the id; may be NULL */
    PyObject *weakrefs;
} Handle;

extern PyTypeObject HandleType;

#define HANDLE_TYPE(name, layout) TYPE(name, layout, Py_TPFLAGS_BASETYPE), .tp_base = &HandleType

bool refuse_unusable(Handle *self);
/* Returns a new reference to a field, which is NULL only in a handle that was never initialized. */
PyObject *initialized_field(Handle *self, PyObject *field);
int64_t id_of_any(const char *op, const char *name, PyObject *argument, PyTypeObject *type);
/* adopt and wrap take a checked status, and drop it if they fail. */
int adopt(Handle *self, int64_t status, PyObject *device);
PyObject *wrap(PyTypeObject *type, int64_t status, PyObject *device);
/* These serve as tp_vectorcall and tp_init, for an initializer that is written as a FAST_METHOD. */
PyObject *construct(PyObject *(*init)(Handle *self, FAST_ARGS), PyObject *type, FAST_ARGS);
int init_from_tuple(PyMethodDef *init, PyObject *self, PyObject *args, PyObject *kwargs);
void handle_dealloc(PyObject *self);
/* Returns a new reference to the set in *field, which it makes if there is none. */
PyObject *lazy_set(PyObject **field);

/* For a call whose failure nobody can be told of. */
static inline void ignore(int64_t status) {
    if (status < 0) go.Drop(status);
}

/* The guard of every route into Go: an id proves that the library is loaded. */
static inline bool usable(Handle *self) { return LIKELY(self->id && !forked) || refuse_unusable(self); }

/* Returns the id of an argument, which must be a usable instance of type. */
static inline int64_t id_of(const char *op, const char *name, PyObject *argument, PyTypeObject *type) {
    if (LIKELY(Py_IS_TYPE(argument, type) && ((Handle *)argument)->id && !forked)) return ((Handle *)argument)->id;
    return id_of_any(op, name, argument, type);
}

/* order.c */

extern Py_ssize_t unordered_marks; /* while there are none, no context is unordered */

bool is_unordered(void);
/* Returns what Go takes for a stream: its id, or the address of *ordering. It never raises. */
int64_t order_by_context(go_ordering *ordering, Handle *stream);

/* libraries.c */

enum { TORCH_LIBRARY = 1, CUPY_LIBRARY = 2, ANY_LIBRARY = 7 }; /* the third bit stands for the legacy stream */

/* Returns -1 for the CPU device. It never raises. */
int gpu_index(PyObject *device);
/* Like order_by_context, with the libraries' current streams. also names those that the work needs anyway. */
int64_t order_with_libraries(go_ordering *ordering, Handle *stream, int64_t also);
/* Precedes the host's use of a buffer. */
bool wait_for_libraries(Wait *wait, Handle *buffer);

/* These return the bits that an import or an export is tagged with. stream is DLPack's. */
struct Buffer;
int64_t libraries_of_producer(PyObject *array, PyObject *device);
int64_t libraries_of_consumer(struct Buffer *buffer, int64_t stream);
int64_t any_library(PyObject *device);
/* PyTorch takes microseconds to find that *stream is its current one, so it is then told to order nothing. */
bool spare_producer(int64_t libraries, PyObject *device, int64_t *stream);

/* Evaluates `queueing`, which hands Go `on` for the stream, as the caller's context orders it. If Go asks for
 * the libraries' streams it does so again, which a caller that expects the question can spare it. */
#define ORDERED_ASKING(stream, expected, queueing)                                 \
    ({                                                                             \
        go_ordering ordering_;                                                     \
        int64_t done_ = (expected) ? GO_STATUS_ASK : 0;                            \
        do {                                                                       \
            int64_t on = stream->id;                                               \
            if (UNLIKELY(done_)) on = order_with_libraries(&ordering_, stream, 0); \
            else if (UNLIKELY(unordered_marks)) on = order_by_context(&ordering_, stream); \
            done_ = UNLIKELY(on < 0) ? -1 : (queueing);                            \
        } while (UNLIKELY(done_ == GO_STATUS_ASK));                                \
        done_;                                                                     \
    })
#define ORDERED(stream, queueing) ORDERED_ASKING(stream, false, queueing)

/* host_array.c */

extern PyTypeObject HostArrayBaseType;

/* scope.c */

typedef struct {
    Handle handle; /* keeps the default stream */
    int64_t place; /* 2 more than gpu_index, or 0 until that is asked for */
} Device;

typedef struct {
    Handle handle;
    bool closed;         /* mirrors Go, so that `with` need not ask */
    PyObject *callbacks; /* a set of the futures of unfinished ones; may be NULL */
} Stream;

extern PyTypeObject ScopeType, DeviceType;

static inline Handle *default_stream_of(PyObject *device) { return (Handle *)((Handle *)device)->kept; }

bool scope_init(void);
PyObject *scope_enter(PyObject *owner, Handle *stream);
PyObject *scope_exit(PyObject *owner, PyObject *const *args, Py_ssize_t nargs);
/* Returns a new reference to the stream of the innermost `with`, or NULL and no exception. */
Handle *innermost_stream(void);
/* These return new references. Nothing given means the current one; device may be NULL. */
Handle *resolve_device(PyObject *device);
Handle *resolve_stream(const char *op, PyObject *stream, PyObject *device);

/* stream.c, event.c, launch.c, param.c, graph.c */

extern PyTypeObject StreamType, EventType, ParamType, GraphType;

PyObject *stream_construct(PyObject *type, PyObject *const *args, size_t nargsf, PyObject *kwnames);
PyObject *event_construct(PyObject *type, PyObject *const *args, size_t nargsf, PyObject *kwnames);
PyObject *stream_launch(Handle *self, FAST_ARGS);

/* index.c */

typedef struct {
    int64_t count;
    go_index_part parts[2 * GO_MAX_AXES + 1]; /* an integer and a None for each axis, and an ellipsis */
} Index;

/* It is also a converter for "O&". */
int read_index(PyObject *value, Index *index);

/* buffer.c, memory.c, copy.c */

typedef struct Buffer {
    Handle handle;
    PyObject *item_type; /* an ItemType: (dtype, id, dlpack_code) */
    PyObject *shape;     /* NULL until the facts below are fetched */
    PyObject *export;    /* what the CUDA array interface has given out; may be NULL */
    PyObject *family;    /* what a buffer and its views share, to be weakly referred to; NULL until needed */
    int64_t kind, size, bytes;
    bool is_variable;
} Buffer;

extern PyTypeObject BufferType, MemoryManagerType;
extern const char *const kind_names[3];

/* Returns the ItemType of anything that numpy.dtype takes. */
PyObject *resolve_item_type(PyObject *dtype);
PyObject *wrap_buffer(int64_t status, PyObject *device, PyObject *item_type);
/* If the exception is about memory, clears it and collects garbage, which may hold Buffers. */
bool collected_garbage(void);
PyObject *stream_fill(Handle *self, FAST_ARGS);
PyObject *stream_copy(Handle *self, FAST_ARGS);

/* Fetches shape, kind, size and bytes. */
bool describe_buffer(Buffer *self);

/* import.c, export.c, allocator.c */

extern PyBufferProcs buffer_protocol;

bool import_init(void);
/* Returns a Buffer over another library's array, or None if it is none. stream may be NULL. */
PyObject *import_array(const char *op, PyObject *array, PyObject *stream);
PyObject *buffer_dlpack(Buffer *self, FAST_ARGS);
PyObject *buffer_dlpack_device(Handle *self, PyObject *unused);
PyObject *buffer_export_in_place(Buffer *self, PyObject *unused);

#define WITH_ONE_COLLECTION(attempt)                                        \
    ({                                                                      \
        int64_t result_;                                                    \
        int tries_ = 0;                                                     \
        while ((result_ = (attempt)) < 0 && !tries_++ && collected_garbage()) {} \
        result_;                                                            \
    })

static inline int64_t item_type_id(PyObject *item_type) { return PyLong_AsSsize_t(PyTuple_GET_ITEM(item_type, 1)); }
