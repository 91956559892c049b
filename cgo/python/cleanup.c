/* Python may raise KeyboardInterrupt as a function starts, before any `try` in it. An `__exit__`
 * that is written in Python therefore needs its handler here. */
#include "core.h"

static PyObject *call_with_cleanup(PyObject *pair, FAST_ARGS) {
    PyObject *result = PyObject_Vectorcall(PyTuple_GET_ITEM(pair, 0), args, nargs, kwnames);
    if (result || nargs == 0) return result;
    PyObject *type, *error, *traceback, *cleanup = PyTuple_GET_ITEM(pair, 1);
    PyErr_Fetch(&type, &error, &traceback);
    PyObject *cleaned = PyObject_CallOneArg(cleanup, args[0]);
    Py_XDECREF(cleaned);
    PyErr_Restore(type, error, traceback); /* the first error matters more than any of the cleanup's */
    return NULL;
}

static PyObject *with_cleanup(PyObject *module, PyObject *pair) {
    static PyMethodDef definition = FAST_METHOD("__exit__", call_with_cleanup, NULL);
    PyObject *method, *cleanup;
    if (!PyArg_ParseTuple(pair, "OO", &method, &cleanup)) return NULL;
    PyObject *function = PyCFunction_New(&definition, pair);
    PyObject *result = function ? PyInstanceMethod_New(function) : NULL;
    Py_XDECREF(function);
    return result;
}

PyMethodDef cleanup_functions[] = {
    {"with_cleanup", with_cleanup, METH_VARARGS, "Returns a method that calls cleanup(self) if it raises."},
    {0},
};
