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
    return event < 0 || ORDERED(self, QUEUE(NULL, go.Record(on, event))) < 0 ? NULL : Py_NewRef(a[0]);
}

static PyObject *wait_for(Handle *self, const Parameters *parameters, PyObject *argument, PyTypeObject *type) {
    int64_t target = usable(self) ? id_of(parameters->op, parameters->names[0], argument, type) : -1;
    return target < 0 ? NULL : none_from(ORDERED(self, WITHOUT_GIL(go.WaitFor(on, target))));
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
     "query($self, /)\n--\n\n"
     "Returns whether all the work queued so far is done, without waiting."},
    FAST_METHOD("synchronize", stream_synchronize,
                "synchronize($self, /, timeout=None)\n--\n\n"
                "Waits for the work and the `when_done` callbacks queued so far.\n\n"
                "Like every wait, it lets other threads run and answers Ctrl-C.\n\n"
                "Raises:\n"
                "    TimeoutError: `timeout` seconds have passed. The work goes on, and you may wait again.\n"
                "    CudaError: A kernel on this device has faulted.\n"
                "    CaptureError: The stream is capturing, or this thread is and its mode is not \"relaxed\"."),
    FAST_METHOD("_wait_for_work", stream_wait_for_work, "Like synchronize, but not for callbacks."),
    FAST_METHOD("record_event", stream_record_event,
                "record_event($self, /, event=None)\n--\n\n"
                "Records `event`, or a new one, after the work queued so far, and returns it."),
    FAST_METHOD("wait_event", stream_wait_event,
                "wait_event($self, /, event)\n--\n\n"
                "Makes later work wait, on the device, for the event's latest record.\n\n"
                "The event may be of any device. The host waits only while another thread is copying an\n"
                "array on this stream."),
    FAST_METHOD("wait_stream", stream_wait_stream,
                "wait_stream($self, /, other)\n--\n\n"
                "Makes later work wait for what `other`, of any device, has queued so far.\n\n"
                "A stream that waits for a capturing one joins that capture."),
    FAST_METHOD("wait_gate", stream_wait_gate,
                "wait_gate($self, /, gate)\n--\n\n"
                "Holds later work back until the gate opens.\n\n"
                "Raises:\n"
                "    CaptureError: The stream is capturing. Wait on the gate before the replay instead."),
    FAST_METHOD("launch", stream_launch,
                "launch($self, kernel, grid, block, /, *args, shared_mem=0, cooperative=None, cluster=None, "
                "reads=(), writes=(), timeout=None)\n--\n\n"
                "Queues a kernel.\n\n"
                "Args:\n"
                "    kernel: The Kernel to run.\n"
                "    grid: The blocks, as an int or a tuple of up to three. With a 0 nothing runs, though\n"
                "        the arguments are checked.\n"
                "    block: The threads of each block, likewise.\n"
                "    *args: Buffers, other libraries' arrays, numbers, `Param`s and so on, which the\n"
                "        kernel's signature checks and converts. A `const T*` counts as a read of its\n"
                "        buffer, and any other pointer as a write.\n"
                "    shared_mem: Bytes of dynamic shared memory, up to `Device.max_shared_memory`.\n"
                "    cooperative: Whether all the blocks must be resident at once. None chooses that if\n"
                "        the kernel synchronizes its grid.\n"
                "    cluster: The blocks in each cluster, which must divide `grid`.\n"
                "    reads: Buffers that the kernel only reads, and reaches by an address in an integer,\n"
                "        a struct or a table. Listing them keeps them alive, and lets more work overlap\n"
                "        if the two lists have every buffer that the table was given.\n"
                "    writes: Those that it may write.\n"
                "    timeout: The most seconds to wait for room in a full stream.\n\n"
                "Raises:\n"
                "    TypeError: An argument does not match its parameter, or their number is wrong.\n"
                "    OverflowError: A number does not fit its parameter.\n"
                "    ValueError: A size is out of range, or a buffer is misaligned or on another device."),
    FAST_METHOD("fill", stream_fill,
                "fill($self, /, buffer, value, *, timeout=None)\n--\n\n"
                "Queues setting every item of a Buffer, or of another library's array, to `value`.\n\n"
                "A number is converted as a kernel's argument is, so it must fit the dtype."),
    FAST_METHOD("copy", stream_copy,
                "copy($self, /, dst, src, *, dst_region=None, src_region=None, timeout=None)\n--\n\n"
                "Copies between Buffers, of any kind and device, and NumPy arrays of any layout.\n\n"
                "Between Buffers the copy is only queued. From an array, the call returns once the array\n"
                "may be changed again; into an array, once it holds the data. Those two take their turn in\n"
                "the stream, so they may wait for its earlier work, and they cannot be captured. Go through\n"
                "a pinned Buffer to avoid both.\n\n"
                "Another library's array counts as a Buffer, unless a GPU's stream gets one in host memory.\n\n"
                "Args:\n"
                "    dst: Where to write.\n"
                "    src: What to read. The two regions have one shape and dtype, and share no byte.\n"
                "    dst_region: The part of `dst` to write, as a NumPy index of slices, integers and\n"
                "        `...`, such as `np.s_[..., -1]`. It need not be contiguous. A Buffer's steps\n"
                "        must be positive.\n"
                "    src_region: The same for `src`.\n"
                "    timeout: The most seconds to wait. A copy of an array that is cut short may have\n"
                "        moved some of its bytes.\n\n"
                "Raises:\n"
                "    TypeError: The dtypes differ. A copy converts nothing.\n"
                "    ValueError: The shapes differ, the regions overlap, or an array has masked items."),
    {"close", (PyCFunction)stream_close, METH_NOARGS,
     "close($self, /)\n--\n\n"
     "Releases the stream, as dropping it does. Its queued work still runs, and is not waited for.\n\n"
     "It may be called twice, and the default stream ignores it.\n\n"
     "Raises:\n"
     "    CaptureError: The stream is capturing."},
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
