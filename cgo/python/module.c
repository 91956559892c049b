/* The module, and its link to the Python package. */
#include "core.h"

struct Package package;
struct Interned interned;
Function *functions;

static bool look_up(const char *module_name, const char *name, PyObject **field) {
    OWNED PyObject *module = PyImport_ImportModule(module_name);
    Py_XSETREF(*field, module ? PyObject_GetAttrString(module, name) : NULL);
    return *field != NULL;
}

/* The interpreter calls a C method directly only on instances of the very class that holds it. So
 * each of the package's classes gets its own copy of the methods that it inherits from its C base. */
static bool rebind_methods(PyTypeObject *type) {
    for (PyMethodDef *method = type->tp_base->tp_methods; method && method->ml_name; method++) {
        OWNED PyObject *found = PyObject_GetAttrString((PyObject *)type, method->ml_name);
        if (!found) return false;
        bool inherited = Py_IS_TYPE(found, &PyMethodDescr_Type) && ((PyMethodDescrObject *)found)->d_method == method;
        if (!inherited || method->ml_name[0] == '_') continue;
        OWNED PyObject *own = PyDescr_NewMethod(type, method);
        if (!own || PyObject_SetAttrString((PyObject *)type, method->ml_name, own) < 0) return false;
    }
    return true;
}

FUNCTION(connect, NOARGS, "Finds the classes and functions that this module needs in the package.") {
#define CLASS(home, name, field) \
    if (!look_up("xpuruntime." #home, #name, (PyObject **)&package.field) || !rebind_methods(package.field)) return NULL;
#define HOOK(home, name) \
    if (!look_up("xpuruntime." #home, #name, &package.name)) return NULL;
    EACH_CLASS(CLASS)
    EACH_HOOK(HOOK)
    /* This slot is not inherited, so a user's subclass still gets its own __init__. */
    package.stream->tp_vectorcall = stream_construct;
    package.event->tp_vectorcall = event_construct;
    Py_RETURN_NONE;
}

static bool populate(PyObject *module) {
    PyTypeObject *types[] = {&HandleType, &ScopeType,      &DeviceType,       &StreamType,        &EventType,
                             &ParamType,  &GraphType,      &BufferType,       &MemoryManagerType, &TracerType,
                             &GuardsType, &DictWritesType, &HostArrayBaseType};
    for (size_t i = 0; i < Py_ARRAY_LENGTH(types); i++)
        if (PyModule_AddType(module, types[i]) < 0) return false;
    for (Function *function = functions; function; function = function->next)
        if (PyModule_AddFunctions(module, function->table) < 0) return false;

#define CONSTANT(name) (PyModule_AddIntConstant(module, #name, GO_##name) == 0)
    return CONSTANT(STATUS_PENDING) && CONSTANT(MAX_SOURCE_BYTES) && CONSTANT(MAX_BINARY_BYTES) &&
           CONSTANT(MAX_KERNELS) && CONSTANT(MAX_TEXT_BYTES) && CONSTANT(ARG_BOOL) && CONSTANT(ARG_INT) &&
           CONSTANT(ARG_FLOAT) && CONSTANT(ARG_VECTOR) && CONSTANT(ARG_STRUCT) && CONSTANT(ARG_UNSUPPORTED) &&
           CONSTANT(DL_CPU) && CONSTANT(DL_CUDA) && CONSTANT(DL_PINNED) && CONSTANT(DL_MANAGED) &&
           CONSTANT(DL_INDEX_SHIFT);
}

/* It runs at every import, in any interpreter, and so before one can touch what another has set up. */
static int execute(PyObject *module) {
    static bool initialized;
    if (PyInterpreterState_Get() != PyInterpreterState_Main()) {
        PyErr_SetString(PyExc_ImportError,
                        "xpuruntime cannot be imported in a subinterpreter, because a process has one runtime; "
                        "use it from the main interpreter, or in a process of its own");
        return -1;
    }
#define INTERN(name) (interned.name = PyUnicode_InternFromString(#name)) &&
    if (!initialized) initialized = EACH_NAME(INTERN) import_init() && scope_init();
    return initialized && populate(module) ? 0 : -1;
}

static struct PyModuleDef definition = {
    PyModuleDef_HEAD_INIT,
    .m_name = "xpuruntime._core",
    .m_doc = "The calls that are hot or that wait.",
    .m_slots = (PyModuleDef_Slot[]){{Py_mod_exec, execute}, {0}},
};

PyMODINIT_FUNC PyInit__core(void) { return PyModuleDef_Init(&definition); }
