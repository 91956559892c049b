/* The watcher, and DictWrites, which notes the entries that other threads write. */
#include "dict_writes.h"

typedef struct DictWrites {
    PyObject_HEAD
    PyObject *by_others; /* a set of (address of a dict, key), or None if nothing can be told */
    unsigned long thread;
    struct DictWrites *next;
} DictWrites;

struct WriteCounts writes;
static DictWrites *listening;
static int watcher = -1; /* the first DictWrites adds it, and one precedes every snapshot */

#if PY_VERSION_HEX >= 0x030C0000
/* A key whose hash might run Python is noted as None, as is a write to the whole dict. */
static int on_write(PyDict_WatchEvent event, PyObject *dict, PyObject *key, PyObject *value) {
    int counter = counter_of(dict);
    writes.versions[counter]++;
    writes.recent[writes.total++ % RECENT] = counter;
    if (!listening || event == PyDict_EVENT_DEALLOCATED) return 0;
    if (!key || !(PyUnicode_CheckExact(key) || PyLong_CheckExact(key))) key = Py_None;
    PyObject *pending = PyErr_GetRaisedException();
    for (DictWrites *each = listening; each; each = each->next) {
        if (each->thread == PyThread_get_thread_ident()) continue;
        OWNED PyObject *place = Py_BuildValue("NO", PyLong_FromVoidPtr(dict), key);
        if (!place || PySet_Add(each->by_others, place) < 0) PyErr_Clear();
    }
    PyErr_SetRaisedException(pending);
    return 0;
}
#else
#define PyDict_AddWatcher(callback) (-1)
#define PyDict_Watch(watcher, dict) 0
#define Py_Version PY_VERSION_HEX
#endif

bool count_writes(PyObject *dict) {
    if (watcher < 0) return false;
    if (PyDict_Watch(watcher, dict) < 0) return PyErr_Clear(), false;
    return Py_Version >> 8 != 0x030D00; /* Python 3.13.0 tells no watcher when an instance's attribute is set */
}

static PyObject *writes_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    if (watcher < 0 && (watcher = PyDict_AddWatcher(on_write)) < 0) PyErr_Clear(); /* others have taken every one */
    PyObject *by_others = watcher < 0 ? Py_NewRef(Py_None) : PySet_New(NULL);
    DictWrites *self = by_others ? (DictWrites *)type->tp_alloc(type, 0) : NULL;
    if (!self) return Py_XDECREF(by_others), NULL;
    self->by_others = by_others, self->thread = PyThread_get_thread_ident();
    self->next = listening, listening = self;
    return (PyObject *)self;
}

static void writes_dealloc(DictWrites *self) {
    DictWrites **link = &listening;
    while (*link != self) link = &(*link)->next;
    *link = self->next;
    Py_DECREF(self->by_others);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *writes_watch(DictWrites *self, PyObject *dict) {
    return watcher >= 0 && PyDict_Watch(watcher, dict) < 0 ? NULL : Py_NewRef(Py_None);
}

PyTypeObject DictWritesType = {
    TYPE("DictWrites", DictWrites, 0),
    .tp_new = writes_new,
    .tp_dealloc = (destructor)writes_dealloc,
    .tp_methods =
        (PyMethodDef[]){
            {"watch", (PyCFunction)writes_watch, METH_O, "Has a dict's writes noted from now on."},
            {0},
        },
    .tp_members =
        (PyMemberDef[]){
            {"by_others", T_OBJECT, offsetof(DictWrites, by_others), READONLY},
            {0},
        },
};
