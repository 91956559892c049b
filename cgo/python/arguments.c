/* Reading the arguments of a vectorcall. */
#include "core.h"

static bool is_spelt(PyObject *keyword, const char *name) {
    if (!PyUnicode_IS_COMPACT_ASCII(keyword)) return PyUnicode_CompareWithASCIIString(keyword, name) == 0;
    const char *text = PyUnicode_DATA(keyword); /* it ends in a 0, and may hold others */
    Py_ssize_t i = 0;
    while (name[i] && name[i] == text[i]) i++;
    return !name[i] && i == PyUnicode_GET_LENGTH(keyword);
}

static bool place_keyword(const Parameters *p, PyObject *keyword, PyObject *value, PyObject **out) {
    for (int i = 0; p->names[i]; i++) {
        if (!is_spelt(keyword, p->names[i])) continue;
        if (out[i]) {
            PyErr_Format(PyExc_TypeError, "%s() got multiple values for argument %R", p->op, keyword);
            return false;
        }
        out[i] = value;
        return true;
    }
    PyErr_Format(PyExc_TypeError, "%s() got an unexpected keyword argument %R", p->op, keyword);
    return false;
}

bool unpack_any(const Parameters *p, FAST_ARGS, PyObject *out[MAX_PARAMETERS]) {
    if (nargs > p->positional) {
        PyErr_Format(PyExc_TypeError, "%s() takes at most %d positional arguments (%zd given)", p->op, p->positional,
                     nargs);
        return false;
    }
    for (int i = 0; i < MAX_PARAMETERS; i++) out[i] = i < nargs ? args[i] : NULL;
    for (Py_ssize_t i = 0; kwnames && i < PyTuple_GET_SIZE(kwnames); i++)
        if (!place_keyword(p, PyTuple_GET_ITEM(kwnames, i), args[nargs + i], out)) return false;
    for (Py_ssize_t i = nargs; i < p->required; i++) {
        if (out[i]) continue;
        PyErr_Format(PyExc_TypeError, "%s() missing required argument '%s'", p->op, p->names[i]);
        return false;
    }
    return true;
}

PyObject *wrong_type(const char *op, const char *name, const char *expected, PyObject *found) {
    return PyErr_Format(PyExc_TypeError, "%s: %s must be %s, not %s", op, name, expected, Py_TYPE(found)->tp_name);
}

bool read_integer(const char *op, const char *name, PyObject *value, int64_t *out) {
    if (read_small_int(value, out)) return true;
    if (!PyIndex_Check(value)) return wrong_type(op, name, "an integer", value);
    *out = PyNumber_AsSsize_t(value, NULL);
    if (*out != -1 || !PyErr_Occurred()) return true;
    if (!PySequence_Check(value) || !PyErr_ExceptionMatches(PyExc_TypeError)) return false;
    PyErr_Clear(); /* NumPy's message names neither the call nor the argument */
    return wrong_type(op, name, "an integer", value);
}

/* Every NumPy array has __index__, but only one with no axes stands for an integer. */
static bool is_short_array(PyObject *value) {
    if (!PyIndex_Check(value) || !PySequence_Check(value)) return false;
    Py_ssize_t length = PySequence_Size(value);
    if (length < 0) PyErr_Clear();
    return length >= 0 && length <= 1024;
}

Py_ssize_t read_integers(const char *op, const char *name, PyObject *value, int64_t *out, Py_ssize_t limit) {
    if (read_small_int(value, out)) return 1;
    if (!PyTuple_Check(value) && !PyList_Check(value) && !is_short_array(value)) {
        if (PyIndex_Check(value)) return read_integer(op, name, value, out) ? 1 : -1;
        wrong_type(op, name, "an integer or a tuple of integers", value);
        return -1;
    }
    OWNED PyObject *items = PySequence_Tuple(value); /* an item's __index__ could change a list */
    if (!items) return -1;
    Py_ssize_t count = PyTuple_GET_SIZE(items);
    if (count > limit)
        return PyErr_Format(PyExc_ValueError, "%s: %s has %zd dimensions; give at most %zd", op, name, count, limit),
               -1;
    for (Py_ssize_t i = 0; i < count; i++)
        if (!read_integer(op, name, PyTuple_GET_ITEM(items, i), &out[i])) return -1;
    return count;
}
