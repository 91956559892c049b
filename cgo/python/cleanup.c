/* Python may raise KeyboardInterrupt as a function starts, before any `try` in it. An `__exit__`
 * that is written in Python therefore needs its handler here. */
#include "core.h"

static PyObject *call_with_cleanup(PyObject *pair, FAST_ARGS) {
    PyObject *result = PyObject_Vectorcall(PyTuple_GET_ITEM(pair, 0), args, nargs, kwnames);
    if (result || nargs == 0) return result;
    /* The first error matters more than any of the cleanup's. */
    KEEPING_ERROR(Py_XDECREF(PyObject_CallOneArg(PyTuple_GET_ITEM(pair, 1), args[0])));
    return NULL;
}

FUNCTION(with_cleanup, VARARGS, "Returns a method that calls cleanup(self) if it raises.") {
    static PyMethodDef definition = FAST_METHOD("__exit__", call_with_cleanup, NULL);
    PyObject *method, *cleanup;
    if (!PyArg_ParseTuple(args, "OO", &method, &cleanup)) return NULL;
    OWNED PyObject *function = PyCFunction_New(&definition, args);
    return function ? PyInstanceMethod_New(function) : NULL;
}
