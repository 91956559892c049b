/* The hot methods of Event. */
#include "core.h"

static PyObject *event_init(Handle *self, FAST_ARGS) {
    UNPACK("Event", 0, 1, "enable_timing", "device", "interprocess");
    int timing = strict_flag("Event", "enable_timing", a[0]);
    int shared = timing < 0 ? -1 : strict_flag("Event", "interprocess", a[2]);
    if (shared < 0) return NULL;
    OWNED Handle *device = resolve_device(a[1]);
    return device ? none_from(adopt(self, WITHOUT_GIL(go.NewEvent(device->id, timing, shared)), (PyObject *)device))
                  : NULL;
}

PyObject *event_construct(PyObject *type, PyObject *const *args, size_t nargsf, PyObject *kwnames) {
    return construct(event_init, type, args, PyVectorcall_NARGS(nargsf), kwnames);
}

static int event_init_slot(PyObject *self, PyObject *args, PyObject *kwargs) {
    static PyMethodDef init = FAST_METHOD("__init__", event_init, NULL);
    return init_from_tuple(&init, self, args, kwargs);
}

static PyObject *event_record(Handle *self, FAST_ARGS) {
    UNPACK("Event.record", 0, 1, "stream");
    if (!usable(self)) return NULL;
    OWNED Handle *stream = resolve_stream(parameters.op, a[0], self->device);
    return stream ? none_from(ORDERED(stream, QUEUE(NULL, go.Record(on, self->id)))) : NULL;
}

static PyObject *event_query(Handle *self, PyObject *unused) {
    return usable(self) ? bool_from(WITHOUT_GIL(go.QueryEvent(self->id))) : NULL;
}

static PyObject *event_synchronize(Handle *self, FAST_ARGS) {
    UNPACK("Event.synchronize", 0, 1, "timeout");
    Wait wait;
    if (!wait_begin(&wait, parameters.op, a[0]) || !usable(self)) return NULL;
    return none_from(WAIT_FOR(&wait, go.SynchronizeEvent(self->id, wait.slice)));
}

PyTypeObject EventType = {
    HANDLE_TYPE("Event", Handle),
    .tp_doc = "Event(enable_timing=False, *, device=None, interprocess=False)\n--\n\n",
    .tp_init = event_init_slot,
    .tp_methods =
        (PyMethodDef[]){
            FAST_METHOD("record", event_record,
                        "record($self, /, stream=None)\n--\n\n"
                        "Marks the work queued so far on `stream`, by default its device's current one.\n\n"
                        "Recording again moves the mark. Waits that are already queued keep the old one."),
            {"query", (PyCFunction)event_query, METH_NOARGS,
             "query($self, /)\n--\n\n"
             "Returns whether the marked work is done. An event that was never recorded is."},
            FAST_METHOD("synchronize", event_synchronize,
                        "synchronize($self, /, timeout=None)\n--\n\n"
                        "Waits for the marked work, but for no callback.\n\n"
                        "After `timeout` seconds it raises `TimeoutError`."),
            {0},
        },
};
