/* Allocation. */
#include "core.h"

static bool read_kind(const char *op, PyObject *name, int64_t *kind) {
    *kind = GO_KIND_DEVICE;
    if (!name) return true;
    if (!PyUnicode_Check(name)) return wrong_type(op, "kind", "a str", name);
    for (*kind = 0; *kind < (int64_t)Py_ARRAY_LENGTH(kind_names); ++*kind)
        if (PyUnicode_CompareWithASCIIString(name, kind_names[*kind]) == 0) return true;
    PyErr_Format(PyExc_ValueError, "%s: unknown kind %R; use \"device\", \"pinned\" or \"managed\"", op, name);
    return false;
}

bool collected_garbage(void) {
    if (!PyErr_ExceptionMatches(PyExc_MemoryError)) return false;
    PyErr_Clear();
    return succeeded(PyObject_CallNoArgs(package.release_memory));
}

static PyObject *allocate(Wait *wait, Handle *stream, go_allocation *request, PyObject *item_type) {
    request->stream = stream->id;
    request->item_type = item_type_id(item_type);
    int64_t status = go.AllocateCached(ADDRESS(request));
    if (status == GO_STATUS_MISS)
        status = WITH_ONE_COLLECTION(join(wait, WAIT_FOR(wait, go.Allocate(ADDRESS(request), wait->slice))));
    else status = checked(status);
    return wrap_buffer(status, stream->device, item_type);
}

/* Returns the ItemType for a name, which *cache keeps. */
static PyObject *item_type_named(const char *name, PyObject **cache) {
    if (!*cache) {
        PyObject *item_type = PyObject_CallFunction(package.item_type, "s", name);
        if (!item_type) return NULL;
        Py_XSETREF(*cache, item_type);
    }
    return Py_NewRef(*cache);
}

/* Returns the stream that stream= and device= mean together. */
static Handle *stream_on(const char *op, PyObject *chosen, PyObject *device) {
    if (LIKELY(!given(device))) return resolve_stream(op, chosen, NULL);
    OWNED PyObject *home = (PyObject *)resolve_device(device);
    OWNED Handle *stream = home ? resolve_stream(op, chosen, home) : NULL;
    if (!stream || stream->device == home) return (Handle *)Py_XNewRef(stream);
    PyErr_Format(PyExc_ValueError, "%s: the stream is on %S, but device is %S; give only one of them", op,
                 stream->device, home);
    return NULL;
}

FUNCTION(stream_on, VARARGS, "Returns the stream that stream= and device= mean together.") {
    const char *op;
    PyObject *stream, *device;
    return PyArg_ParseTuple(args, "sOO", &op, &stream, &device) ? (PyObject *)stream_on(op, stream, device) : NULL;
}

static PyObject *new_array(const char *op, bool zero, PyObject *a[MAX_PARAMETERS]) {
    static PyObject *float32;
    OWNED PyObject *item_type = NULL;
    int64_t shape[GO_MAX_AXES];
    go_allocation request = {.zero = zero, .shape = ADDRESS(shape)};
    Wait wait;
    if ((request.ndim = read_integers(op, "shape", a[0], shape, GO_MAX_AXES)) < 0 ||
        !read_kind(op, a[2], &request.kind) || !wait_begin(&wait, op, a[4]) ||
        !(item_type = given(a[1]) ? resolve_item_type(a[1]) : item_type_named("float32", &float32)))
        return NULL;
    OWNED Handle *stream = stream_on(op, a[3], a[5]);
    return stream ? allocate(&wait, stream, &request, item_type) : NULL;
}

FUNCTION(empty, FAST,
         "empty($module, /, shape, dtype='float32', *, kind='device', device=None, stream=None, timeout=None)\n--\n\n"
         "Returns a new Buffer whose contents are arbitrary.\n\n"
         "It waits only when memory is short, or when its stream has run far ahead of those that\n"
         "use its buffers.\n\n"
         "Args:\n"
         "    shape: An int, or a sequence of up to 64.\n"
         "    dtype: What `numpy.dtype` takes. bfloat16 and float8 need the extra `ml-dtypes`.\n"
         "    kind: \"device\", or \"pinned\" or \"managed\", which the host can reach too.\n"
         "    device: Stands for that device's current stream.\n"
         "    stream: The stream to allocate for; by default the current one. Any stream may use\n"
         "        the buffer.\n"
         "    timeout: The most seconds to wait.\n\n"
         "Raises:\n"
         "    OutOfMemoryError: The memory or `MemoryManager.limit` ran out.") {
    UNPACK("empty", 1, 2, "shape", "dtype", "kind", "stream", "timeout", "device");
    return new_array(parameters.op, false, a);
}

FUNCTION(zeros, FAST,
         "zeros($module, /, shape, dtype='float32', *, kind='device', device=None, stream=None, timeout=None)\n--\n\n"
         "Like `empty`, and queues setting every byte to zero on the stream.") {
    UNPACK("zeros", 1, 2, "shape", "dtype", "kind", "stream", "timeout", "device");
    return new_array(parameters.op, true, a);
}

FUNCTION(kind_number, VARARGS, "Returns Go's number for a kind of memory.") {
    const char *op;
    PyObject *name;
    int64_t kind;
    return PyArg_ParseTuple(args, "sO", &op, &name) && read_kind(op, name, &kind) ? PyLong_FromLongLong(kind) : NULL;
}

static PyObject *manager_allocate(Handle *self, FAST_ARGS) {
    UNPACK("MemoryManager.allocate", 1, 1, "nbytes", "kind", "stream", "zero", "timeout");
    static PyObject *uint8;
    const char *op = parameters.op;
    OWNED PyObject *item_type = NULL;
    int64_t size;
    go_allocation request = {.shape = ADDRESS(&size), .ndim = 1};
    Wait wait;
    if (!usable(self) || !read_integer(op, "nbytes", a[0], &size) || !read_kind(op, a[1], &request.kind) ||
        (request.zero = flag(a[3])) < 0 || !wait_begin(&wait, op, a[4]) ||
        !(item_type = item_type_named("uint8", &uint8)))
        return NULL;
    OWNED Handle *stream = resolve_stream(op, a[2], self->device);
    if (stream && stream->device != self->device)
        return PyErr_Format(PyExc_ValueError, "%s: the stream is on %S and the manager on %S; use one device", op,
                            stream->device, self->device);
    return stream ? allocate(&wait, stream, &request, item_type) : NULL;
}

PyTypeObject MemoryManagerType = {
    HANDLE_TYPE("MemoryManager", Handle),
    .tp_methods =
        (PyMethodDef[]){
            FAST_METHOD("allocate", manager_allocate,
                        "allocate($self, /, nbytes, *, kind='device', stream=None, zero=False, timeout=None)\n--\n\n"
                        "Returns a Buffer of `nbytes` items of uint8, as `empty` does or, with `zero`, `zeros`.\n\n"
                        "`stream` is by default this device's current one."),
            {0},
        },
};
