/* The hot method of GraphCapture. */
#include "core.h"

typedef struct {
    Handle handle;       /* keeps the stream given at creation, if any */
    char has_frameworks; /* a replay has more to do, in Python */
    bool asks;           /* a replay has needed the libraries' current streams */
} Graph;

static PyObject *graph_launch(Graph *self, FAST_ARGS) {
    UNPACK("GraphCapture.replay", 0, 1, "stream", "timeout");
    Wait wait;
    if (!usable(&self->handle) || !wait_begin(&wait, parameters.op, a[1])) return NULL;
    OWNED Handle *stream = resolve_stream(parameters.op, given(a[0]) ? a[0] : self->handle.kept, self->handle.device);
    if (!stream) return NULL;
    OWNED Handle *current = given(a[0]) || !self->handle.kept ? NULL : innermost_stream();
    Handle *chosen = current && current != stream && go.IsCapturing(current->id) > 0 ? current : stream;
    int tries = 0;
    int64_t status = ORDERED_ASKING(chosen, self->asks, (tries++, QUEUE(&wait, go.Replay(self->handle.id, on))));
    self->asks |= tries > 1;
    return none_from(status);
}

static PyObject *graph_launch_as(Graph *self, PyObject *args) {
    const char *ordering;
    Py_ssize_t size;
    Wait wait = {"GraphCapture.replay"};
    if (!PyArg_ParseTuple(args, "y#O&", &ordering, &size, read_timeout, &wait) || !usable(&self->handle)) return NULL;
    if (size != sizeof(go_ordering)) return PyErr_Format(PyExc_ValueError, "GraphCapture.replay: that is no ordering");
    return none_from(QUEUE(&wait, go.Replay(self->handle.id, ADDRESS(ordering))));
}

static PyObject *graph_replay(Graph *self, FAST_ARGS) {
    if (!self->has_frameworks) return graph_launch(self, args, nargs, kwnames);
    OWNED PyObject *method = PyObject_GetAttrString((PyObject *)self, "_replay_with_frameworks");
    return method ? PyObject_Vectorcall(method, args, nargs, kwnames) : NULL;
}

PyTypeObject GraphType = {
    HANDLE_TYPE("Graph", Graph),
    .tp_methods =
        (PyMethodDef[]){
            FAST_METHOD("replay", graph_replay,
                        "replay($self, /, stream=None, *, timeout=None)\n--\n\n"
                        "Queues the graph's work. Replays of one graph run one after another, on any streams.\n\n"
                        "Inside another capture the nodes are copied into that graph. They share this one's\n"
                        "buffers and `Param`s, and a later `replace` on this one does not reach them.\n\n"
                        "Args:\n"
                        "    stream: By default the one given at creation, else the current one.\n"
                        "    timeout: The most seconds to wait for room in a full stream.\n\n"
                        "Raises:\n"
                        "    CaptureError: The graph is not ready."),
            FAST_METHOD("_launch", graph_launch, "The part of replay that Go does."),
            {"_launch_as", (PyCFunction)graph_launch_as, METH_VARARGS, "That, for the result of `ordering`."},
            {0},
        },
    .tp_members =
        (PyMemberDef[]){
            {"_replay_stream", T_OBJECT, offsetof(Handle, kept)},
            {"_has_frameworks", T_BOOL, offsetof(Graph, has_frameworks)},
            {0},
        },
};
