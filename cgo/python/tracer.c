/* Tracer: tells Python which code a call runs, and which C functions that code calls.
 *
 * It is a profile function that asks about each code object and C function once, and remembers the
 * answer, so a model's thousands of calls cost a lookup each. */
#include "core.h"

/* What `on_frame` answers about a code object. */
enum { FRAME_TRUSTED, FRAME_TRACED, FRAME_WATCHED, FRAME_MUTED };
/* What `on_builtin` answers about a C function. */
enum { BUILTIN_HARMLESS, BUILTIN_ASK_AGAIN, BUILTIN_MUTED };
#define UNKNOWN (-2)

typedef struct {
    PyObject_HEAD
    PyObject *listener; /* NULL during the probe */
    PyObject *answers;  /* by the address of a code object, or of a C function's definition */
    PyFrameObject *muted_in;
    bool muted_by_builtin;
    bool hears;         /* the probe was reported */
    Py_tracefunc outer; /* a profiler that was there first still hears everything */
    PyObject *outer_object;
} Tracer;

static long recall(Tracer *self, void *address) {
    OWNED PyObject *key = PyLong_FromVoidPtr(address);
    PyObject *answer = key ? PyDict_GetItemWithError(self->answers, key) : NULL;
    return answer ? PyLong_AsLong(answer) : PyErr_Occurred() ? -1 : UNKNOWN;
}

/* Calls the listener, and remembers its answer under address, unless that is NULL. */
static long ask(Tracer *self, const char *method, PyFrameObject *frame, PyObject *detail, void *address) {
    OWNED PyObject *answer = PyObject_CallMethod(self->listener, method, "OO", frame, detail ? detail : Py_None);
    if (!answer) return -1;
    OWNED PyObject *key = address ? PyLong_FromVoidPtr(address) : NULL;
    return address && (!key || PyDict_SetItem(self->answers, key, answer) < 0) ? -1 : PyLong_AsLong(answer);
}

static int on_event(PyObject *object, PyFrameObject *frame, int event, PyObject *detail) {
    Tracer *self = (Tracer *)object;
    if (!self->listener) return self->hears = true, 0;
    if (self->outer && self->outer(self->outer_object, frame, event, detail) < 0) return -1;
    bool builtin_ends = event == PyTrace_C_RETURN || event == PyTrace_C_EXCEPTION;
    if (self->muted_in) {
        if (self->muted_in == frame && (self->muted_by_builtin ? builtin_ends : event == PyTrace_RETURN))
            self->muted_in = NULL;
        return 0;
    }
    if (builtin_ends) return 0;

    OWNED PyCodeObject *code = PyFrame_GetCode(frame);
    long mode = recall(self, code);
    if (event == PyTrace_CALL) {
        if (mode == UNKNOWN || mode == FRAME_WATCHED)
            mode = ask(self, "on_frame", frame, NULL, mode == UNKNOWN ? code : NULL);
        if (mode == FRAME_MUTED) self->muted_in = frame, self->muted_by_builtin = false;
    } else if (event == PyTrace_RETURN) {
        if (mode == FRAME_WATCHED) mode = ask(self, "on_return", frame, detail, NULL);
    } else if ((mode == FRAME_TRACED || mode == FRAME_WATCHED) && PyCFunction_Check(detail)) {
        void *definition = ((PyCFunctionObject *)detail)->m_ml;
        mode = recall(self, definition);
        if (mode != -1 && mode != BUILTIN_HARMLESS) mode = ask(self, "on_builtin", frame, detail, definition);
        if (mode == BUILTIN_MUTED) self->muted_in = frame, self->muted_by_builtin = true;
    }
    return mode == -1 ? -1 : 0;
}

static void tracer_dealloc(PyObject *object) {
    Tracer *self = (Tracer *)object;
    Py_XDECREF(self->listener);
    Py_XDECREF(self->answers);
    Py_XDECREF(self->outer_object);
    Py_TYPE(object)->tp_free(object);
}

PyTypeObject TracerType = {
    TYPE("Tracer", Tracer, 0),
    .tp_dealloc = tracer_dealloc,
};

FUNCTION(call_traced, VARARGS, "Returns a call's result, and whether the listener heard all of it.") {
    PyObject *listener, *answers, *function, *positional, *kwargs;
    if (!PyArg_ParseTuple(args, "OO!OO!O!", &listener, &PyDict_Type, &answers, &function, &PyTuple_Type, &positional,
                          &PyDict_Type, &kwargs))
        return NULL;
    OWNED Tracer *self = (Tracer *)TracerType.tp_alloc(&TracerType, 0);
    if (!self) return NULL;
    PyThreadState *thread = PyThreadState_Get();
    self->answers = Py_NewRef(answers);
    self->outer = thread->c_profilefunc, self->outer_object = Py_XNewRef(thread->c_profileobj);

    PyEval_SetProfile(on_event, (PyObject *)self);
    /* Inside a debugger's own callback Python reports nothing, which a call of any Python function shows. */
    bool probed = succeeded(PyObject_CallNoArgs(package.probe));
    self->listener = Py_NewRef(listener);
    PyObject *result = probed ? PyObject_Call(function, positional, kwargs) : NULL;
    bool still_set = thread->c_profileobj == (PyObject *)self;
    if (still_set) KEEPING_ERROR(PyEval_SetProfile(self->outer, self->outer_object));
    return result ? Py_BuildValue("NO", result, self->hears && still_set ? Py_True : Py_False) : NULL;
}
