/* Buffer's facts and views. */
#include "core.h"

const char *const kind_names[] = {
    [GO_KIND_DEVICE] = "device", [GO_KIND_PINNED] = "pinned", [GO_KIND_MANAGED] = "managed"};

PyObject *resolve_item_type(PyObject *dtype) {
    PyObject *known = PyDict_GetItemWithError(package.item_types, dtype);
    if (known) return Py_NewRef(known);
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_TypeError)) return NULL;
    PyErr_Clear(); /* a list of fields has no hash */
    return PyObject_CallOneArg(package.item_type, dtype);
}

PyObject *wrap_buffer(int64_t status, PyObject *device, PyObject *item_type) {
    PyObject *buffer = wrap(package.buffer, status, device);
    if (buffer) ((Buffer *)buffer)->item_type = Py_NewRef(item_type);
    return buffer;
}

static void buffer_dealloc(PyObject *object) {
    Buffer *self = (Buffer *)object;
    OWNED PyObject *item_type = self->item_type, *shape = self->shape, *family = self->family; /* they outlive the id */
    Py_CLEAR(self->export);
    handle_dealloc(object);
}

static PyObject *buffer_family(Buffer *self, void *unused) { return lazy_set(&self->family); }

static PyObject *wrap_view(int64_t status, Buffer *base, PyObject *item_type) {
    PyObject *view = wrap_buffer(status, base->handle.device, item_type);
    if (view && !(((Buffer *)view)->family = buffer_family(base, NULL))) Py_CLEAR(view);
    return view;
}

/* Most buffers are only passed on, so their facts are fetched when first asked for. */
bool describe_buffer(Buffer *self) {
    go_buffer_facts facts;
    if (self->shape) return true;
    if (!usable(&self->handle) || checked(go.DescribeBuffer(self->handle.id, ADDRESS(&facts))) < 0) return false;
    PyObject *shape = PyTuple_New(facts.ndim);
    for (int64_t i = 0; shape && i < facts.ndim; i++) {
        PyObject *extent = PyLong_FromLongLong(facts.shape[i]);
        if (!extent || PyTuple_SetItem(shape, i, extent) < 0) Py_CLEAR(shape);
    }
    if (!shape) return false;
    self->kind = facts.kind, self->size = facts.size, self->bytes = facts.bytes, self->is_variable = facts.is_variable;
    Py_XSETREF(self->shape, shape);
    return true;
}

#define FACT(name, value) \
    static PyObject *buffer_##name(Buffer *self, void *unused) { return describe_buffer(self) ? value : NULL; }
FACT(shape, Py_NewRef(self->shape))
FACT(ndim, PyLong_FromSsize_t(PyTuple_GET_SIZE(self->shape)))
FACT(size, PyLong_FromLongLong(self->size))
FACT(nbytes, PyLong_FromLongLong(self->bytes))
FACT(is_variable, PyBool_FromLong(self->is_variable))
FACT(kind, PyUnicode_InternFromString(kind_names[self->kind]))

static PyObject *buffer_dtype(Buffer *self, void *unused) {
    return initialized_field(&self->handle, self->item_type ? PyTuple_GET_ITEM(self->item_type, 0) : NULL);
}

static PyObject *buffer_ptr(Handle *self, void *unused) {
    if (!usable(self)) return NULL;
    int64_t address = go.BufferAddress(self->id, 0);
    address =
        address == GO_STATUS_PENDING ? WITHOUT_GIL(go.BufferAddress(self->id, GO_LONGEST_SLICE)) : checked(address);
    return address < 0 ? NULL : PyLong_FromLongLong(address);
}

static PyObject *buffer_closed(Handle *self, void *unused) {
    return usable(self) ? bool_from(checked(go.IsClosed(self->id))) : NULL;
}

static PyObject *buffer_free(Handle *self, PyObject *unused) {
    if (!usable(self) || checked(go.Close(self->id)) < 0) return NULL;
    release_import_owners();
    Py_RETURN_NONE;
}

static PyObject *buffer_span(Handle *self, PyObject *unused) {
    go_extent extent;
    if (!usable(self) || checked(go.BufferExtent(self->id, ADDRESS(&extent))) < 0) return NULL;
    return Py_BuildValue("LL", (long long)extent.start, (long long)extent.end);
}

static PyObject *buffer_window(Handle *self, FAST_ARGS) {
    UNPACK("Buffer", 3, 3, "offset", "shape", "dtype");
    OWNED PyObject *item_type = NULL;
    int64_t offset, ndim, shape[GO_MAX_AXES];
    if (!usable(self) || !read_integer(parameters.op, "offset", a[0], &offset) ||
        (ndim = read_integers(parameters.op, "shape", a[1], shape, GO_MAX_AXES)) < 0 ||
        !(item_type = resolve_item_type(a[2])))
        return NULL;
    int64_t status = checked(go.Window(self->id, offset, ADDRESS(shape), ndim, item_type_id(item_type)));
    return wrap_view(status, (Buffer *)self, item_type);
}

static PyObject *buffer_subscript(Buffer *self, PyObject *value) {
    Index index;
    if (!read_index(value, &index) || !usable(&self->handle)) return NULL;
    return wrap_view(checked(go.Index(self->handle.id, ADDRESS(index.parts), index.count)), self, self->item_type);
}

static PyObject *buffer_reshape(Buffer *self, PyObject *new_shape) {
    int64_t shape[GO_MAX_AXES];
    int64_t ndim = read_integers("Buffer.reshape", "shape", new_shape, shape, GO_MAX_AXES);
    if (ndim < 0 || !usable(&self->handle)) return NULL;
    int64_t status = checked(go.Reshape(self->handle.id, ADDRESS(shape), ndim));
    return wrap_view(status, self, self->item_type);
}

FUNCTION(adopt_buffer, VARARGS, "Returns a Buffer that owns an id: a new one of a Device, or a view of a Buffer.") {
    long long id;
    PyObject *home, *item_type;
    if (!PyArg_ParseTuple(args, "LO!O!", &id, &HandleType, &home, &PyTuple_Type, &item_type)) return NULL;
    if (PyObject_TypeCheck(home, &BufferType)) return wrap_view(checked(id), (Buffer *)home, item_type);
    return wrap_buffer(checked(id), home, item_type);
}

FUNCTION(resolve_item_type, O, "Returns the ItemType of a dtype.") { return resolve_item_type(argument); }

PyTypeObject BufferType = {
    HANDLE_TYPE("Buffer", Buffer),
    .tp_dealloc = buffer_dealloc,
    .tp_as_buffer = &buffer_protocol,
    .tp_methods =
        (PyMethodDef[]){
            {"free", (PyCFunction)buffer_free, METH_NOARGS,
             "free($self, /)\n--\n\n"
             "Closes this buffer, and its views too if it is the one that was allocated.\n\n"
             "It does not wait for queued work, and may be called twice. That work, graphs, host\n"
             "views and other libraries keep the memory until they are done with it."},
            FAST_METHOD(
                "__dlpack__", buffer_dlpack,
                "__dlpack__($self, /, *, stream=None, max_version=None, dl_device=None, copy=None)\n--\n\n"
                "Returns a DLPack capsule, and makes the consumer's `stream` wait for the work on these bytes.\n\n"
                "Args:\n"
                "    stream: A handle, which must outlive the consumer's array; CuPy's is kept for you. 0, 1 and 2\n"
                "        order the legacy stream, and with it each thread's default one. So does None, which\n"
                "        waits on the host for memory that the host can read. -1 orders nothing.\n"
                "    max_version: The newest DLPack version that the consumer reads.\n"
                "    dl_device: `(1, 0)` asks for the bytes on the host, which copies a GPU's.\n"
                "    copy: If true, the capsule holds a copy."),
            {"__dlpack_device__", (PyCFunction)buffer_dlpack_device, METH_NOARGS,
             "__dlpack_device__($self, /)\n--\n\nReturns DLPack's device type and index."},
            {"_export_in_place", (PyCFunction)buffer_export_in_place, METH_NOARGS,
             "Exports to the legacy stream. Returns the address, and whether it is read-only and has work pending."},
            {"_span", (PyCFunction)buffer_span, METH_NOARGS,
             "Returns where it starts and ends, which unlike `ptr` does not count as giving the address out."},
            FAST_METHOD("_window", buffer_window, "Returns a view that starts at a byte offset."),
            {"__getitem__", (PyCFunction)buffer_subscript, METH_O,
             "__getitem__($self, index, /)\n--\n\nReturns a view of contiguous items, as NumPy indexes them."},
            {"_reshape", (PyCFunction)buffer_reshape, METH_O, NULL},
            {0},
        },
    .tp_getset =
        (PyGetSetDef[]){
            {"shape", (getter)buffer_shape, NULL, "The extent of each axis."},
            {"ndim", (getter)buffer_ndim, NULL, "The number of axes."},
            {"size", (getter)buffer_size, NULL, "The number of items."},
            {"nbytes", (getter)buffer_nbytes, NULL, "The size in bytes."},
            {"kind", (getter)buffer_kind, NULL, "\"device\", \"pinned\" or \"managed\"."},
            {"dtype", (getter)buffer_dtype, NULL,
             "The numpy.dtype of its items. bfloat16 and float8 need the extra `ml-dtypes`."},
            {"ptr", (getter)buffer_ptr, NULL,
             "The address of its first byte.\n\n"
             "An address does not keep the buffer alive. Keep the buffer until the work that uses the\n"
             "address is queued, or list it in that work's `reads` or `writes`."},
            {"_is_variable", (getter)buffer_is_variable},
            {"_family", (getter)buffer_family},
            {"_closed", (getter)buffer_closed},
            {0},
        },
};
