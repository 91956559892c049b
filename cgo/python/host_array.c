/* The host's own use of pinned and managed memory, through the arrays that host_view returns. */
#include "core.h"

static int get_buffer_in_order(PyObject *self, Py_buffer *view, int flags);

/* Asks NumPy itself, and so waits for nothing. */
static int get_buffer_now(PyObject *array, Py_buffer *view, int flags) {
    if (!PyObject_TypeCheck(array, &HostArrayBaseType)) return PyObject_GetBuffer(array, view, flags);
    for (PyTypeObject *type = Py_TYPE(array); type && type->tp_as_buffer; type = type->tp_base) {
        getbufferproc get = type->tp_as_buffer->bf_getbuffer;
        if (get && get != get_buffer_in_order) return get(array, view, flags);
    }
    return wrong_type("host view", "the object", "a NumPy array", array), -1;
}

/* Returns whether the bytes may now be used, which they always may after a wait, or -1. */
static int access_bytes(go_host_access *access, bool may_wait) {
    /* A child's memory is none that the parent's work would finish writing for it. */
    if (forked || is_unordered()) return true;
    Wait wait;
    wait_begin(&wait, "host view", NULL);
    return WAIT_FOR(&wait, go.AccessOnHost(ADDRESS(access), may_wait ? wait.slice : 0));
}

/* range, if given, is an offset from the array's first item, and a number of bytes. */
static int access_array(PyObject *array, bool write, bool may_wait, const int64_t *range) {
    Py_buffer view;
    if (get_buffer_now(array, &view, PyBUF_STRIDED_RO) < 0) return -1;
    go_host_access access = {.data = ADDRESS(view.buf), .write = write};
    if (range) {
        access.data += range[0], access.item_size = range[1];
    } else {
        access.item_size = view.itemsize, access.ndim = view.ndim;
        access.shape = ADDRESS(view.shape), access.strides = ADDRESS(view.strides);
    }
    int result = view.len ? access_bytes(&access, may_wait) : true;
    PyBuffer_Release(&view);
    return result;
}

FUNCTION(host_access, FAST,
         "Waits for the work that conflicts with a use of an array, or says whether there is none.") {
    int64_t range[2];
    bool ranged = nargs == 5 && read_small_int(args[3], &range[0]) && read_small_int(args[4], &range[1]);
    if (kwnames || (nargs != 3 && !ranged))
        return PyErr_Format(PyExc_TypeError, "host_access takes 3 arguments, and maybe a range");
    return bool_from(access_array(args[0], args[1] == Py_True, args[2] == Py_True, ranged ? range : NULL));
}

static int get_buffer_in_order(PyObject *self, Py_buffer *view, int flags) {
    view->obj = NULL;
    return access_array(self, flags & PyBUF_WRITABLE, true, NULL) < 0 ? -1 : get_buffer_now(self, view, flags);
}

/* Python classes can take part in the buffer protocol only from 3.12. */
PyTypeObject HostArrayBaseType = {
    TYPE("HostArrayBase", PyObject, Py_TPFLAGS_BASETYPE),
    .tp_as_buffer = &(PyBufferProcs){.bf_getbuffer = get_buffer_in_order},
};
