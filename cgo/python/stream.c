/* The hot methods of Stream. */
#include "core.h"

static PyObject *stream_init(Handle *self, FAST_ARGS) {
    UNPACK("Stream", 0, 2, "priority", "non_blocking", "device", "name");
    int64_t priority = 0;
    int non_blocking;
    const char *name = NULL;
    Py_ssize_t length = 0;
    if ((a[0] && !read_integer("Stream", "priority", a[0], &priority)) ||
        (non_blocking = strict_flag("Stream", "non_blocking", a[1])) < 0)
        return NULL;
    if (a[0] && PyBool_Check(a[0])) /* Stream(True) is meant as non_blocking */
        return wrong_type("Stream", "priority", "an integer (non_blocking is the second argument)", a[0]);
    if (given(a[3])) {
        if (!PyUnicode_Check(a[3])) return wrong_type("Stream", "name", "a str or None", a[3]);
        if (!(name = PyUnicode_AsUTF8AndSize(a[3], &length))) return NULL;
    }
    OWNED Handle *device = resolve_device(a[2]);
    if (!device) return NULL;
    int64_t status = WITHOUT_GIL(go.NewStream(device->id, priority, non_blocking, ADDRESS(name), length));
    return none_from(adopt(self, status, (PyObject *)device));
}

PyObject *stream_construct(PyObject *type, PyObject *const *args, size_t nargsf, PyObject *kwnames) {
    return construct(stream_init, type, args, PyVectorcall_NARGS(nargsf), kwnames);
}

static int stream_init_slot(PyObject *self, PyObject *args, PyObject *kwargs) {
    static PyMethodDef init = FAST_METHOD("__init__", stream_init, NULL);
    return init_from_tuple(&init, self, args, kwargs);
}

static PyObject *stream_query(Handle *self, PyObject *unused) {
    return usable(self) ? bool_from(WITHOUT_GIL(go.QueryStream(self->id))) : NULL;
}

static inline PyObject *synchronize(Handle *self, bool with_callbacks, FAST_ARGS) {
    UNPACK("Stream.synchronize", 0, 1, "timeout");
    Wait wait;
    if (!wait_begin(&wait, parameters.op, a[0]) || !usable(self)) return NULL;
    PyObject *callbacks = ((Stream *)self)->callbacks;
    if (UNLIKELY(with_callbacks && callbacks && PySet_GET_SIZE(callbacks)))
        return PyObject_CallMethod((PyObject *)self, "_synchronize_with_callbacks", "(O)", a[0] ? a[0] : Py_None);
    return none_from(WAIT_FOR(&wait, go.SynchronizeStream(self->id, wait.slice)));
}

static PyObject *stream_synchronize(Handle *self, FAST_ARGS) { return synchronize(self, true, args, nargs, kwnames); }
static PyObject *stream_wait_for_work(Handle *self, FAST_ARGS) {
    return synchronize(self, false, args, nargs, kwnames);
}

static PyObject *stream_callbacks(Stream *self, void *unused) { return lazy_set(&self->callbacks); }

static int stream_share_callbacks(Stream *self, PyObject *value, void *unused) {
    if (!value || !PySet_Check(value)) return PyErr_Format(PyExc_TypeError, "a stream's callbacks are a set"), -1;
    Py_XSETREF(self->callbacks, Py_NewRef(value));
    return 0;
}

static void stream_dealloc(PyObject *self) {
    Py_CLEAR(((Stream *)self)->callbacks);
    handle_dealloc(self);
}

static PyObject *stream_record_event(Handle *self, FAST_ARGS) {
    UNPACK("Stream.record_event", 0, 1, "event");
    if (!usable(self)) return NULL;
    if (!given(a[0])) return wrap(package.event, WITHOUT_GIL(go.Record(self->id, 0)), self->device);
    int64_t event = id_of(parameters.op, "event", a[0], package.event);
    return event < 0 || QUEUE(NULL, go.Record(self->id, event)) < 0 ? NULL : Py_NewRef(a[0]);
}

static PyObject *wait_for(Handle *self, const Parameters *parameters, PyObject *argument, PyTypeObject *type) {
    int64_t target = usable(self) ? id_of(parameters->op, parameters->names[0], argument, type) : -1;
    return target < 0 ? NULL : none_from(WITHOUT_GIL(go.WaitFor(self->id, target)));
}

static PyObject *stream_wait_event(Handle *self, FAST_ARGS) {
    UNPACK("Stream.wait_event", 1, 1, "event");
    return wait_for(self, &parameters, a[0], package.event);
}

static PyObject *stream_wait_stream(Handle *self, FAST_ARGS) {
    UNPACK("Stream.wait_stream", 1, 1, "other");
    return wait_for(self, &parameters, a[0], package.stream);
}

static PyObject *stream_wait_gate(Handle *self, FAST_ARGS) {
    UNPACK("Stream.wait_gate", 1, 1, "gate");
    return wait_for(self, &parameters, a[0], package.gate);
}

static PyObject *stream_close(Handle *self, PyObject *unused) {
    if (!usable(self) || WITHOUT_GIL(go.Close(self->id)) < 0) return NULL;
    ((Stream *)self)->closed = go.IsClosed(self->id) > 0;
    Py_RETURN_NONE;
}

static PyObject *stream_enter(Handle *self, PyObject *unused) {
    if (!usable(self)) return NULL;
    if (((Stream *)self)->closed)
        return PyErr_Format(package.ClosedError, "with stream: the stream is closed; make a new one");
    return scope_enter((PyObject *)self, self);
}

static PyObject *stream_is_capturing(Handle *self, void *unused) {
    return usable(self) ? bool_from(checked(go.IsCapturing(self->id))) : NULL;
}

static PyMethodDef methods[] = {
    {"query", (PyCFunction)stream_query, METH_NOARGS,
     "query($self, /)\n--\n\nReturns whether all the work queued so far is done."},
    FAST_METHOD("synchronize", stream_synchronize,
                "synchronize($self, /, timeout=None)\n--\n\nWaits for the work and the callbacks queued so far."),
    FAST_METHOD("_wait_for_work", stream_wait_for_work, "Like synchronize, but not for callbacks."),
    FAST_METHOD("record_event", stream_record_event,
                "record_event($self, /, event=None)\n--\n\n"
                "Records `event`, or a new one, after the work queued so far, and returns it."),
    FAST_METHOD("wait_event", stream_wait_event,
                "wait_event($self, /, event)\n--\n\n"
                "Makes later work wait for the event's latest record."),
    FAST_METHOD("wait_stream", stream_wait_stream,
                "wait_stream($self, /, other)\n--\n\n"
                "Makes later work wait for what `other` has queued so far."),
    FAST_METHOD("wait_gate", stream_wait_gate,
                "wait_gate($self, /, gate)\n--\n\nHolds later work back until the gate opens."),
    FAST_METHOD("launch", stream_launch,
                "launch($self, kernel, grid, block, /, *args, shared_mem=0, cooperative=None, cluster=None, "
                "reads=(), writes=(), timeout=None)\n--\n\n"
                "Queues a kernel. Its own signature checks and converts `args`.\n\n"
                "`grid` and `block` are an int or up to three, and `shared_mem` is in bytes. `reads`\n"
                "and `writes` list Buffers that the kernel reaches without being handed them.\n\n"
                "A `cooperative` launch has all its blocks resident at once, and None chooses it if the\n"
                "kernel synchronizes its grid. `cluster` is the blocks in each cluster, and divides `grid`."),
    FAST_METHOD("fill", stream_fill,
                "fill($self, /, buffer, value, *, timeout=None)\n--\n\n"
                "Queues setting every item to `value`, which must fit the buffer's dtype."),
    FAST_METHOD("copy", stream_copy,
                "copy($self, /, dst, src, *, dst_region=None, src_region=None, timeout=None)\n--\n\n"
                "Copies between Buffers, of any device, and NumPy arrays of equal shape and dtype.\n\n"
                "A region has slices, integers and `...`. Between Buffers the copy is only queued. From an\n"
                "array the call returns once the array may be changed; into one, once the data is there.\n"
                "Another library's array counts as a Buffer, unless a GPU's stream gets one in host memory."),
    {"close", (PyCFunction)stream_close, METH_NOARGS,
     "close($self, /)\n--\n\nGives the stream up without waiting. Its queued work still runs."},
    {"__enter__", (PyCFunction)stream_enter, METH_NOARGS, NULL},
    {"__exit__", (PyCFunction)(void (*)(void))scope_exit, METH_FASTCALL, NULL},
    {0},
};

PyTypeObject StreamType = {
    HANDLE_TYPE("Stream", Stream),
    .tp_doc = "Stream(priority=0, non_blocking=False, *, device=None, name=None)\n--\n\n",
    .tp_init = stream_init_slot,
    .tp_dealloc = stream_dealloc,
    .tp_methods = methods,
    .tp_members =
        (PyMemberDef[]){
            {"_closed", T_BOOL, offsetof(Stream, closed), READONLY},
            {0},
        },
    .tp_getset =
        (PyGetSetDef[]){
            {"is_capturing", (getter)stream_is_capturing, NULL, "Whether its work goes into a graph."},
            {"_callbacks", (getter)stream_callbacks, (setter)stream_share_callbacks},
            {0},
        },
};
