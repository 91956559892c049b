/* Sites: the line of the user's program behind each call, for the race checker's errors.
 *
 * A site is a code object and an instruction in it. Go gets its number, and only an error turns that
 * into a line. No Python code runs here, so nothing can be raised into the call that is noted. */
#include "core.h"

#include <frameobject.h>

#define CACHE_SIZE 1024
#define HIDDEN (-1) /* the site is in a file that errors do not point to */

bool noting_sites;

static struct {
    PyCodeObject *code;
    int offset;
    int64_t number;
} cache[CACHE_SIZE];

static int offset_in(PyFrameObject *frame) {
#if PY_VERSION_HEX < 0x030B0000
    return integer_of(PyObject_GetAttr((PyObject *)frame, interned.f_lasti));
#else
    return PyFrame_GetLasti(frame);
#endif
}

static bool is_hidden(PyCodeObject *code) {
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(package.HIDDEN_PATHS); i++)
        if (PyUnicode_Tailmatch(code->co_filename, PyTuple_GET_ITEM(package.HIDDEN_PATHS, i), 0, PY_SSIZE_T_MAX, -1) >
            0)
            return true;
    return false;
}

/* Returns the site's number, HIDDEN, or 0 with an exception set. */
static int64_t look_up(PyCodeObject *code, int offset) {
    OWNED PyObject *key = Py_BuildValue("Li", (long long)ADDRESS(code), offset);
    OWNED PyObject *site = key ? Py_BuildValue("Oi", code, offset) : NULL;
    if (!site) return 0;
    PyObject *known = PyDict_GetItemWithError(package.site_numbers, key);
    if (known) return PyLong_AsLongLong(known);
    if (PyList_Append(package.sites, site) < 0) return 0;
    OWNED PyObject *number = PyLong_FromSsize_t(is_hidden(code) ? HIDDEN : PyList_GET_SIZE(package.sites));
    return number && PyDict_SetItem(package.site_numbers, key, number) == 0 ? PyLong_AsLongLong(number) : 0;
}

static int64_t number_of(PyFrameObject *frame) {
    OWNED PyCodeObject *code = PyFrame_GetCode(frame);
    int offset = offset_in(frame);
    size_t place = ((size_t)code / 16 * 31 + (size_t)offset / 2) % CACHE_SIZE;
    if (cache[place].code != code || cache[place].offset != offset) {
        int64_t number = look_up(code, offset);
        if (!number) return PyErr_Clear(), 0;
        cache[place].code = code, cache[place].offset = offset, cache[place].number = number;
    }
    return cache[place].number;
}

void note_site(void) {
    static _Thread_local int64_t *site;
    if (forked) return;
    if (!site) site = (int64_t *)(intptr_t)go.SiteAddress();
    int64_t number = HIDDEN;
    OWNED PyFrameObject *frame = (PyFrameObject *)Py_XNewRef((PyObject *)PyEval_GetFrame());
    while (frame && (number = number_of(frame)) == HIDDEN) Py_SETREF(frame, PyFrame_GetBack(frame));
    *site = Py_MAX(number, 0);
}

FUNCTION(note_site, NOARGS, "Notes the site of a cold call, if sites are wanted.") {
    if (noting_sites) note_site();
    Py_RETURN_NONE;
}

FUNCTION(note_sites, O, "Says whether calls note their site.") {
    if (!refuse_unless_loaded()) return NULL;
    noting_sites = argument == Py_True;
    Py_RETURN_NONE;
}
