/* The base of every object that stands for one in Go. */
#include "core.h"

bool refuse_unusable(Handle *self) {
    if (refuse_after_fork())
        PyErr_Format(package.ClosedError, "this %s was never initialized; make one by calling the class",
                     Py_TYPE(self)->tp_name);
    return false;
}

PyObject *initialized_field(Handle *self, PyObject *field) {
    return field ? Py_NewRef(field) : (refuse_unusable(self), NULL);
}

int64_t id_of_any(const char *op, const char *name, PyObject *argument, PyTypeObject *type) {
    if (PyObject_TypeCheck(argument, type)) return usable((Handle *)argument) ? ((Handle *)argument)->id : -1;
    PyErr_Format(PyExc_TypeError, "%s: %s must be an xpuruntime.%s, not %s", op, name, type->tp_name,
                 Py_TYPE(argument)->tp_name);
    return -1;
}

static void drop(int64_t id) {
    if (id && !forked) ignore(go.Drop(id));
}

int adopt(Handle *self, int64_t status, PyObject *device) {
    if (status < 0) return -1;
    if (self->id) {
        drop(status);
        PyErr_Format(PyExc_TypeError, "this %s is already initialized; make a new one", Py_TYPE(self)->tp_name);
        return -1;
    }
    self->id = status;
    self->device = Py_XNewRef(device);
    return 0;
}

PyObject *wrap(PyTypeObject *type, int64_t status, PyObject *device) {
    if (status < 0) return NULL;
    PyObject *self = type->tp_alloc(type, 0);
    if (self) adopt((Handle *)self, status, device);
    else drop(status);
    return self;
}

PyObject *construct(PyObject *(*init)(Handle *self, FAST_ARGS), PyObject *type, FAST_ARGS) {
    PyObject *self = ((PyTypeObject *)type)->tp_alloc((PyTypeObject *)type, 0);
    if (self && !succeeded(init((Handle *)self, args, nargs, kwnames))) Py_CLEAR(self);
    return self;
}

int init_from_tuple(PyMethodDef *init, PyObject *self, PyObject *args, PyObject *kwargs) {
    OWNED PyObject *method = PyCFunction_New(init, self);
    return method && succeeded(PyObject_Call(method, args, kwargs)) ? 0 : -1;
}

void handle_dealloc(PyObject *object) {
    Handle *self = (Handle *)object;
    if (self->weakrefs) PyObject_ClearWeakRefs(object);
    drop(self->id);
    release_import_owners();
    Py_XDECREF(self->kept);
    Py_XDECREF(self->device);
    Py_TYPE(self)->tp_free(object);
}

PyObject *lazy_set(PyObject **field) {
    OWNED PyObject *made = *field ? NULL : PySet_New(NULL);
    if (!*field) *field = Py_XNewRef(made); /* a collection may have let another thread in */
    return Py_XNewRef(*field);
}

static PyObject *handle_adopt(Handle *self, PyObject *args) {
    long long id;
    PyObject *device = NULL;
    if (!PyArg_ParseTuple(args, "L|O!", &id, &DeviceType, &device)) return NULL;
    return none_from(adopt(self, checked(id), device));
}

static PyObject *handle_close(Handle *self, PyObject *unused) {
    if (!usable(self) || WITHOUT_GIL(go.Close(self->id)) < 0) return NULL;
    release_import_owners();
    Py_RETURN_NONE;
}

static PyObject *handle_reduce(PyObject *self, PyObject *unused) {
    return PyErr_Format(PyExc_TypeError,
                        "a %s cannot be copied or pickled, because it stands for something on a device",
                        Py_TYPE(self)->tp_name);
}

static PyObject *handle_id(Handle *self, void *unused) { return usable(self) ? PyLong_FromLongLong(self->id) : NULL; }

static PyObject *handle_device(Handle *self, void *unused) { return initialized_field(self, self->device); }

PyTypeObject HandleType = {
    TYPE("Handle", Handle, Py_TPFLAGS_BASETYPE),
    .tp_weaklistoffset = offsetof(Handle, weakrefs),
    .tp_new = PyType_GenericNew,
    .tp_dealloc = handle_dealloc,
    .tp_methods =
        (PyMethodDef[]){
            {"_adopt", (PyCFunction)handle_adopt, METH_VARARGS, "Takes ownership of an id."},
            {"_close", (PyCFunction)handle_close, METH_NOARGS, "Closes the object in Go."},
            {"__reduce__", handle_reduce, METH_NOARGS, NULL},
            {0},
        },
    .tp_members =
        (PyMemberDef[]){
            {"_kept", T_OBJECT, offsetof(Handle, kept), 0, "What it keeps until the id has been dropped."},
            {0},
        },
    .tp_getset =
        (PyGetSetDef[]){
            {"_id", (getter)handle_id},
            {"_device", (getter)handle_device},
            {0},
        },
};
