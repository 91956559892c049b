/* Buffers for other libraries: DLPack capsules, and the buffer protocol. */
#include "exchange.h"

#define OP "Buffer.__dlpack__"

/* It comes from malloc, because a consumer may delete it on any thread, and after Python has ended. */
typedef struct {
    union {
        LegacyTensor legacy;
        VersionedTensor versioned;
    };
    int64_t id;
    PyObject *stream; /* keeps the consumer's stream alive; may be NULL */
    ForkCopy *copy;   /* may be NULL */
    int64_t axes[];   /* the shape, then the strides */
} Export;

static void end_export(Export *export) {
    end_fork_copy(export->copy);
    if (alive()) {
        ignore(go.Drop(export->id));
        if (export->stream) {
            PyGILState_STATE gil = PyGILState_Ensure();
            Py_DECREF(export->stream);
            PyGILState_Release(gil);
        }
    }
    free(export);
}

static void delete_legacy(LegacyTensor *tensor) { end_export(tensor->context); }
static void delete_versioned(VersionedTensor *tensor) { end_export(tensor->context); }

static void destroy_capsule(PyObject *capsule) {
    const char *name = PyCapsule_GetName(capsule);
    if (name && (strcmp(name, LEGACY_CAPSULE) == 0 || strcmp(name, VERSIONED_CAPSULE) == 0))
        end_export(PyCapsule_GetPointer(capsule, name));
}

/* PyTorch may make a tensor of any export, and must know by then how to send it to another process. */
static bool meet_torch(void) {
    static bool met;
    if (met || !PyDict_GetItem(PyImport_GetModuleDict(), interned.torch)) return true;
    OWNED PyObject *answer = PyObject_CallNoArgs(package.meet_torch);
    met = answer == Py_True;
    return answer != NULL;
}

/* Most exports have nothing to wait for, and keep the GIL. */
static int64_t open_export(Handle *buffer, int64_t stream, int64_t libraries, go_export_facts *facts) {
    if (libraries < 0 || !meet_torch()) return -1;
    go_ordering ordering;
    int64_t given = 0, status = go.Export(buffer->id, stream, libraries, 0, ADDRESS(facts), 0);
    while (status == GO_STATUS_PENDING || status == GO_STATUS_ASK) {
        Handle *home = default_stream_of(buffer->device);
        if (status == GO_STATUS_ASK && (given = order_with_libraries(&ordering, home, 0)) < 0) return -1;
        status = WITHOUT_GIL(go.Export(buffer->id, stream, libraries, given, ADDRESS(facts), GO_LONGEST_SLICE));
        if (status != GO_STATUS_ASK) return status;
    }
    return checked(status);
}

typedef struct {
    int64_t stream;
    bool versioned, on_host, copied;
} Request;

static void describe_tensor(Tensor *t, Buffer *buffer, const go_export_facts *facts, uint32_t dtype, int64_t *axes) {
    int32_t ndim = PyTuple_GET_SIZE(buffer->shape);
    *t = (Tensor){buffer->bytes ? (void *)(intptr_t)facts->address : NULL,
                  facts->device_type,
                  facts->index,
                  ndim,
                  dtype,
                  axes,
                  axes + ndim};
    uint64_t stride = 1;
    for (int32_t i = ndim - 1; i >= 0; i--) {
        t->shape[i] = PyLong_AsLongLong(PyTuple_GET_ITEM(buffer->shape, i));
        t->strides[i] = stride;
        stride *= Py_MAX(t->shape[i], 1);
    }
}

static bool keep_stream(Export *export, int64_t handle) {
    if (!(export->stream = PyObject_CallFunction(package.stream_owner, "L", (long long)handle))) return false;
    if (export->stream == Py_None) Py_CLEAR(export->stream);
    return true;
}

static PyObject *make_capsule(Buffer *self, const Request *r) {
    if (!describe_buffer(self) || !usable(&self->handle)) return NULL;
    uint32_t dtype = PyLong_AsUnsignedLong(PyTuple_GET_ITEM(self->item_type, 2));
    if (!dtype)
        return PyErr_Format(PyExc_BufferError, OP ": DLPack has no %S; export .view('uint8')",
                            PyTuple_GET_ITEM(self->item_type, 0));

    go_export_facts facts;
    Export *export = malloc(sizeof *export + 2 * PyTuple_GET_SIZE(self->shape) * sizeof(int64_t));
    if (!export) return PyErr_NoMemory();
    if ((export->id = open_export(&self->handle, r->stream, libraries_of_consumer(self, r->stream), &facts)) < 0) {
        free(export);
        return NULL;
    }
    export->stream = NULL, export->copy = NULL;
    /* A copy that NumPy asks for becomes an ordinary array. */
    if (r->copied && facts.device_type == GO_DL_PINNED && self->bytes &&
        !(export->copy = begin_fork_copy(facts.address, self->bytes)))
        return end_export(export), NULL;
    if (facts.on_foreign_stream && !keep_stream(export, r->stream)) return end_export(export), NULL;
    if (r->on_host) facts.device_type = GO_DL_CPU, facts.index = 0;
    if (r->versioned)
        export->versioned = (VersionedTensor){DL_MAJOR, DL_MINOR, export, delete_versioned,
                                              (facts.read_only ? DL_READ_ONLY : 0) | (r->copied ? DL_COPIED : 0)};
    else export->legacy = (LegacyTensor){.context = export, .deleter = delete_legacy};
    describe_tensor(r->versioned ? &export->versioned.tensor : &export->legacy.tensor, self, &facts, dtype,
                    export->axes);

    bool refused = facts.read_only && !r->versioned;
    PyObject *capsule =
        refused ? NULL : PyCapsule_New(export, r->versioned ? VERSIONED_CAPSULE : LEGACY_CAPSULE, destroy_capsule);
    if (!capsule) end_export(export);
    if (refused)
        PyErr_SetString(PyExc_BufferError, OP ": the buffer is read-only, which DLPack can say only from "
                                              "version 1.0; pass max_version=(1, 0), or copy=True");
    return capsule;
}

static bool read_stream(PyObject *value, int64_t *out) {
    *out = GO_DL_NO_STREAM;
    if (!given(value)) return true;
    if (!read_integer(OP, "stream", value, out)) return false;
    if (*out == 0) *out = GO_DL_LEGACY; /* the standard forbids it, but PyTorch has sent it */
    if (*out >= GO_DL_UNORDERED) return true;
    return PyErr_Format(PyExc_ValueError, OP ": stream is %R; give a stream's handle, None, or -1 for no ordering",
                        value);
}

static bool read_device(Handle *buffer, int64_t out[2]) {
    int64_t packed = usable(buffer) ? checked(go.DLPackDevice(buffer->id)) : -1;
    out[0] = packed & ((1 << GO_DL_INDEX_SHIFT) - 1), out[1] = packed >> GO_DL_INDEX_SHIFT;
    return packed >= 0;
}

/* Sets r->on_host, and r->copied if only a copy can be on the wanted device. */
static bool choose_device(Buffer *self, PyObject *value, PyObject *copy, Request *r) {
    int64_t wanted[2], own[2];
    if (!read_pair(OP, "dl_device", value, wanted) || !read_device(&self->handle, own)) return false;
    if (wanted[0] == own[0] && wanted[1] == own[1]) return true;
    r->on_host = wanted[0] == GO_DL_CPU && wanted[1] == 0;
    if (!r->on_host || (own[0] == GO_DL_CUDA && given(copy) && !r->copied))
        return PyErr_Format(PyExc_BufferError, OP ": the buffer is on %S, not on DLPack's device %R; copy it there",
                            self->handle.device, value);
    r->copied |= own[0] == GO_DL_CUDA;
    r->stream = GO_DL_NO_STREAM;
    return true;
}

PyObject *buffer_dlpack(Buffer *self, FAST_ARGS) {
    UNPACK(OP, 0, 0, "stream", "max_version", "dl_device", "copy");
    int64_t version[2] = {0};
    int copy = 0;
    Request r = {0};
    if (!read_stream(a[0], &r.stream) || (given(a[1]) && !read_pair(OP, "max_version", a[1], version)) ||
        (copy = flag(a[3])) < 0)
        return NULL;
    r.versioned = version[0] >= DL_MAJOR, r.copied = copy;
    if (given(a[2]) && !choose_device(self, a[2], a[3], &r)) return NULL;
    if (!r.copied) return make_capsule(self, &r);
    OWNED PyObject *clone = PyObject_CallFunctionObjArgs(package.clone, self, r.on_host ? Py_True : Py_False, NULL);
    return clone ? make_capsule((Buffer *)clone, &r) : NULL;
}

/* The answer depends only on the device and the kind of memory, and the last one is kept. */
PyObject *buffer_dlpack_device(Handle *self, PyObject *unused) {
    static struct {
        int64_t device, kind;
        PyObject *answer;
    } last;
    if (!usable(self) || !describe_buffer((Buffer *)self)) return NULL;
    int64_t device = ((Handle *)self->device)->id, kind = ((Buffer *)self)->kind, place[2];
    if (device != last.device || kind != last.kind) {
        PyObject *answer = read_device(self, place) ? Py_BuildValue("ii", (int)place[0], (int)place[1]) : NULL;
        if (!answer) return NULL;
        last.device = device, last.kind = kind;
        Py_XSETREF(last.answer, answer);
    }
    return Py_NewRef(last.answer);
}

/* The CUDA array interface has no deleter. Its consumer holds the Buffer, so that holds the export. */
PyObject *buffer_export_in_place(Buffer *self, PyObject *unused) {
    go_export_facts facts;
    if (!usable(&self->handle)) return NULL;
    int64_t status = open_export(&self->handle, GO_DL_LEGACY, any_library(self->handle.device), &facts);
    PyObject *export = wrap(&HandleType, status, NULL);
    if (!export) return NULL;
    if (self->export) Py_DECREF(export);
    else self->export = export;
    return Py_BuildValue("LNN", (long long)facts.address, PyBool_FromLong(facts.read_only),
                         PyBool_FromLong(facts.pending));
}

/* The view belongs to a NumPy array, which keeps the memory. */
static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
    view->obj = NULL;
    OWNED PyObject *array = PyObject_CallMethod(self, "_host_array", "O", PyExc_BufferError);
    return array ? PyObject_GetBuffer(array, view, flags) : -1;
}

PyBufferProcs buffer_protocol = {.bf_getbuffer = get_buffer};
