/* The libraries that have a current stream. Go orders work on shared memory with those, and asks for them. */
#include "core.h"

#define LEGACY_PLACE 2 /* the libraries before it are the package's `_frameworks.NAMES` */

#define MAX_PEERS (int)(Py_ARRAY_LENGTH(((go_ordering *)0)->on_peers) / LEGACY_PLACE)

static uint64_t gpus_met; /* a bit for each whose memory a library may share */

int gpu_index(PyObject *device) {
    Device *d = (Device *)device;
    if (UNLIKELY(!d->place)) {
        d->place = go.GPUIndex(d->handle.id) + 1;
        if (d->place >= 2 && d->place - 2 < MAX_PEERS) gpus_met |= 1 << (d->place - 2);
    }
    return (int)d->place - 2;
}

/* Returns the handle of a framework's current stream, 0 if it has none, or -1. */
static int64_t current_handle(int place, int index) {
    static PyObject *readers[LEGACY_PLACE];
    if (!readers[place]) {
        PyObject *name = 1 << place == TORCH_LIBRARY ? interned.torch : interned.cupy;
        if (!PyDict_GetItem(PyImport_GetModuleDict(), name)) return 0;
        PyObject *reader = PyObject_CallOneArg(package.stream_reader, name);
        if (!reader) return -1;
        if (reader == Py_None) return Py_DECREF(reader), 0;
        Py_XSETREF(readers[place], reader);
    }
    OWNED PyObject *number = PyLong_FromLong(index);
    PyObject *answer = number ? PyObject_CallOneArg(readers[place], number) : NULL;
    if (answer && !PyLong_Check(answer)) Py_SETREF(answer, PyObject_GetAttr(answer, interned.ptr));
    int64_t handle = integer_of(answer);
    return handle == 0 ? GO_DL_LEGACY : handle;
}

int64_t order_with_libraries(go_ordering *ordering, Handle *stream, int64_t also) {
    *ordering = (go_ordering){.stream = stream->id, .unordered = is_unordered(), .asked = true, .also = also};
    int index = gpu_index(stream->device);
    if (index < 0) return ADDRESS(ordering);
    for (int place = 0; place < LEGACY_PLACE; place++)
        if ((ordering->current[place] = current_handle(place, index)) < 0) return -1;
    ordering->current[LEGACY_PLACE] = GO_DL_LEGACY;
    ordering->peers = index < MAX_PEERS ? gpus_met & ~(1 << index) : gpus_met;
    for (int peer = 0; ordering->peers >> peer; peer++)
        for (int place = 0; ordering->peers >> peer & 1 && place < LEGACY_PLACE; place++)
            if ((ordering->on_peers[peer * LEGACY_PLACE + place] = current_handle(place, peer)) < 0) return -1;
    return ADDRESS(ordering);
}

int64_t libraries_of_producer(PyObject *array, PyObject *device) {
    if (gpu_index(device) < 0) return 0;
    return integer_of(PyObject_CallOneArg(package.libraries_of, (PyObject *)Py_TYPE(array)));
}

bool spare_producer(int64_t libraries, PyObject *device, int64_t *stream) {
    if (libraries != TORCH_LIBRARY || *stream == GO_DL_NO_STREAM) return true;
    int64_t theirs = current_handle(0, gpu_index(device));
    if (theirs == *stream) *stream = GO_PRODUCER_UNORDERED;
    return theirs >= 0;
}

int64_t any_library(PyObject *device) { return gpu_index(device) < 0 ? 0 : ANY_LIBRARY; }

/* PyTorch asks for an export from Python. CuPy does from C, and is known by its stream. */
static bool called_by_torch(void) {
    PyObject *globals = PyEval_GetGlobals(), *name = globals ? PyDict_GetItem(globals, interned.__name__) : NULL;
    return name && PyUnicode_Check(name) && PyUnicode_CompareWithASCIIString(name, "torch.utils.dlpack") == 0;
}

int64_t libraries_of_consumer(Buffer *buffer, int64_t stream) {
    PyObject *device = buffer->handle.device;
    int index = gpu_index(device);
    if (index < 0 || stream == GO_DL_UNORDERED) return 0;
    if (stream == GO_DL_NO_STREAM) return buffer->kind == GO_KIND_DEVICE ? any_library(device) : 0;
    if (called_by_torch()) return TORCH_LIBRARY;
    int64_t cupys = current_handle(1, index);
    if (cupys < 0) return -1;
    if (cupys == stream) return CUPY_LIBRARY;
    return stream == GO_DL_LEGACY ? any_library(device) : 0;
}

bool wait_for_libraries(Wait *wait, Handle *buffer) {
    int64_t status = checked(go.WaitForLibraries(buffer->id, 0, 0));
    if (status != GO_STATUS_ASK) return status >= 0;
    go_ordering ordering;
    int64_t given = order_with_libraries(&ordering, default_stream_of(buffer->device), 0);
    return given >= 0 && WAIT_FOR(wait, go.WaitForLibraries(buffer->id, given, wait->slice)) >= 0;
}

FUNCTION(wait_for_libraries, VARARGS, "Waits for the libraries that have a Buffer's bytes.") {
    Handle *buffer;
    Wait wait;
    if (!PyArg_ParseTuple(args, "sO!O&", &wait.op, &BufferType, &buffer, read_timeout, &wait) || !usable(buffer))
        return NULL;
    return wait_for_libraries(&wait, buffer) ? Py_NewRef(Py_None) : NULL;
}

FUNCTION(ordering, VARARGS, "Returns bytes whose address Go takes in place of a stream's id.") {
    Handle *stream;
    long long also = 0;
    go_ordering ordering;
    if (!PyArg_ParseTuple(args, "O!|L", &StreamType, &stream, &also) || !usable(stream) ||
        order_with_libraries(&ordering, stream, also) < 0)
        return NULL;
    return PyBytes_FromStringAndSize((char *)&ordering, sizeof ordering);
}
