/* How the caller's work is ordered: `unordered()`, and the frameworks' current streams. */
#include "core.h"

Py_ssize_t unordered_marks;

/* A task may inherit a mark and outlive the block, so marks are counted for as long as they exist. */
static void drop_mark(PyObject *mark) { unordered_marks--; }

FUNCTION(unordered_mark, NOARGS, "Returns what a value of `unordered_variable` must hold.") {
    PyObject *mark = PyCapsule_New(&unordered_marks, "xpuruntime.unordered", drop_mark);
    if (mark) unordered_marks++;
    return mark;
}

bool is_unordered(void) {
    OWNED PyObject *value = NULL;
    if (unordered_marks) PyContextVar_Get(package.unordered_variable, NULL, &value); /* it cannot fail */
    return value && value != Py_None;
}

int64_t order_by_context(go_ordering *ordering, Handle *stream) {
    if (!is_unordered()) return stream->id;
    *ordering = (go_ordering){.stream = stream->id, .unordered = true};
    return ADDRESS(ordering);
}

FUNCTION(is_unordered, NOARGS, "Says whether this thread's or task's work is unordered.") {
    return PyBool_FromLong(is_unordered());
}
