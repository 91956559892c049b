/* How the caller's work is ordered: `unordered()`, and the frameworks' current streams. */
#include "core.h"

Py_ssize_t unordered_marks;
static PyObject *unordered; /* a ContextVar: None, or what holds a mark */

bool order_init(void) { return (unordered = PyContextVar_New("xpuruntime.unordered", NULL)) != NULL; }

/* A task may inherit a mark and outlive the block, so marks are counted for as long as they exist. */
static void drop_mark(PyObject *mark) { unordered_marks--; }

static PyObject *new_mark(PyObject *module, PyObject *unused) {
    PyObject *mark = PyCapsule_New(&unordered, "xpuruntime.unordered", drop_mark);
    if (mark) unordered_marks++;
    return mark;
}

static PyObject *unordered_variable(PyObject *module, PyObject *unused) { return Py_NewRef(unordered); }

bool is_unordered(void) {
    OWNED PyObject *value = NULL;
    if (unordered_marks) PyContextVar_Get(unordered, NULL, &value); /* fails only on what is no ContextVar */
    return value && value != Py_None;
}

int64_t order_by_context(go_ordering *ordering, Handle *stream) {
    if (!is_unordered()) return stream->id;
    *ordering = (go_ordering){.stream = stream->id, .unordered = true};
    return ADDRESS(ordering);
}

static PyObject *ask_unordered(PyObject *module, PyObject *unused) { return PyBool_FromLong(is_unordered()); }

PyMethodDef order_functions[] = {
    {"is_unordered", ask_unordered, METH_NOARGS, "Says whether this thread's or task's work is unordered."},
    {"unordered_mark", new_mark, METH_NOARGS, "Returns what a value of that variable must hold."},
    {"unordered_variable", unordered_variable, METH_NOARGS, "Returns the ContextVar behind `unordered`."},
    {0},
};
