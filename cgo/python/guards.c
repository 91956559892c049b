/* Guards: checks that Python's state is as a graph's capture found it. `_state/guards.py` builds one.
 *
 * The state is a list of nodes, parents first. Checking a node finds the objects of its children, so
 * no reference to the user's objects is needed, and none is held: `object` is borrowed, and is read
 * only once its parent has vouched for it in the same pass. If that pass may run Python code, it
 * holds them until it ends. Otherwise a dict that has not been written since it was last checked is
 * skipped, which is most of a model, and most other nodes come down to a few words of memory. */
#include "dict_writes.h"
#include "exchange.h"
#include "tag.h"

enum { PICK, FIELDS, SEQUENCE, ITERATED, MAPPING, NAMESPACE, TENSOR, PROBES };
enum { SAME, EQUAL, BIND, ALIAS };

typedef struct {
    PyObject *key, *expected; /* for BIND, the target's object, which saves a visit to the target */
    int target;
    short mode, offset; /* of a field that is a plain pointer in its object, else 0 */
} Edge;

typedef struct {
    PyObject *object, *type, *detail;
    Edge *edges;
    int kind, count;
    int stamp;     /* of a dict, its place among the stamps */
    bool distinct; /* no other such node may have the same object */
} Node;

/* What a dict's version was when it was last found to be right. They lie apart, to be read at once. */
typedef struct {
    uint64_t version;
    int node;
} Stamp;

/* A pointer or a size in an object, and its value when the node was last found to be right. */
typedef struct {
    const uintptr_t *at;
    uintptr_t value;
    int node;
} Word;

/* The table of DLPack 1.3's exchange protocol. */
typedef struct {
    uint32_t major, minor;
    void *older, *allocate, *export, *import;
    int (*describe)(PyObject *array, Tensor *out);
} Exchange;

typedef struct {
    PyObject_HEAD
    PyObject *source; /* the tuples that own every object below, and MISSING */
    PyObject *missing, *wanted;
    PyObject *arrays; /* owns those below */
    Node *nodes;
    Edge *edges;
    Stamp *stamps;
    Word *words, *words_end; /* in the order of their nodes, each of which they stand for whole */
    wchar_t *counters;       /* of each stamp's version, in a type that libc searches with vectors */
    uint64_t writes;         /* the count of those that the stamps have been compared with */
    uint64_t *due;           /* a bit for each node that the next pass must visit */
    uintptr_t *addresses;    /* of the distinct nodes' objects, in order */
    int count, probed, dicts, distinct;
    bool moved; /* objects have been replaced by others since the last pass that succeeded */
    int runs_python;
    int failed_node, failed_edge;
} Guards;

static inline void set_due(Guards *self, int node, bool due) {
    uint64_t *word = &self->due[node / 64], bit = UINT64_C(1) << node % 64;
    *word = due ? *word | bit : *word & ~bit;
}

static void stamp(Guards *self, Node *node) {
    Stamp *stamp = &self->stamps[node->stamp];
    stamp->version = writes.versions[self->counters[node->stamp] = counter_of(node->object)];
    set_due(self, stamp->node, !count_writes(node->object));
}

static void find_written(Guards *self) {
    wchar_t *first = self->counters, *end = first + self->dicts;
    if (writes.total - self->writes > RECENT) {
        for (int i = 0; i < self->dicts; i++)
            if (UNLIKELY(writes.versions[first[i]] != self->stamps[i].version))
                set_due(self, self->stamps[i].node, true);
        self->writes = writes.total;
    }
    for (; self->writes < writes.total; self->writes++)
        for (wchar_t *at = first; (at = wmemchr(at, writes.recent[self->writes % RECENT], end - at)); at++)
            set_due(self, self->stamps[at - first].node, true);
}

static bool same_bytes(PyObject *a, PyObject *b) {
    Py_buffer x = {0}, y = {0};
    bool same = PyObject_GetBuffer(a, &x, PyBUF_FULL_RO) == 0 && PyObject_GetBuffer(b, &y, PyBUF_FULL_RO) == 0 &&
                x.len == y.len && memcmp(x.buf, y.buf, x.len) == 0;
    PyBuffer_Release(&x);
    PyBuffer_Release(&y);
    return same;
}

/* Unlike ==, it tells 0.0 from -0.0, and takes a NaN for itself. */
static bool same_value(PyObject *a, PyObject *b) {
    if (!Py_IS_TYPE(a, Py_TYPE(b))) return false;
    if (PyFloat_Check(a))
        return memcmp(&((PyFloatObject *)a)->ob_fval, &((PyFloatObject *)b)->ob_fval, sizeof(double)) == 0;
    if (PyComplex_Check(a))
        return memcmp(&((PyComplexObject *)a)->cval, &((PyComplexObject *)b)->cval, sizeof(Py_complex)) == 0;
    if (PyTuple_Check(a)) {
        bool same = PyTuple_GET_SIZE(a) == PyTuple_GET_SIZE(b);
        for (Py_ssize_t i = 0; same && i < PyTuple_GET_SIZE(a); i++)
            same = same_value(PyTuple_GET_ITEM(a, i), PyTuple_GET_ITEM(b, i));
        return same;
    }
    return PyObject_CheckBuffer(a) ? same_bytes(a, b) : PyObject_RichCompareBool(a, b, Py_EQ) > 0;
}

static inline bool follow(Guards *self, Edge *edge, PyObject *value) {
    if (value == edge->expected) return true;
    if (edge->mode <= EQUAL) return edge->mode == EQUAL && same_value(value, edge->expected);
    Node *target = &self->nodes[edge->target];
    if (edge->mode == ALIAS) return target->object == value;
    edge->expected = target->object = value, self->moved = true;
    return true;
}

static short offset_of(PyObject *getter) {
    if (Py_IS_TYPE(getter, &PyMemberDescr_Type)) {
        PyMemberDef *member = ((PyMemberDescrObject *)getter)->d_member;
        bool is_pointer = member->type == T_OBJECT || member->type == T_OBJECT_EX;
        return is_pointer && member->offset <= SHRT_MAX ? member->offset : 0;
    }
    if (!Py_IS_TYPE(getter, &PyGetSetDescr_Type)) return 0;
    if (PyDescr_TYPE(getter) == &PyCell_Type) return offsetof(PyCellObject, ob_ref);
    const char *name = ((PyGetSetDescrObject *)getter)->d_getset->name;
    if (PyDescr_TYPE(getter) == &PyType_Type && strcmp(name, "__bases__") == 0) return offsetof(PyTypeObject, tp_bases);
    if (PyDescr_TYPE(getter) != &PyFunction_Type) return 0;
    if (strcmp(name, "__code__") == 0) return offsetof(PyFunctionObject, func_code);
    if (strcmp(name, "__defaults__") == 0) return offsetof(PyFunctionObject, func_defaults);
    return strcmp(name, "__kwdefaults__") == 0 ? offsetof(PyFunctionObject, func_kwdefaults) : 0;
}

/* Returns where an object keeps a field, if that is known. The public PyObject_GenericGetDict gives
 * no such place, and calling it for every object would make a model's check a fifth slower. */
static inline PyObject **place_of(PyObject *object, Edge *edge) {
    if (edge->key == Py_None) return _PyObject_GetDictPtr(object);
    return edge->offset ? (PyObject **)((char *)object + edge->offset) : NULL;
}

/* The value is borrowed: its owner is the object itself. */
static inline PyObject *field_of(Guards *self, PyObject *object, Edge *edge) {
    PyObject *getter = edge->key, *value;
    if (getter == Py_Ellipsis) return object;
    PyObject **field = place_of(object, edge);
    if (field && *field) return *field;
    if (field && Py_IS_TYPE(object, &PyFunction_Type) && getter != Py_None) return Py_None;
    if (getter == Py_None) value = PyObject_GenericGetDict(object, NULL);
    else if (Py_IS_TYPE(getter, &PyMemberDescr_Type) || Py_IS_TYPE(getter, &PyGetSetDescr_Type))
        value = Py_TYPE(getter)->tp_descr_get(getter, object, NULL);
    else value = PyObject_CallOneArg(getter, object);
    if (!value) return PyErr_Clear(), self->missing;
    if (Py_REFCNT(value) == 1) return Py_DECREF(value), NULL;
    Py_DECREF(value);
    return value;
}

/* Counts a dict's keys that are among names. */
static Py_ssize_t count_named(PyObject *dict, PyObject *names) {
    if (PyDict_GET_SIZE(names) < PyDict_GET_SIZE(dict)) return count_named(names, dict);
    Py_ssize_t position = 0, count = 0;
    for (PyObject *key; PyDict_Next(dict, &position, &key, NULL);) count += PyDict_Contains(names, key) > 0;
    return count;
}

/* What a graph's nodes have built in of a tensor. */
typedef struct {
    int (*describe)(PyObject *array, Tensor *out);
    int64_t address;
    int32_t device_type, device_index, ndim;
    uint32_t dtype;
    struct { int64_t extent, stride; } axes[];
} Layout;

static inline bool has_layout(PyObject *array, const Layout *layout) {
    Tensor t;
    if (layout->describe(array, &t) != 0 || t.ndim != layout->ndim) return false;
    for (int i = 0; i < t.ndim; i++)
        if (t.shape[i] != layout->axes[i].extent || (t.strides ? t.strides[i] : 0) != layout->axes[i].stride)
            return false;
    return ADDRESS(t.data) + (int64_t)t.byte_offset == layout->address && t.device_type == layout->device_type &&
           t.device_index == layout->device_index && t.dtype == layout->dtype;
}

#define AHEAD 4
#define PASSED (-1)
#define WHOLE INT_MAX

/* Returns PASSED, the edge that differs, or WHOLE. */
static inline int check_node(Guards *self, Node *node) {
    PyObject *object = node->object, *value;
    Edge *edges = node->edges;
    if (node->type != Py_None && (PyObject *)Py_TYPE(object) != node->type) return WHOLE;
    switch (node->kind) {
    case PICK:
        for (int i = 0; i < node->count; i++) {
            Py_ssize_t index = PyLong_AsSsize_t(edges[i].key);
            if (index >= PyList_GET_SIZE(object) || !follow(self, &edges[i], PyList_GET_ITEM(object, index))) return i;
        }
        return PASSED;
    case FIELDS:
        for (int i = 0; i < node->count; i++)
            if (!(value = field_of(self, object, &edges[i])) || !follow(self, &edges[i], value)) return i;
        return PASSED;
    case SEQUENCE:
        if (PySequence_Fast_GET_SIZE(object) != node->count) return WHOLE;
        for (int i = 0; i < node->count; i++)
            if (!follow(self, &edges[i], PySequence_Fast_GET_ITEM(object, i))) return i;
        return PASSED;
    case ITERATED: {
        OWNED PyObject *iterator = PyObject_CallOneArg(node->detail, object);
        int i = 0;
        bool same = iterator != NULL;
        for (; same && (value = PyIter_Next(iterator)); i++) {
            same = i < node->count && follow(self, &edges[i], value);
            Py_DECREF(value);
        }
        return same && i == node->count ? PASSED : WHOLE;
    }
    case MAPPING: {
        if (2 * PyDict_GET_SIZE(object) != node->count) return WHOLE;
        Py_ssize_t position = 0;
        PyObject *key;
        for (int i = 0; PyDict_Next(object, &position, &key, &value); i += 2) {
            if (!follow(self, &edges[i], key)) return WHOLE;
            if (!follow(self, &edges[i + 1], value)) return i + 1;
        }
        break;
    }
    case NAMESPACE:
        for (int i = 0; i < node->count; i++)
            if (!(value = PyDict_GetItemWithError(object, edges[i].key)) || !follow(self, &edges[i], value)) return i;
        if (count_named(object, node->detail) != node->count) return WHOLE;
        break;
    case TENSOR: return has_layout(object, (Layout *)PyBytes_AS_STRING(node->detail)) ? PASSED : WHOLE;
    default: return PASSED;
    }
    stamp(self, node);
    return PASSED;
}

static int by_address(const void *a, const void *b) {
    uintptr_t x = *(const uintptr_t *)a, y = *(const uintptr_t *)b;
    return (x > y) - (x < y);
}

/* Two objects that have become one could answer `is` differently. */
static bool all_distinct(Guards *self) {
    uintptr_t *addresses = self->addresses;
    int count = 0, i = 1;
    for (Node *node = self->nodes; node < self->nodes + self->count; node++)
        if (node->distinct) addresses[count++] = (uintptr_t)node->object;
    qsort(addresses, self->distinct = count, sizeof *addresses, by_address);
    while (i < count && addresses[i - 1] != addresses[i]) i++;
    return i >= count;
}

static PyObject *guards_among(Guards *self, PyObject *objects) {
    if (!PyList_Check(objects)) return wrong_type("Guards.among", "objects", "a list", objects);
    PyObject *found = PyList_New(0);
    for (Py_ssize_t i = 0; found && i < PyList_GET_SIZE(objects); i++) {
        uintptr_t address = (uintptr_t)PyList_GET_ITEM(objects, i);
        if (!bsearch(&address, self->addresses, self->distinct, sizeof address, by_address)) continue;
        OWNED PyObject *index = PyLong_FromSsize_t(i);
        if (!index || PyList_Append(found, index) < 0) Py_CLEAR(found);
    }
    return found;
}

static bool fail(Guards *self, Node *node, int edge) {
    self->failed_node = (int)(node - self->nodes), self->failed_edge = edge == WHOLE ? -1 : edge;
    return false;
}

static bool keep_children(Node *node, PyObject *held) {
    for (Edge *edge = node->edges; edge < node->edges + node->count; edge++)
        if (edge->mode == BIND && PyList_Append(held, edge->expected) < 0) return false;
    return true;
}

#define WORDS_BESIDE_EDGES 3 /* a list's type, its size and the address of its items */

static Word *add_word(Word *word, const void *at, int node) {
    *word = (Word){at, *(const uintptr_t *)at, node};
    return word + 1;
}

/* Returns the end of the words that stand for a node which has just passed, or NULL if none can. */
static Word *add_words(Word *word, Node *node, int index) {
    PyObject *object = node->object;
    if (node->kind != FIELDS && node->kind != SEQUENCE) return NULL;
    word = add_word(word, &object->ob_type, index);
    if (node->kind == SEQUENCE) word = add_word(word, &((PyVarObject *)object)->ob_size, index);
    if (node->kind == SEQUENCE && PyList_Check(object))
        word = add_word(word, &((PyListObject *)object)->ob_item, index);
    for (int i = 0; i < node->count; i++) {
        Edge *edge = &node->edges[i];
        if (edge->key == Py_Ellipsis) continue;
        PyObject **field = node->kind == SEQUENCE ? &PySequence_Fast_ITEMS(object)[i] : place_of(object, edge);
        /* A value that is only equal is not ours to keep, and another could come to have its address. */
        if (!field || (edge->mode == EQUAL && *field && *field != edge->expected)) return NULL;
        word = add_word(word, field, index);
    }
    return word;
}

static void list_words(Guards *self) {
    self->words_end = self->words;
    for (int index = 0; index < self->count - self->probed; index++) {
        Word *end = add_words(self->words_end, &self->nodes[index], index);
        if (end) self->words_end = end;
        if (self->nodes[index].stamp < 0) set_due(self, index, !end);
    }
}

/* Returns the first node from index on that must be visited, or the count of those that are not probed. */
static inline int next_due(Guards *self, int index, Word **next_word) {
    int end = self->count - self->probed;
    for (; index < end; index = (index | 63) + 1) {
        uint64_t ahead = self->due[index / 64] >> index % 64;
        if (ahead) {
            index += __builtin_ctzll(ahead);
            break;
        }
    }
    Word *word = *next_word;
    for (; word < self->words_end && word->node < index; word++)
        if (UNLIKELY(*word->at != word->value)) return self->moved = true, word->node;
    *next_word = word;
    return Py_MIN(index, end);
}

static bool check_structure(Guards *self, PyObject *held) {
    find_written(self);
    self->moved |= held != NULL;
    Word *word = self->words;
    for (int index = 0, end = self->count - self->probed; index <= end; index++) {
        if (!self->moved) index = next_due(self, index, &word);
        if (index == end) break;
        Node *soon = &self->nodes[index + AHEAD]; /* a pass mostly waits for memory, and like nodes come in runs */
        __builtin_prefetch(soon->object), __builtin_prefetch(soon->detail);
        int edge = check_node(self, &self->nodes[index]);
        if (UNLIKELY(held) && edge == PASSED && !keep_children(&self->nodes[index], held)) edge = WHOLE;
        if (edge != PASSED) return fail(self, &self->nodes[index], edge);
    }
    if (self->moved && !all_distinct(self)) return fail(self, self->nodes, WHOLE);
    if (self->moved && !held) list_words(self);
    self->moved = false;
    return true;
}

/* The last nodes call functions that may run Python, so `objects` holds what they are called with. */
static bool check_probes(Guards *self, PyObject *objects) {
    for (int i = 0; i < self->probed; i++) {
        Node *node = &self->nodes[self->count - self->probed + i];
        PyObject *object = PyTuple_GET_ITEM(objects, i);
        if (node->type != Py_None && (PyObject *)Py_TYPE(object) != node->type) return fail(self, node, WHOLE);
        for (int j = 0; j < node->count; j++) {
            Edge *edge = &node->edges[j];
            OWNED PyObject *value = PyObject_Vectorcall(edge->key, &object, object != self->missing, NULL);
            if (!value || PyObject_RichCompareBool(value, edge->expected, Py_EQ) <= 0) return fail(self, node, j);
        }
    }
    return true;
}

static PyObject *guards_check(Guards *self, PyObject *roots) {
    if (!PyList_Check(roots)) return wrong_type("Guards.check", "roots", "a list", roots);
    Py_ssize_t count = PyTuple_GET_SIZE(self->wanted);
    OWNED PyObject *wanted = PyTuple_New(count), *probed = PyTuple_New(self->probed);
    OWNED PyObject *held = self->runs_python ? PyList_New(0) : NULL;
    bool same = wanted && probed && (held || !self->runs_python);
    if (same) {
        int collecting = PyGC_Disable(); /* a finalizer could free what is borrowed */
        self->nodes[0].object = roots;
        if ((same = check_structure(self, held))) {
            for (Py_ssize_t i = 0; i < count; i++)
                PyTuple_SET_ITEM(wanted, i,
                                 Py_NewRef(self->nodes[PyLong_AsLong(PyTuple_GET_ITEM(self->wanted, i))].object));
            for (int i = 0; i < self->probed; i++)
                PyTuple_SET_ITEM(probed, i, Py_NewRef(self->nodes[self->count - self->probed + i].object));
        }
        if (collecting) PyGC_Enable();
    }
    if (same && check_probes(self, probed) && !PyErr_Occurred()) return Py_NewRef(wanted);
    if (PyErr_Occurred() && !PyErr_ExceptionMatches(PyExc_Exception)) return NULL;
    PyErr_Clear(); /* what can no longer be read has changed */
    Py_RETURN_NONE;
}

#define ALLOCATE(array, count) ((array) = keep_array(&self->arrays, count, sizeof *(array)))

static bool read_nodes(Guards *self, PyObject *nodes, PyObject *edges) {
    Py_ssize_t count = PyTuple_GET_SIZE(nodes), total = PyTuple_GET_SIZE(edges) / 3, used = 0;
    if (!ALLOCATE(self->nodes, count + AHEAD) || !ALLOCATE(self->edges, total) || !ALLOCATE(self->stamps, count) ||
        !ALLOCATE(self->counters, count) || !ALLOCATE(self->due, count / 64 + 1) || !ALLOCATE(self->addresses, count) ||
        !ALLOCATE(self->words, total + WORDS_BESIDE_EDGES * count))
        return false;
    for (Py_ssize_t i = 0; i < total; i++) {
        PyObject **fields = &PyTuple_GET_ITEM(edges, 3 * i);
        Edge *edge = &self->edges[i];
        *edge = (Edge){.key = fields[0], .mode = (short)PyLong_AsLong(fields[1]), .offset = offset_of(fields[0])};
        if (edge->mode >= BIND) edge->target = (int)PyLong_AsLong(fields[2]);
        else edge->expected = fields[2];
    }
    for (; self->count < count; self->count++) {
        Node *node = &self->nodes[self->count];
        int distinct;
        if (!PyArg_ParseTuple(PyTuple_GET_ITEM(nodes, self->count), "iOOpOi", &node->kind, &node->type, &node->detail,
                              &distinct, &node->object, &node->count))
            return false;
        node->distinct = distinct, node->edges = self->edges + used;
        used += node->count, self->probed += node->kind == PROBES;
        node->stamp = node->kind == MAPPING || node->kind == NAMESPACE ? self->dicts++ : -1;
        if (node->stamp >= 0) self->stamps[node->stamp].node = self->count;
        set_due(self, self->count, true);
    }
    return !PyErr_Occurred();
}

static PyObject *guards_new(PyTypeObject *type, PyObject *args, PyObject *kwargs) {
    PyObject *nodes, *edges;
    Guards *self = (Guards *)type->tp_alloc(type, 0);
    if (!self) return NULL;
    self->source = Py_NewRef(args), self->moved = true;
    if (!PyArg_ParseTuple(args, "O!O!O!Op", &PyTuple_Type, &nodes, &PyTuple_Type, &edges, &PyTuple_Type, &self->wanted,
                          &self->missing, &self->runs_python) ||
        !read_nodes(self, nodes, edges))
        Py_CLEAR(self);
    return (PyObject *)self;
}

/* It has no tp_clear, like a tuple: any cycle also passes through something that can be changed. */
static int guards_traverse(Guards *self, visitproc visit, void *arg) {
    Py_VISIT(self->source);
    return 0;
}

static void guards_dealloc(Guards *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->arrays);
    Py_XDECREF(self->source);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject GuardsType = {
    TYPE("Guards", Guards, Py_TPFLAGS_HAVE_GC),
    .tp_new = guards_new,
    .tp_dealloc = (destructor)guards_dealloc,
    .tp_traverse = (traverseproc)guards_traverse,
    .tp_methods =
        (PyMethodDef[]){
            {"check", (PyCFunction)guards_check, METH_O,
             "Returns the wanted nodes' objects, or None if anything differs."},
            {"among", (PyCFunction)guards_among, METH_O, "Returns the indices of the objects that the last check met."},
            {0},
        },
    .tp_members =
        (PyMemberDef[]){
            {"failed_node", T_INT, offsetof(Guards, failed_node), READONLY},
            {"failed_edge", T_INT, offsetof(Guards, failed_edge), READONLY},
            {0},
        },
};

FUNCTION(describe_tensor, VARARGS, "Returns the detail of a TENSOR node, or None if DLPack cannot say.") {
    PyObject *capsule, *array;
    Tensor t;
    if (!PyArg_ParseTuple(args, "OO", &capsule, &array)) return NULL;
    Exchange *exchange = PyCapsule_GetPointer(capsule, "dlpack_exchange_api");
    if (!exchange || exchange->major != DL_MAJOR || !exchange->describe || exchange->describe(array, &t) != 0)
        return PyErr_Clear(), Py_NewRef(Py_None);
    Layout *layout;
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, sizeof *layout + t.ndim * sizeof *layout->axes);
    if (!bytes) return NULL;
    layout = (Layout *)PyBytes_AS_STRING(bytes);
    *layout =
        (Layout){exchange->describe, ADDRESS(t.data) + t.byte_offset, t.device_type, t.device_index, t.ndim, t.dtype};
    for (int i = 0; i < t.ndim; i++)
        layout->axes[i].extent = t.shape[i], layout->axes[i].stride = t.strides ? t.strides[i] : 0;
    return bytes;
}

FUNCTION(instance_dict, O, "Returns the dict of an object's attributes, or None. It runs none of its code.") {
    PyObject *dict = PyObject_GenericGetDict(argument, NULL);
    return dict ? dict : (PyErr_Clear(), Py_NewRef(Py_None));
}
