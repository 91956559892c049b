/* The current stream and device.
 *
 * The context holds a chain of scopes, innermost first. `with` pushes one and pops it,
 * so threads and tasks need no state on the stream, and a task keeps what it inherited.
 * The current device is the current stream's. */
#include "core.h"

typedef struct Scope {
    PyObject_HEAD
    struct Scope *outer;
    PyObject *owner; /* whose __exit__ pops it; may be NULL */
    Handle *stream;  /* NULL once ended: it is then skipped, in every context */
} Scope;

static PyObject *default_device;
static PyObject *current; /* a ContextVar: the innermost Scope, or None */

bool scope_init(void) { return (current = PyContextVar_New("xpuruntime.current", NULL)) != NULL; }

static bool set_innermost(Scope *scope) {
    OWNED PyObject *value = Py_NewRef(scope ? (PyObject *)scope : Py_None); /* a collection could drop a borrowed one */
    return succeeded(PyContextVar_Set(current, value));
}

static Scope *skip_ended(Scope *scope) {
    while (scope && !scope->stream) scope = scope->outer;
    return scope;
}

/* Returns the innermost scope or NULL, borrowed from the context. */
static Scope *innermost(void) {
    OWNED PyObject *value = NULL;
    PyContextVar_Get(current, NULL, &value); /* fails only on what is no ContextVar */
    return value && Py_IS_TYPE(value, &ScopeType) ? skip_ended((Scope *)value) : NULL;
}

static Scope *push(PyObject *owner, Handle *stream) {
    Scope *scope = PyObject_New(Scope, &ScopeType);
    if (!scope) return NULL;
    scope->outer = (Scope *)Py_XNewRef((PyObject *)innermost());
    scope->owner = Py_XNewRef(owner);
    scope->stream = (Handle *)Py_NewRef((PyObject *)stream);
    if (!set_innermost(scope)) Py_CLEAR(scope);
    return scope;
}

static PyObject *scope_end(Scope *self, PyObject *unused) {
    Py_INCREF(self);
    Py_CLEAR(self->stream);
    Py_CLEAR(self->owner);
    Py_DECREF(self);
    Py_RETURN_NONE;
}

static void scope_dealloc(Scope *self) {
    Scope *outer = self->outer;
    Py_XDECREF(self->owner);
    Py_XDECREF(self->stream);
    PyObject_Free(self);
    /* A loop, because a long chain would overflow the stack. */
    while (outer && Py_REFCNT(outer) == 1) {
        Scope *next = outer->outer;
        outer->outer = NULL;
        Py_DECREF(outer);
        outer = next;
    }
    Py_XDECREF(outer);
}

PyObject *scope_enter(PyObject *owner, Handle *stream) {
    return succeeded((PyObject *)push(owner, stream)) ? Py_NewRef(owner) : NULL;
}

PyObject *scope_exit(PyObject *owner, PyObject *const *args, Py_ssize_t nargs) {
    Scope *first = innermost(), *scope = first;
    while (scope && scope->owner != owner) scope = scope->outer;
    if (!scope) Py_RETURN_NONE;                        /* entered in another context */
    if (scope != first) return scope_end(scope, NULL); /* left out of order, as generators do */
    return set_innermost(scope->outer) ? Py_NewRef(Py_None) : NULL;
}

Handle *innermost_stream(void) {
    Scope *scope = innermost();
    return scope ? (Handle *)Py_NewRef((PyObject *)scope->stream) : NULL;
}

static Handle *if_usable(PyObject *handle) { return usable((Handle *)handle) ? (Handle *)Py_NewRef(handle) : NULL; }

Handle *resolve_device(PyObject *device) {
    if (given(device)) {
        if (PyObject_TypeCheck(device, &DeviceType)) return if_usable(device);
        return (Handle *)PyObject_CallOneArg(package.open_device, device);
    }
    Scope *scope = innermost();
    if (scope) return if_usable(scope->stream->device);
    if (!default_device) {
        PyObject *opened = PyObject_CallNoArgs(package.default_device);
        if (!opened) return NULL;
        Py_XSETREF(default_device, opened);
    }
    return if_usable(default_device);
}

Handle *resolve_stream(const char *op, PyObject *stream, PyObject *device) {
    if (given(stream)) return id_of(op, "stream", stream, package.stream) < 0 ? NULL : if_usable(stream);
    for (Scope *scope = innermost(); scope; scope = skip_ended(scope->outer))
        if (!device || scope->stream->device == device) return if_usable((PyObject *)scope->stream);
    OWNED Handle *home = resolve_device(device);
    return home ? if_usable(((Device *)home)->default_stream) : NULL;
}

static PyObject *current_stream(PyObject *module, FAST_ARGS) {
    static const Parameters parameters = {"current_stream", 0, 1, {"device"}};
    PyObject *a[MAX_PARAMETERS];
    OWNED PyObject *device = NULL;
    if (!unpack(&parameters, args, nargs, kwnames, a)) return NULL;
    if (given(a[0]) && !(device = (PyObject *)resolve_device(a[0]))) return NULL;
    return (PyObject *)resolve_stream(parameters.op, NULL, device);
}

static PyObject *current_device(PyObject *module, PyObject *unused) { return (PyObject *)resolve_device(NULL); }

static PyObject *device_or_current(PyObject *module, PyObject *device) { return (PyObject *)resolve_device(device); }

static PyObject *set_default_device(PyObject *module, PyObject *device) {
    PyObject *resolved = given(device) ? (PyObject *)resolve_device(device) : NULL;
    if (given(device) && !resolved) return NULL;
    Py_XSETREF(default_device, resolved);
    Py_RETURN_NONE;
}

static PyObject *make_current(PyObject *module, PyObject *stream) {
    if (id_of("make_current", "stream", stream, package.stream) < 0) return NULL;
    return (PyObject *)push(NULL, (Handle *)stream);
}

PyMethodDef scope_functions[] = {
    FAST_METHOD("current_stream", current_stream,
                "current_stream($module, /, device=None)\n--\n\n"
                "Returns the stream of the innermost `with`, else the default stream.\n\n"
                "With a device, only that device's streams count."),
    {"current_device", current_device, METH_NOARGS,
     "current_device($module, /)\n--\n\n"
     "Returns the device of the innermost `with`, else the default device."},
    {"resolve_device", device_or_current, METH_O, "Returns the Device that a device= argument means."},
    {"set_default_device", set_default_device, METH_O, "Sets the device outside any `with`; None resets it."},
    {"make_current", make_current, METH_O, "Makes a stream current until the returned scope ends."},
    {0},
};

PyTypeObject ScopeType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "xpuruntime._core.Scope",
    .tp_basicsize = sizeof(Scope),
    .tp_flags = Py_TPFLAGS_DEFAULT,
    .tp_dealloc = (destructor)scope_dealloc,
    .tp_methods =
        (PyMethodDef[]){
            {"end", (PyCFunction)scope_end, METH_NOARGS, "Ends the scope, from any thread or task."},
            {0},
        },
};

static PyObject *device_enter(PyObject *self, PyObject *unused) {
    OWNED Handle *stream = resolve_stream("Device", NULL, self);
    return stream ? scope_enter(self, stream) : NULL;
}

static void device_dealloc(PyObject *self) {
    Py_CLEAR(((Device *)self)->default_stream);
    handle_dealloc(self);
}

static PyObject *device_open(Device *self, PyObject *args) {
    long long id, stream;
    if (!PyArg_ParseTuple(args, "LL", &id, &stream)) return NULL;
    OWNED PyObject *default_stream = wrap(package.stream, checked(stream), (PyObject *)self);
    if (!default_stream || adopt(&self->handle, checked(id), NULL) < 0) return NULL;
    self->default_stream = Py_NewRef(default_stream);
    Py_RETURN_NONE;
}

PyTypeObject DeviceType = {
    PyVarObject_HEAD_INIT(NULL, 0)
    .tp_name = "xpuruntime._core.Device",
    .tp_base = &HandleType,
    .tp_basicsize = sizeof(Device),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE,
    .tp_dealloc = device_dealloc,
    .tp_methods =
        (PyMethodDef[]){
            {"_open", (PyCFunction)device_open, METH_VARARGS, "Takes its own id and its default stream's."},
            {"__enter__", device_enter, METH_NOARGS, NULL},
            {"__exit__", (PyCFunction)(void (*)(void))scope_exit, METH_FASTCALL, NULL},
            {0},
        },
    .tp_members =
        (PyMemberDef[]){
            {"default_stream", T_OBJECT_EX, offsetof(Device, default_stream), READONLY,
             "CUDA's legacy stream, which is ordered against every blocking stream."},
            {0},
        },
};
