/* How the caller's work is ordered: `unordered()`, and the frameworks' current streams. */
#include "core.h"

#include <frameobject.h>

Py_ssize_t unordered_marks;

/* Each block holds a mark while it is open, so that work outside all of them need not look at its context. */
static void drop_mark(PyObject *mark) { unordered_marks--; }

FUNCTION(unordered_mark, NOARGS, "Returns what an open block must hold.") {
    PyObject *mark = PyCapsule_New(&unordered_marks, "xpuruntime.unordered", drop_mark);
    if (mark) unordered_marks++;
    return mark;
}

enum { ORDERING, LIFE, OUTER }; /* the fields of `races._Block` */

/* A block counts until it ends, except while a generator has yielded inside it. */
static bool in_force(PyObject *block) {
    PyObject *life = PyTuple_GET_ITEM(block, LIFE);
    if (PyList_GET_SIZE(life) < 2) return false;
    OWNED PyObject *generator = Py_NewRef(PyList_GET_ITEM(life, 1));
    if (generator == Py_None) return true;
    OWNED PyObject *caller = (PyObject *)PyFrame_GetBack((PyFrameObject *)generator);
    return caller != NULL;
}

static bool has_ordering(PyObject *block, const char *name) {
    return PyUnicode_CompareWithASCIIString(PyTuple_GET_ITEM(block, ORDERING), name) == 0;
}

/* A check undoes what an outer `check_races(False)` implies, and leaves `unordered()` in force. */
bool is_unordered(void) {
    OWNED PyObject *value = NULL;
    if (unordered_marks) PyContextVar_Get(package.unordered_variable, NULL, &value); /* it cannot fail */
    bool checked = false;
    for (PyObject *block = value; block && block != Py_None; block = PyTuple_GET_ITEM(block, OUTER)) {
        if (!in_force(block)) continue;
        if (has_ordering(block, "unordered") || (!checked && has_ordering(block, "unchecked"))) return true;
        checked = true;
    }
    return false;
}

int64_t order_by_context(go_ordering *ordering, Handle *stream) {
    if (!is_unordered()) return stream->id;
    *ordering = (go_ordering){.stream = stream->id, .unordered = true};
    return ADDRESS(ordering);
}

FUNCTION(is_unordered, NOARGS, "Says whether this thread's or task's work is unordered.") {
    return PyBool_FromLong(is_unordered());
}
