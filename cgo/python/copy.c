/* Fills and copies. */
#include "tag.h"

#define COPY "Stream.copy"

/* Returns a value as the bytes of one item. Go converts to the types that it knows, and NumPy to the rest. */
static PyObject *item_bytes(PyObject *item_type, PyObject *value) {
    go_argument tagged;
    char bytes[16];
    OWNED PyObject *kept = NULL;
    if (!tag_value(value, &tagged, &kept)) return NULL;
    OWNED PyObject *count = NULL;
    if (tagged.tag == GO_ARG_UNSUPPORTED &&
        (!(count = PyObject_CallOneArg(package.as_count, value)) || !tag_value(count, &tagged, &kept)))
        return NULL;
    int64_t length = go.PackItem(item_type_id(item_type), ADDRESS(&tagged), ADDRESS(bytes));
    if (length == GO_STATUS_MISS)
        return PyObject_CallFunctionObjArgs(package.item_bytes, PyTuple_GET_ITEM(item_type, 0), value, NULL);
    return checked(length) >= 0 ? PyBytes_FromStringAndSize(bytes, length) : NULL;
}

FUNCTION(item_bytes, VARARGS, "Returns a value as the bytes of one item.") {
    PyObject *item_type, *value;
    if (!PyArg_ParseTuple(args, "O!O", &PyTuple_Type, &item_type, &value) || !refuse_unless_loaded()) return NULL;
    return item_bytes(item_type, value);
}

static PyObject *fill(Handle *self, Wait *wait, Buffer *buffer, PyObject *value) {
    OWNED PyObject *pattern = item_bytes(buffer->item_type, value);
    if (!pattern) return NULL;
    int64_t bytes = ADDRESS(PyBytes_AS_STRING(pattern)), length = PyBytes_GET_SIZE(pattern);
    return none_from(ORDERED(self, QUEUE(wait, go.Fill(on, buffer->handle.id, bytes, length))));
}

static PyObject *fill_array(Handle *self, Wait *wait, PyObject *array, PyObject *value) {
    OWNED PyObject *buffer = import_array(wait->op, array, (PyObject *)self);
    if (buffer == Py_None) return wrong_type(wait->op, "buffer", "an xpuruntime.Buffer or another array", array);
    if (!buffer || !succeeded(fill(self, wait, (Buffer *)buffer, value))) return NULL;
    return PyObject_CallFunctionObjArgs(package.make_producer_wait, buffer, self, NULL);
}

PyObject *stream_fill(Handle *self, FAST_ARGS) {
    UNPACK("Stream.fill", 2, 2, "buffer", "value", "timeout");
    Wait wait;
    if (!usable(self) || !wait_begin(&wait, parameters.op, a[2])) return NULL;
    if (!Py_IS_TYPE(a[0], package.buffer)) return fill_array(self, &wait, a[0], a[1]);
    return usable((Handle *)a[0]) ? fill(self, &wait, (Buffer *)a[0], a[1]) : NULL;
}

static int64_t run_transfer(Wait *wait, go_transfer *t, PyObject *array);

static int64_t transfer_on(Handle *stream, Wait *wait, go_transfer *t, PyObject *array) {
    return ORDERED(stream, (t->stream = on, run_transfer(wait, t, array)));
}

/* Returns the id of an array's dtype if the array can be copied as it is, or else 0 and no exception.
 * The package's own function handles the rest, and explains what is wrong. */
static int64_t plain_array_type(PyObject *array, Buffer *buffer, bool written) {
    if (strcmp(Py_TYPE(array)->tp_name, "numpy.ndarray") != 0) return 0;
    OWNED PyObject *dtype = PyObject_GetAttr(array, interned.dtype);
    bool plain = dtype == PyTuple_GET_ITEM(buffer->item_type, 0);
    Py_buffer view;
    if (plain && written && (plain = PyObject_GetBuffer(array, &view, PyBUF_STRIDED) == 0)) PyBuffer_Release(&view);
    if (!plain) PyErr_Clear();
    return plain ? item_type_id(buffer->item_type) : 0;
}

PyObject *stream_copy(Handle *self, FAST_ARGS) {
    UNPACK(COPY, 2, 2, "dst", "src", "dst_region", "src_region", "timeout");
    if (!usable(self)) return NULL;
    if (Py_IS_TYPE(a[0], package.buffer) && Py_IS_TYPE(a[1], package.buffer) && !given(a[2]) && !given(a[3]) &&
        !given(a[4])) {
        Handle *dst = (Handle *)a[0], *src = (Handle *)a[1];
        if (!usable(dst) || !usable(src)) return NULL;
        return none_from(ORDERED(self, QUEUE(NULL, go.Copy(on, dst->id, 0, 0, src->id, 0, 0))));
    }
    bool upload = Py_IS_TYPE(a[0], package.buffer);
    Buffer *buffer = (Buffer *)a[upload ? 0 : 1];
    PyObject *array = a[upload ? 1 : 0];
    if (Py_IS_TYPE(buffer, package.buffer) && buffer->item_type && !given(a[2]) && !given(a[3])) {
        go_transfer t = {.way = upload ? GO_WAY_UPLOAD : GO_WAY_DOWNLOAD,
                         .buffer = buffer->handle.id,
                         .item_type = plain_array_type(array, buffer, !upload)};
        Wait wait;
        if (t.item_type && (!wait_begin(&wait, COPY, a[4]) || !usable(&buffer->handle))) return NULL;
        if (t.item_type) return none_from(transfer_on(self, &wait, &t, array));
    }
    PyObject *all[6] = {(PyObject *)self};
    for (int i = 0; i < 5; i++) all[1 + i] = a[i] ? a[i] : Py_None;
    return PyObject_Vectorcall(package.copy, all, 6, NULL);
}

FUNCTION(copy_region, VARARGS, "Queues a copy between regions of Buffers.") {
    Handle *stream, *dst, *src;
    Index to, from;
    Wait wait = {COPY};
    if (!PyArg_ParseTuple(args, "O!O!O&O!O&O&", &StreamType, &stream, &BufferType, &dst, read_index, &to, &BufferType,
                          &src, read_index, &from, read_timeout, &wait) ||
        !usable(stream) || !usable(dst) || !usable(src))
        return NULL;
    return none_from(ORDERED(stream, QUEUE(&wait, go.Copy(on, dst->id, ADDRESS(to.parts), to.count, src->id,
                                                          ADDRESS(from.parts), from.count))));
}

/* Asking for no format lets every dtype through, bfloat16 and datetimes too. */
static int64_t run_transfer(Wait *wait, go_transfer *t, PyObject *array) {
    bool into_array = t->way == GO_WAY_DOWNLOAD || t->way == GO_WAY_READ;
    Py_buffer view;
    if (PyObject_GetBuffer(array, &view, into_array ? PyBUF_STRIDED : PyBUF_STRIDED_RO) < 0) return -1;
    t->data = ADDRESS(view.buf), t->bytes = view.len, t->ndim = view.ndim;
    t->shape = ADDRESS(view.shape), t->strides = ADDRESS(view.strides);
    int64_t status = join(wait, WAIT_FOR(wait, go.Transfer(ADDRESS(t), wait->slice)));
    PyBuffer_Release(&view);
    return status;
}

FUNCTION(copy_array, VARARGS, "Copies between an array and a region of a Buffer.") {
    int upload;
    Handle *stream, *buffer;
    Index region;
    PyObject *array;
    long long item_type;
    Wait wait;
    if (!PyArg_ParseTuple(args, "spO!O!O&OLO&", &wait.op, &upload, &StreamType, &stream, &BufferType, &buffer,
                          read_index, &region, &array, &item_type, read_timeout, &wait) ||
        !usable(stream) || !usable(buffer))
        return NULL;
    go_transfer t = {.way = upload ? GO_WAY_UPLOAD : GO_WAY_DOWNLOAD,
                     .buffer = buffer->id,
                     .region = ADDRESS(region.parts),
                     .region_axes = region.count,
                     .item_type = item_type};
    return none_from(transfer_on(stream, &wait, &t, array));
}

FUNCTION(upload_new, VARARGS, "Returns a new Buffer with an array's contents.") {
    PyObject *chosen, *array, *item_type;
    long long array_type;
    Wait wait = {"to_device"};
    if (!PyArg_ParseTuple(args, "OOLO!O&", &chosen, &array, &array_type, &PyTuple_Type, &item_type, read_timeout,
                          &wait))
        return NULL;
    OWNED Handle *stream = resolve_stream(wait.op, chosen, NULL);
    if (!stream) return NULL;
    go_transfer t = {.way = GO_WAY_TO_DEVICE, .item_type = array_type};
    int64_t status = WITH_ONE_COLLECTION(transfer_on(stream, &wait, &t, array));
    return wrap_buffer(status, stream->device, item_type);
}

FUNCTION(read_into, VARARGS, "Waits for a Buffer's writers and copies it into an array.") {
    Buffer *buffer;
    PyObject *array;
    Wait wait;
    if (!PyArg_ParseTuple(args, "sO!OO&", &wait.op, &BufferType, &buffer, &array, read_timeout, &wait) ||
        !usable(&buffer->handle) || !wait_for_libraries(&wait, &buffer->handle))
        return NULL;
    OWNED Handle *current = innermost_stream();
    go_transfer t = {.way = GO_WAY_READ,
                     .stream = current ? current->id : 0,
                     .buffer = buffer->handle.id,
                     .item_type = item_type_id(buffer->item_type)};
    return none_from(run_transfer(&wait, &t, array));
}
