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
        return (Handle *)PyObject_CallOneArg((PyObject *)package.device, device);
    }
    Scope *scope = innermost();
    if (scope) return if_usable(scope->stream->device);
    if (!default_device) {
        PyObject *opened = PyObject_CallMethod((PyObject *)package.device, "_named", NULL);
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
    return home ? if_usable(home->kept) : NULL;
}

FUNCTION(current_stream, FAST,
         "current_stream($module, /, device=None)\n--\n\n"
         "Returns the stream of the innermost `with` in this thread or task, else the default stream.\n\n"
         "With a `device`, only that device's streams count.") {
    UNPACK("current_stream", 0, 1, "device");
    OWNED PyObject *device = NULL;
    if (given(a[0]) && !(device = (PyObject *)resolve_device(a[0]))) return NULL;
    return (PyObject *)resolve_stream(parameters.op, NULL, device);
}

FUNCTION(current_device, NOARGS,
         "current_device($module, /)\n--\n\n"
         "Returns the device of the innermost `with`, else the default device.") {
    return (PyObject *)resolve_device(NULL);
}

FUNCTION(resolve_device, O, "Returns the Device that a device= argument means.") {
    return (PyObject *)resolve_device(argument);
}

FUNCTION(set_default_device, O, "Sets the device outside any `with`; None resets it.") {
    PyObject *resolved = given(argument) ? (PyObject *)resolve_device(argument) : NULL;
    if (given(argument) && !resolved) return NULL;
    Py_XSETREF(default_device, resolved);
    Py_RETURN_NONE;
}

FUNCTION(make_current, O, "Makes a stream current until the returned scope ends.") {
    if (id_of("make_current", "stream", argument, package.stream) < 0) return NULL;
    return (PyObject *)push(NULL, (Handle *)argument);
}

PyTypeObject ScopeType = {
    TYPE("Scope", Scope, 0),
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

PyTypeObject DeviceType = {
    HANDLE_TYPE("Device", Device),
    .tp_methods =
        (PyMethodDef[]){
            {"__enter__", device_enter, METH_NOARGS, NULL},
            {"__exit__", (PyCFunction)(void (*)(void))scope_exit, METH_FASTCALL, NULL},
            {0},
        },
    .tp_members =
        (PyMemberDef[]){
            {"default_stream", T_OBJECT_EX, offsetof(Handle, kept), READONLY,
             "CUDA's legacy stream, which is ordered against every blocking stream."},
            {0},
        },
};
