/* Turning Python values into the tagged arguments that Go takes. */
#include "tag.h"

#include <math.h>

bool keep(PyObject **kept, PyObject *owner) {
    bool ok = owner && (*kept || (*kept = PyList_New(0))) && PyList_Append(*kept, owner) == 0;
    Py_XDECREF(owner);
    return ok;
}

void *keep_array(PyObject **kept, size_t count, size_t item_size) {
    PyObject *storage = PyByteArray_FromStringAndSize(NULL, count * item_size);
    return keep(kept, storage) ? memset(PyByteArray_AS_STRING(storage), 0, count * item_size) : NULL;
}

static void tag_int(PyObject *value, go_argument *out) {
    int overflow;
    out->tag = GO_ARG_INT;
    out->value = PyLong_AsLongLongAndOverflow(value, &overflow);
    if (!overflow) return;
    out->tag = GO_ARG_UINT;
    out->value = (int64_t)PyLong_AsUnsignedLongLong(value);
    if (!PyErr_Occurred()) return;
    PyErr_Clear();
    double nearest = PyLong_AsDouble(value);
    set_double(out, GO_ARG_HUGE_INT, PyErr_Occurred() ? overflow * INFINITY : nearest);
    PyErr_Clear();
}

static bool tag_new_int(PyObject *integer, go_argument *out) {
    if (integer) tag_int(integer, out);
    return succeeded(integer);
}

/* A Fraction or a long double may be an integer that a double would round. */
static bool tag_real(PyObject *value, go_argument *out) {
    double number = PyFloat_AsDouble(value);
    if (isfinite(number) && fabs(number) >= 0x1p53) return tag_new_int(PyNumber_Long(value), out);
    set_double(out, GO_ARG_FLOAT, number);
    return !PyErr_Occurred();
}

static bool tag_unsupported(PyObject *value, go_argument *out, PyObject **kept) {
    PyObject *name = PyBytes_FromString(Py_TYPE(value)->tp_name);
    if (!keep(kept, name)) return false;
    *out = (go_argument){GO_ARG_UNSUPPORTED, ADDRESS(PyBytes_AS_STRING(name)), PyBytes_GET_SIZE(name)};
    return true;
}

static bool tag_vector(PyObject *tuple, go_argument *out, PyObject **kept) {
    Py_ssize_t count = PyTuple_GET_SIZE(tuple);
    go_argument *lanes = keep_array(kept, count, sizeof *lanes);
    if (!lanes) return false;
    for (Py_ssize_t i = 0; i < count; i++) {
        PyObject *lane = PyTuple_GET_ITEM(tuple, i);
        if (!(PyTuple_Check(lane) ? tag_unsupported : tag_value)(lane, &lanes[i], kept)) return false;
    }
    *out = (go_argument){GO_ARG_VECTOR, ADDRESS(lanes), count};
    return true;
}

static bool tag_complex(PyObject *value, go_argument *out, PyObject **kept) {
    Py_complex number = PyComplex_AsCComplex(value);
    if (number.real == -1 && PyErr_Occurred()) return false;
    PyObject *parts = Py_BuildValue("dd", number.real, number.imag);
    return keep(kept, parts) && tag_vector(parts, out, kept);
}

/* Returns a structured scalar in the native byte order, and other bytes as they are. A scalar that holds
 * objects is refused. */
static PyObject *native_struct(PyObject *value) {
    if (PyBytes_Check(value) || !PyObject_HasAttrString(value, "__array_struct__")) return Py_NewRef(value);
    OWNED PyObject *dtype = PyObject_GetAttrString(value, "dtype");
    OWNED PyObject *item_type = dtype ? resolve_item_type(dtype) : NULL;
    if (!item_type) return NULL;
    PyObject *wanted = PyTuple_GET_ITEM(item_type, 0);
    int same = PyObject_RichCompareBool(dtype, wanted, Py_EQ);
    return same < 0 ? NULL : same ? Py_NewRef(value) : PyObject_CallMethod(value, "astype", "O", wanted);
}

static bool tag_struct(PyObject *value, go_argument *out, PyObject **kept) {
    Py_buffer view;
    PyObject *native = native_struct(value);
    if (!keep(kept, native) || PyObject_GetBuffer(native, &view, PyBUF_SIMPLE) < 0) return false;
    PyObject *bytes = PyBytes_FromStringAndSize(view.buf, view.len);
    PyBuffer_Release(&view);
    if (!keep(kept, bytes)) return false;
    *out = (go_argument){GO_ARG_STRUCT, ADDRESS(PyBytes_AS_STRING(bytes)), PyBytes_GET_SIZE(bytes)};
    return true;
}

/* Asks the package what kind of argument a type makes, and remembers the latest answers. */
static long kind_of(PyObject *type) {
    static struct {
        PyObject *type;
        long kind;
    } known[16];
    static size_t answers;
    for (size_t i = 0; i < Py_ARRAY_LENGTH(known); i++)
        if (known[i].type == type) return known[i].kind;
    long kind = integer_of(PyObject_CallOneArg(package.argument_kind, type));
    if (kind < 0) return -1;
    size_t oldest = answers++ % Py_ARRAY_LENGTH(known);
    known[oldest].kind = kind;
    Py_XSETREF(known[oldest].type, Py_NewRef(type));
    return kind;
}

/* NumPy's scalars, and other rarer types. */
static bool tag_by_type(PyObject *value, go_argument *out, PyObject **kept) {
    switch (kind_of((PyObject *)Py_TYPE(value))) {
    case -1: return false;
    case GO_ARG_BOOL: *out = (go_argument){GO_ARG_BOOL, PyObject_IsTrue(value)}; return out->value >= 0;
    case GO_ARG_INT: return tag_new_int(PyNumber_Index(value), out);
    case GO_ARG_FLOAT: return tag_real(value, out);
    case GO_ARG_VECTOR: return tag_complex(value, out, kept);
    case GO_ARG_STRUCT: return tag_struct(value, out, kept);
    }
    return tag_unsupported(value, out, kept);
}

bool tag_handle(PyObject *value, int64_t kind, go_argument *out) {
    *out = (go_argument){kind, ((Handle *)value)->id};
    return usable((Handle *)value);
}

bool tag_value(PyObject *value, go_argument *out, PyObject **kept) {
    if (Py_IS_TYPE(value, package.buffer)) return tag_handle(value, GO_ARG_BUFFER, out);
    if (PyBool_Check(value)) *out = (go_argument){GO_ARG_BOOL, value == Py_True};
    else if (PyLong_Check(value)) tag_int(value, out);
    else if (PyFloat_CheckExact(value)) set_double(out, GO_ARG_FLOAT, PyFloat_AS_DOUBLE(value));
    else if (value == Py_None) out->tag = GO_ARG_NIL;
    else if (PyTuple_Check(value)) return tag_vector(value, out, kept);
    else if (PyObject_TypeCheck(value, &ParamType)) return tag_handle(value, GO_ARG_PARAM, out);
    else if (Py_IS_TYPE(value, package.tensor_map)) return tag_handle(value, GO_ARG_TENSOR_MAP, out);
    else return tag_by_type(value, out, kept);
    return true;
}
