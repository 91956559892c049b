/* The owners of imported arrays. Releasing one may run Python, so Go only says when. */
#include "exchange.h"

#define KIND_MASK 3 /* an owner is passed to Go as its address, with its kind in the low bits */
#define BATCH 32

Py_ssize_t live_imports;

static void release(int64_t tagged) {
    void *owner = (void *)(intptr_t)(tagged & ~KIND_MASK);
    LegacyTensor *legacy = owner;
    VersionedTensor *versioned = owner;
    switch ((OwnerKind)(tagged & KIND_MASK)) {
    case OWNER_OBJECT: Py_DECREF((PyObject *)owner); break;
    case OWNER_LEGACY:
        if (legacy->deleter) legacy->deleter(legacy);
        break;
    case OWNER_VERSIONED:
        if (versioned->deleter) versioned->deleter(versioned);
    }
}

void release_returned(void) {
    int64_t owners[BATCH], count = BATCH;
    while (count == BATCH && !forked && (count = go.TakeReturned(ADDRESS(owners), BATCH)) > 0) {
        live_imports -= count;
        for (int64_t i = 0; i < count; i++) KEEPING_ERROR(release(owners[i]));
    }
}

/* Owners must also go when the program makes no further call, so a thread waits for them. */
static bool start_watching(void) {
    static bool watching;
    if (watching) return true;
    watching = true;
    return watching = succeeded(PyObject_CallNoArgs(package.watch_import_owners));
}

PyObject *import_with_owner(Handle *stream, go_foreign_array *array, PyObject *item_type, void *owner, OwnerKind kind,
                            bool *taken) {
    *taken = false;
    if (!start_watching() || !usable(stream)) return NULL;
    array->stream = stream->id;
    array->item_type = item_type_id(item_type);
    array->owner = ADDRESS(owner) | kind;
    int64_t status = go.Import(ADDRESS(array), 0);
    if (status == GO_STATUS_PENDING) status = WITHOUT_GIL(go.Import(ADDRESS(array), GO_LONGEST_SLICE));
    else status = checked(status);
    if (status < 0) return NULL;
    *taken = true;
    live_imports++;
    PyObject *buffer = wrap_buffer(status, stream->device, item_type);
    /* Its end says nothing of the memory's, which may be imported again. */
    if (buffer) ((Buffer *)buffer)->family = Py_NewRef(Py_None);
    return buffer;
}

FUNCTION(import_address, VARARGS, "Returns a Buffer over memory that an object owns.") {
    Handle *stream;
    PyObject *owner, *shape, *strides, *item_type;
    long long address, device_type;
    int read_only, any = false;
    int64_t extents[GO_MAX_AXES], steps[GO_MAX_AXES], ndim, stride_count;
    if (!PyArg_ParseTuple(args, "O!OLLOOO!p|p", &StreamType, &stream, &owner, &device_type, &address, &shape, &strides,
                          &PyTuple_Type, &item_type, &read_only, &any) ||
        (ndim = read_integers("asbuffer", "shape", shape, extents, GO_MAX_AXES)) < 0 ||
        (stride_count = given(strides) ? read_integers("asbuffer", "strides", strides, steps, GO_MAX_AXES) : ndim) < 0)
        return NULL;
    if (stride_count != ndim)
        return PyErr_Format(PyExc_ValueError, "asbuffer: strides %R do not fit shape %R; give one for each axis",
                            strides, shape);
    go_foreign_array array = {.address = address,
                              .device_type = device_type,
                              .libraries = any ? any_library(stream->device) : 0,
                              .read_only = read_only,
                              .ndim = ndim,
                              .shape = ADDRESS(extents),
                              .strides = given(strides) ? ADDRESS(steps) : 0};
    bool taken;
    PyObject *buffer = import_with_owner(stream, &array, item_type, Py_NewRef(owner), OWNER_OBJECT, &taken);
    if (!taken) Py_DECREF(owner);
    return buffer;
}

FUNCTION(await_returned, NOARGS, "Waits for owners that may go.") {
    return refuse_unless_loaded() ? none_from(WITHOUT_GIL(go.AwaitReturned())) : NULL;
}

FUNCTION(release_owners, NOARGS, "Releases the owners that may go.") {
    release_returned();
    Py_RETURN_NONE;
}
