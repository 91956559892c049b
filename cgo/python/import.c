/* Other libraries' arrays as Buffers. DLPack is read here, and the rest is the package's. */
#include "exchange.h"

static PyObject *all_keywords, *stream_keyword, *our_version;

bool import_init(void) {
    return (all_keywords = PyTuple_Pack(2, interned.stream, interned.max_version)) &&
           (stream_keyword = PyTuple_Pack(1, interned.stream)) &&
           (our_version = Py_BuildValue("ii", DL_MAJOR, DL_MINOR));
}

bool read_pair(const char *op, const char *name, PyObject *value, int64_t out[2]) {
    if (!PyTuple_Check(value) || PyTuple_GET_SIZE(value) != 2)
        return wrong_type(op, name, "a tuple of two integers", value);
    return read_integer(op, name, PyTuple_GET_ITEM(value, 0), &out[0]) &&
           read_integer(op, name, PyTuple_GET_ITEM(value, 1), &out[1]);
}

/* Returns a new reference to the stream that takes an array of a DLPack device, and sets *value to
 * what its producer is told. */
static Handle *stream_for(const char *op, PyObject *chosen, const int64_t device[2], int64_t *value) {
    Handle *stream = resolve_stream(op, chosen, NULL);
    if (!stream) return NULL;
    if ((*value = go.StreamForProducer(stream->id, device[0], device[1])) == GO_STATUS_MISS) {
        Py_DECREF(stream);
        stream = (Handle *)PyObject_CallFunction(package.stream_for_array, "sOLL", op, chosen ? chosen : Py_None,
                                                 (long long)device[0], (long long)device[1]);
        if (!stream) return NULL;
        *value = go.StreamForProducer(stream->id, device[0], device[1]);
    }
    if (checked(*value) < 0) Py_CLEAR(stream);
    return stream;
}

typedef struct {
    void *managed;
    OwnerKind kind;
    const Tensor *tensor;
    bool read_only;
} Contents;

static bool open_capsule(const char *op, PyObject *capsule, Contents *out) {
    if (PyCapsule_IsValid(capsule, LEGACY_CAPSULE)) {
        LegacyTensor *legacy = PyCapsule_GetPointer(capsule, LEGACY_CAPSULE);
        *out = (Contents){legacy, OWNER_LEGACY, &legacy->tensor, false};
    } else if (PyCapsule_IsValid(capsule, VERSIONED_CAPSULE)) {
        VersionedTensor *versioned = PyCapsule_GetPointer(capsule, VERSIONED_CAPSULE);
        if (versioned->major != DL_MAJOR)
            return PyErr_Format(PyExc_BufferError, "%s: the array came as DLPack %u.%u, not %d.x; upgrade xpuruntime",
                                op, versioned->major, versioned->minor, DL_MAJOR);
        *out = (Contents){versioned, OWNER_VERSIONED, &versioned->tensor, versioned->flags & DL_READ_ONLY};
    } else if (PyCapsule_IsValid(capsule, USED LEGACY_CAPSULE) || PyCapsule_IsValid(capsule, USED VERSIONED_CAPSULE)) {
        return PyErr_Format(PyExc_ValueError, "%s: the DLPack capsule was already consumed; pass the array itself", op);
    } else {
        return wrong_type(op, "what __dlpack__ returns", "a DLPack capsule", capsule);
    }
    const Tensor *t = out->tensor;
    if (t->ndim < 0 || t->ndim > GO_MAX_AXES || (t->ndim && !t->shape))
        return PyErr_Format(PyExc_ValueError, "%s: the array has no valid shape of %d axes; give at most %d", op,
                            t->ndim, GO_MAX_AXES);
    return true;
}

/* A capsule that is refused keeps its name, and so still calls the deleter itself. */
static PyObject *consume(PyObject *capsule, const Contents *c, Handle *stream, int64_t device_type, int64_t libraries) {
    const Tensor *t = c->tensor;
    int64_t strides[GO_MAX_AXES];
    for (int i = 0; t->strides && i < t->ndim; i++)
        if (__builtin_mul_overflow(t->strides[i], DL_BITS(t->dtype) / 8, &strides[i])) strides[i] = INT64_MAX;
    go_foreign_array array = {.address = t->data ? ADDRESS(t->data) + t->byte_offset : 0,
                              .device_type = device_type,
                              .libraries = libraries,
                              .read_only = c->read_only,
                              .shape = ADDRESS(t->shape),
                              .ndim = t->ndim,
                              .strides = t->strides ? ADDRESS(strides) : 0};
    bool legacy = c->kind == OWNER_LEGACY, taken = false;
    /* First, because what follows may let another thread at the capsule. */
    PyCapsule_SetName(capsule, legacy ? USED LEGACY_CAPSULE : USED VERSIONED_CAPSULE);
    OWNED PyObject *code = PyLong_FromUnsignedLong(t->dtype);
    OWNED PyObject *item_type = code ? PyObject_CallOneArg(package.dlpack_item_type, code) : NULL;
    PyObject *buffer = item_type ? import_with_owner(stream, &array, item_type, c->managed, c->kind, &taken) : NULL;
    if (!taken) PyCapsule_SetName(capsule, legacy ? LEGACY_CAPSULE : VERSIONED_CAPSULE);
    return buffer;
}

static PyObject *import_capsule(const char *op, PyObject *capsule, PyObject *chosen) {
    Contents contents;
    int64_t unused;
    if (!open_capsule(op, capsule, &contents)) return NULL;
    int64_t device[2] = {contents.tensor->device_type, contents.tensor->device_index};
    OWNED Handle *stream = stream_for(op, chosen, device, &unused);
    if (!stream || !open_capsule(op, capsule, &contents)) return NULL;
    return consume(capsule, &contents, stream, device[0], any_library(stream->device));
}

/* args holds a place, the array and the keywords' values. gpu is the index of one to make PyTorch's, or NULL. */
static PyObject *call_dlpack(PyObject **args, PyObject *keywords, PyObject *gpu) {
    if (!(args[0] = gpu)) return PyObject_VectorcallMethod(interned.__dlpack__, args + 1, 1, keywords);
    return PyObject_Vectorcall(package.dlpack_on_gpu, args, 2, keywords);
}

static PyObject *ask_for_capsule(PyObject *array, int64_t stream_value, PyObject *gpu) {
    if (stream_value == GO_PRODUCER_UNORDERED) stream_value = GO_DL_UNORDERED;
    OWNED PyObject *stream = stream_value == GO_DL_NO_STREAM ? Py_NewRef(Py_None) : PyLong_FromLongLong(stream_value);
    if (!stream) return NULL;
    PyObject *args[] = {NULL, array, stream, our_version};
    PyObject *capsule = call_dlpack(args, all_keywords, gpu);
    if (capsule || !PyErr_ExceptionMatches(PyExc_TypeError)) return capsule;
    PyErr_Clear(); /* a producer from before DLPack 1.0 */
    return call_dlpack(args, stream_keyword, gpu);
}

/* A producer orders the stream that it is given after its current one on the current GPU. */
static PyObject *ask_on_device(PyObject *array, int64_t stream_value, PyObject *device) {
    static int64_t gpus;
    int index = stream_value == GO_DL_NO_STREAM ? -1 : gpu_index(device);
    if (index >= 0 && UNLIKELY(gpus <= 0) && (gpus = checked(go.CountGPUs())) < 0) return NULL;
    if (index < 0 || gpus == 1) return ask_for_capsule(array, stream_value, NULL);
    int64_t id = ((Handle *)device)->id;
    OWNED PyObject *gpu = PyLong_FromLong(index);
    if (!gpu || checked(go.PushContext(id)) < 0) return NULL;
    PyObject *capsule = ask_for_capsule(array, stream_value, gpu);
    ignore(go.PopContext(id));
    return capsule;
}

/* PyTorch says that a tensor is pinned only when asked, and not in the capsule. */
static bool check_same_device(const char *op, const Tensor *t, const int64_t said[2]) {
    bool same = t->device_type == said[0] ? said[0] != GO_DL_CUDA || t->device_index == said[1]
                                          : said[0] == GO_DL_PINNED && t->device_type == GO_DL_CPU;
    if (!same)
        PyErr_Format(PyExc_BufferError,
                     "%s: the array's capsule is not on the device that __dlpack_device__ named; "
                     "pass a copy",
                     op);
    return same;
}

/* NumPy refuses some dtypes that a Buffer can hold, so the package may know another way. */
static PyObject *import_refused(PyObject *array, Handle *stream) {
    OWNED PyObject *type = NULL, *error = NULL, *traceback = NULL;
    PyErr_Fetch(&type, &error, &traceback);
    OWNED PyObject *buffer = PyObject_CallFunctionObjArgs(package.import_ndarray, array, stream, NULL);
    if (buffer != Py_None) return Py_XNewRef(buffer);
    PyErr_Restore(Py_XNewRef(type), Py_XNewRef(error), Py_XNewRef(traceback));
    return NULL;
}

static bool protect_immutable(PyObject *array, Contents *contents) {
    OWNED PyObject *immutable = PyObject_CallOneArg(package.is_immutable, (PyObject *)Py_TYPE(array));
    contents->read_only |= immutable == Py_True;
    return immutable;
}

static PyObject *import_dlpack(const char *op, PyObject *array, PyObject *place, PyObject *chosen) {
    int64_t device[2], stream_value;
    Contents contents;
    OWNED Handle *stream = NULL;
    if (!read_pair(op, "what __dlpack_device__ returns", place, device) ||
        !(stream = stream_for(op, chosen, device, &stream_value)))
        return NULL;
    int64_t libraries = libraries_of_producer(array, stream->device);
    bool ready = libraries >= 0 && spare_producer(libraries, stream->device, &stream_value);
    PyObject *capsule = ready ? ask_on_device(array, stream_value, stream->device) : NULL, *buffer = NULL;
    if (!capsule && PyErr_ExceptionMatches(PyExc_BufferError)) buffer = import_refused(array, stream);
    else if (capsule && open_capsule(op, capsule, &contents) && check_same_device(op, contents.tensor, device) &&
             (libraries || protect_immutable(array, &contents)))
        buffer = consume(capsule, &contents, stream, device[0], libraries);
    KEEPING_ERROR(Py_XDECREF(capsule)); /* a producer's destructor may run Python */
    return buffer;
}

/* No protocol tells of a mask, or of a negation that the producer has put off. Returns the array to
 * import, or None for what only looks like one. */
static PyObject *check_array(const char *op, PyObject *array) {
    PyObject *check = PyObject_CallOneArg(package.check_for, (PyObject *)Py_TYPE(array));
    if (check == Py_None || check == Py_False) Py_SETREF(check, Py_NewRef(check == Py_None ? array : Py_None));
    else if (check) Py_SETREF(check, PyObject_CallFunction(check, "sO", op, array));
    return check;
}

static PyObject *import_checked(const char *op, PyObject *array, PyObject *stream) {
    OWNED PyObject *ask = PyObject_GetAttr(array, interned.__dlpack_device__);
    if (!ask) {
        if (!PyErr_ExceptionMatches(PyExc_AttributeError)) return NULL;
        PyErr_Clear();
        return PyObject_CallFunction(package.import_cuda_array, "sOO", op, array, stream ? stream : Py_None);
    }
    OWNED PyObject *place = PyObject_CallNoArgs(ask);
    return place ? import_dlpack(op, array, place, stream) : NULL;
}

PyObject *import_array(const char *op, PyObject *array, PyObject *stream) {
    if (Py_IS_TYPE(array, package.buffer)) return Py_NewRef(array);
    if (PyCapsule_CheckExact(array)) return import_capsule(op, array, stream);
    if (PyType_Check(array)) Py_RETURN_NONE; /* it has its instances' methods */
    PyObject *checked = check_array(op, array);
    if (checked && checked != Py_None) Py_SETREF(checked, import_checked(op, checked, stream));
    return checked;
}

FUNCTION(asbuffer, FAST,
         "asbuffer($module, /, obj, *, stream=None)\n--\n\n"
         "Returns a Buffer over another library's C-contiguous array, with no copy.\n\n"
         "`launch`, `copy` and `fill` call it for you. Every stream that uses the Buffer follows the\n"
         "producer's pending work. The array's memory is kept until the last Buffer, graph and queued\n"
         "operation is done with it. Imports that overlap, and our own memory coming back, count as\n"
         "the same bytes for waits, overlap checks and graphs. An import of a read-only array, or of JAX's,\n"
         "refuses writes. bfloat16 and the float8 types need the extra `ml-dtypes`.\n"
         "\n"
         "The first import starts one daemon thread, which lets go of arrays whose work ends while the\n"
         "program makes no call.\n"
         "\n"
         "Args:\n"
         "    obj: Offers DLPack or the CUDA array interface, or is a DLPack capsule. A bare capsule\n"
         "        does not show PyTorch's negative bit, so pass the tensor itself.\n"
         "    stream: Follows the producer at once. By default the current one of the array's device.\n"
         "\n"
         "Raises:\n"
         "    ValueError: The array is not in C order, is masked, has the other byte order, or has\n"
         "        PyTorch's negative or conjugate bit.\n"
         "    TypeError: It offers neither protocol, or its dtype is a vector or less than a byte. Or it\n"
         "        is in ordinary host memory, and `stream` is a GPU's.\n"
         "    BufferError: The producer refuses, as PyTorch does for a tensor that requires a gradient.") {
    UNPACK("asbuffer", 1, 1, "obj", "stream");
    if (given(a[1]) && id_of(parameters.op, "stream", a[1], package.stream) < 0) return NULL;
    PyObject *buffer = import_array(parameters.op, a[0], a[1]);
    if (buffer != Py_None) return buffer;
    Py_DECREF(buffer);
    return PyErr_Format(PyExc_TypeError,
                        "asbuffer: a %s offers neither DLPack nor the CUDA array interface; copy it with to_device",
                        Py_TYPE(a[0])->tp_name);
}

FUNCTION(try_import, VARARGS, "Like asbuffer, but returns None for what is no array.") {
    const char *op;
    PyObject *array, *stream;
    return PyArg_ParseTuple(args, "sOO", &op, &array, &stream) ? import_array(op, array, stream) : NULL;
}
