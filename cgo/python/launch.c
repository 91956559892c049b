/* Stream.launch. */
#include "tag.h"

#define OP "Stream.launch"
#define STACK_ARGUMENTS 24

/* Tags what may be another library's array, and leaves *out alone if it is none. */
static bool tag_array(Handle *stream, PyObject *value, go_argument *out, PyObject **kept) {
    PyObject *buffer = import_array(OP, value, (PyObject *)stream);
    return keep(kept, buffer) && (buffer == Py_None || tag_handle(buffer, GO_ARG_BUFFER, out));
}

static bool has_imports(PyObject *kept) {
    for (Py_ssize_t i = 0; kept && i < PyList_GET_SIZE(kept); i++)
        if (Py_IS_TYPE(PyList_GET_ITEM(kept, i), package.buffer)) return true;
    return false;
}

static bool make_producers_wait(Handle *stream, PyObject *kept) {
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(kept); i++) {
        PyObject *item = PyList_GET_ITEM(kept, i);
        if (!Py_IS_TYPE(item, package.buffer) || !((Handle *)item)->kept) continue;
        if (!succeeded(PyObject_CallFunctionObjArgs(package.make_producer_wait, item, stream, NULL))) return false;
    }
    return true;
}

static bool read_extents(const char *name, PyObject *value, int64_t out[3]) {
    out[0] = out[1] = out[2] = 1;
    Py_ssize_t count = read_integers(OP, name, value, out, 3);
    if (count == 0) PyErr_Format(PyExc_ValueError, OP ": %s is empty; give one to three integers", name);
    return count > 0;
}

static bool read_grouping(PyObject *cooperative, PyObject *cluster, go_launch *l, int64_t extents[3]) {
    if (given(cooperative)) {
        int wanted = flag(cooperative);
        if (wanted < 0) return false;
        l->cooperative = 1 + wanted;
    }
    if (!given(cluster)) return true;
    l->cluster = ADDRESS(extents);
    return read_extents("cluster", cluster, extents);
}

/* Sets *tuple, borrowed from *kept, to the items of reads= or writes=, and returns their count. */
static int64_t list_declared(const char *name, PyObject *value, PyObject **tuple, PyObject **kept) {
    if (!value) return 0;
    /* An array is iterable, but its rows are not what was meant. */
    bool plain = PyTuple_CheckExact(value) || PyList_CheckExact(value);
    if (!plain && (!Py_TYPE(value)->tp_iter || PyObject_HasAttrString(value, "__dlpack__")))
        return wrong_type(OP, name, "a list of Buffers", value), -1;
    *tuple = PySequence_Tuple(value);
    return keep(kept, *tuple) ? PyTuple_GET_SIZE(*tuple) : -1;
}

static bool tag_declared(Handle *stream, const char *name, PyObject *tuple, go_argument *out, PyObject **kept) {
    for (Py_ssize_t i = 0; tuple && i < PyTuple_GET_SIZE(tuple); i++) {
        PyObject *item = PyTuple_GET_ITEM(tuple, i);
        out[i].tag = GO_ARG_UNSUPPORTED;
        if (!(Py_IS_TYPE(item, package.buffer) ? tag_value(item, &out[i], kept)
                                               : tag_array(stream, item, &out[i], kept)))
            return false;
        if (out[i].tag != GO_ARG_BUFFER) return wrong_type(OP, name, "an xpuruntime.Buffer or another array", item);
    }
    return true;
}

static bool launch(Handle *self, FAST_ARGS, PyObject **kept) {
    static const Parameters parameters = {
        OP, 3, 3, {"kernel", "grid", "block", "shared_mem", "reads", "writes", "timeout", "cooperative", "cluster"}};
    Wait wait;
    PyObject *a[MAX_PARAMETERS], *reads = NULL, *writes = NULL;
    int64_t cluster[3];
    go_launch l = {.argument_count = Py_MAX(nargs - 3, 0)};

    /* The keywords' values lie after the kernel's arguments, so unpack from there. */
    Py_ssize_t leading = nargs - l.argument_count, keywords = kwnames ? PyTuple_GET_SIZE(kwnames) : 0;
    PyObject *own[3 + MAX_PARAMETERS + 1];
    for (Py_ssize_t i = 0; i < leading; i++) own[i] = args[i];
    for (Py_ssize_t i = 0; i < Py_MIN(keywords, MAX_PARAMETERS + 1); i++) own[leading + i] = args[nargs + i];
    if (!unpack(&parameters, own, leading, kwnames, a) || !wait_begin(&wait, OP, a[6]) ||
        (l.kernel = id_of(OP, "kernel", a[0], package.kernel)) < 0 || !read_extents("grid", a[1], l.grid) ||
        !read_extents("block", a[2], l.block) || (a[3] && !read_integer(OP, "shared_mem", a[3], &l.shared_memory)) ||
        !read_grouping(a[7], a[8], &l, cluster) || (l.read_count = list_declared("reads", a[4], &reads, kept)) < 0 ||
        (l.write_count = list_declared("writes", a[5], &writes, kept)) < 0)
        return false;

    go_argument on_stack[STACK_ARGUMENTS], *tagged = on_stack;
    int64_t total = l.argument_count + l.read_count + l.write_count;
    if (total > STACK_ARGUMENTS && !(tagged = keep_array(kept, total, sizeof *tagged))) return false;
    for (int64_t i = 0; i < l.argument_count; i++)
        if (!tag_value(args[3 + i], &tagged[i], kept) ||
            (tagged[i].tag == GO_ARG_UNSUPPORTED && !tag_array(self, args[3 + i], &tagged[i], kept)))
            return false;
    l.arguments = ADDRESS(tagged);
    return tag_declared(self, "each of reads", reads, tagged + l.argument_count, kept) &&
           tag_declared(self, "each of writes", writes, tagged + l.argument_count + l.read_count, kept) &&
           usable(self) &&
           ORDERED_ASKING(self, has_imports(*kept), (l.stream = on, QUEUE(&wait, go.Launch(ADDRESS(&l))))) >= 0;
}

static __attribute__((noinline)) PyObject *launch_any(Handle *self, FAST_ARGS) {
    OWNED PyObject *kept = NULL;
    bool launched = launch(self, args, nargs, kwnames, &kept) && (!kept || make_producers_wait(self, kept));
    return launched ? Py_NewRef(Py_None) : NULL;
}

static inline bool read_plain_extents(PyObject *value, int64_t out[3]) {
    out[1] = out[2] = 1;
    if (LIKELY(read_small_int(value, out))) return true;
    if (!PyTuple_CheckExact(value) || PyTuple_GET_SIZE(value) < 1 || PyTuple_GET_SIZE(value) > 3) return false;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(value); i++)
        if (!read_small_int(PyTuple_GET_ITEM(value, i), &out[i])) return false;
    return true;
}

static inline bool tag_plain(PyObject *value, go_argument *out) {
    if (Py_IS_TYPE(value, package.buffer)) {
        out->tag = GO_ARG_BUFFER;
        return (out->value = ((Handle *)value)->id) != 0;
    }
    if (PyFloat_CheckExact(value)) return set_double(out, GO_ARG_FLOAT, PyFloat_AS_DOUBLE(value)), true;
    out->tag = GO_ARG_INT;
    return read_small_int(value, &out->value);
}

/* Reads a launch of nothing but Buffers, floats and small ints. It raises nothing and runs no
 * Python, so launch_any can start afresh on any other. */
static inline bool read_plain_launch(Handle *self, FAST_ARGS, go_launch *l, go_argument *tagged) {
    if (UNLIKELY(kwnames || nargs < 3 || nargs > 3 + STACK_ARGUMENTS || forked ||
                 !Py_IS_TYPE(args[0], package.kernel) || !self->id || !(l->kernel = ((Handle *)args[0])->id) ||
                 !read_plain_extents(args[1], l->grid) || !read_plain_extents(args[2], l->block)))
        return false;
    l->shared_memory = l->read_count = l->write_count = l->cooperative = l->cluster = 0;
    l->arguments = ADDRESS(tagged);
    l->argument_count = nargs - 3;
    for (Py_ssize_t i = 3; i < nargs; i++)
        if (UNLIKELY(!tag_plain(args[i], &tagged[i - 3]))) return false;
    return true;
}

PyObject *stream_launch(Handle *self, FAST_ARGS) {
    go_launch l;
    go_argument tagged[STACK_ARGUMENTS];
    if (!read_plain_launch(self, args, nargs, kwnames, &l, tagged)) return launch_any(self, args, nargs, kwnames);
    Wait wait;
    wait_begin(&wait, OP, NULL);
    return none_from(ORDERED(self, (l.stream = on, QUEUE(&wait, go.Launch(ADDRESS(&l))))));
}
