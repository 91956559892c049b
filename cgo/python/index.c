/* Reading NumPy's basic indices, which Go resolves. */
#include "core.h"

/* To NumPy a bool or an array is an advanced index, which copies, even if it has __index__. */
static bool is_integer(PyObject *value) {
    for (PyTypeObject *type = Py_TYPE(value); type; type = type->tp_base)
        if (strcmp(type->tp_name, "numpy.ndarray") == 0 || strcmp(type->tp_name, "numpy.bool_") == 0 ||
            strcmp(type->tp_name, "numpy.bool") == 0)
            return false;
    return PyIndex_Check(value) && !PyBool_Check(value);
}

static bool read_part(PyObject *value, go_index_part *part) {
    Py_ssize_t start = 0, stop = 0, step = 0;
    int64_t kind = value == Py_None ? GO_INDEX_NEW_AXIS : GO_INDEX_ELLIPSIS;
    if (PySlice_Check(value)) {
        kind = GO_INDEX_SLICE;
        if (PySlice_Unpack(value, &start, &stop, &step) < 0) return false;
    } else if (is_integer(value)) {
        kind = GO_INDEX_INTEGER;
        if ((start = PyNumber_AsSsize_t(value, PyExc_IndexError)) == -1 && PyErr_Occurred()) return false;
    } else if (value != Py_None && value != Py_Ellipsis) {
        return PyErr_Format(PyExc_TypeError,
                            "Buffer index: a %s gives no view; use integers, slices, ... and None, "
                            "or index the result of numpy()",
                            Py_TYPE(value)->tp_name);
    }
    *part = (go_index_part){kind, start, stop, step};
    return true;
}

int read_index(PyObject *value, Index *index) {
    bool several = PyTuple_Check(value);
    index->count = several ? PyTuple_GET_SIZE(value) : 1;
    if (index->count > (int64_t)Py_ARRAY_LENGTH(index->parts)) {
        PyErr_Format(PyExc_IndexError, "Buffer index: %zd indices are too many", PyTuple_GET_SIZE(value));
        return false;
    }
    for (int64_t i = 0; i < index->count; i++)
        if (!read_part(several ? PyTuple_GET_ITEM(value, i) : value, &index->parts[i])) return false;
    return true;
}
