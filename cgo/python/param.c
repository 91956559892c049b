/* Param: a kernel argument that may change between replays. */
#include "tag.h"

typedef struct {
    Handle handle;   /* keeps the value */
    Py_ssize_t uses; /* how often Python has read or set it */
} Param;

static _Thread_local Py_ssize_t changes; /* how often this thread has given any Param another value */

/* The GIL stays held, so that Go's value and ours cannot disagree. */
static int param_store(Param *self, PyObject *value) {
    OWNED PyObject *kept = NULL;
    go_argument tagged;
    if (!tag_value(value, &tagged, &kept) || !refuse_unless_loaded()) return -1;
    int64_t status = checked(go.SetParam(self->handle.id, ADDRESS(&tagged)));
    if (status < 0 || (status > 0 && adopt(&self->handle, status, NULL) < 0)) return -1;
    Py_XSETREF(self->handle.kept, Py_NewRef(value));
    return 0;
}

static PyObject *param_start(Param *self, PyObject *value) { return none_from(param_store(self, value)); }

static PyObject *param_get(Param *self, void *unused) {
    self->uses++;
    return initialized_field(&self->handle, self->handle.kept);
}

static bool is_same_number(PyObject *old, PyObject *value) {
    if (old == value) return true;
    if (!old || Py_TYPE(old) != Py_TYPE(value)) return false;
    if (PyLong_CheckExact(old)) return PyObject_RichCompareBool(old, value, Py_EQ) > 0;
    if (!PyFloat_Check(old)) return false;
    double before = PyFloat_AS_DOUBLE(old), after = PyFloat_AS_DOUBLE(value);
    return memcmp(&before, &after, sizeof before) == 0;
}

static int param_set(Param *self, PyObject *value, void *unused) {
    if (!value) return PyErr_Format(PyExc_TypeError, "a Param's value cannot be deleted"), -1;
    self->uses++;
    if (!usable(&self->handle)) return -1;
    changes += !is_same_number(self->handle.kept, value);
    return param_store(self, value);
}

static PyObject *param_changes(PyObject *unused, PyObject *no_arguments) { return PyLong_FromSsize_t(changes); }

PyTypeObject ParamType = {
    HANDLE_TYPE("Param", Param),
    .tp_methods =
        (PyMethodDef[]){
            {"_start", (PyCFunction)param_start, METH_O, "Sets the first value."},
            {"_changes", param_changes, METH_NOARGS | METH_STATIC, "Counts this thread's changes to any Param."},
            {0},
        },
    .tp_members =
        (PyMemberDef[]){
            {"_value", T_OBJECT, offsetof(Handle, kept), READONLY},
            {"_uses", T_PYSSIZET, offsetof(Param, uses), READONLY},
            {0},
        },
    .tp_getset =
        (PyGetSetDef[]){
            {"value", (getter)param_get, (setter)param_set, "The number that later replays use."},
            {0},
        },
};
