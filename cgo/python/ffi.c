/* The foreign function interface to Go: loading it, the fork flag, statuses, and waiting in slices. */
#include "core.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <sys/mman.h>
#include <time.h>

#define SIGNAL_STACK_BYTES (1 << 20)
#define ENDLESS_SECONDS 1e9 /* more would overflow a deadline */

go_entries go;
bool forked;
static bool watching_forks, loaded;

static void note_fork(void) { forked = true; }

bool refuse_after_fork(void) {
    if (forked)
        PyErr_SetString(package.ForkError, "xpuruntime cannot run in a process that was forked after its first use, "
                                           "because its threads and devices stay with the parent; start workers with "
                                           "multiprocessing.get_context(\"spawn\"), or fork before the first use");
    return !forked;
}

FUNCTION(check_fork, NOARGS, "Raises ForkError where Go must not be entered.") {
    return refuse_after_fork() ? Py_NewRef(Py_None) : NULL;
}

/* Go gives a thread that has no signal stack one of 32 KiB. Python's handlers then run there too,
 * and nest, so a few signals at once would overflow it. This also replaces faulthandler's, which
 * Python takes away before our last calls: Go aborts without one. */
static void ensure_signal_stack(void) {
    stack_t stack;
    if (sigaltstack(NULL, &stack) != 0) return;
    if (!(stack.ss_flags & SS_DISABLE) && stack.ss_size >= SIGNAL_STACK_BYTES) return;
    void *memory = mmap(NULL, SIGNAL_STACK_BYTES, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (memory != MAP_FAILED) sigaltstack(&(stack_t){.ss_sp = memory, .ss_size = SIGNAL_STACK_BYTES}, NULL);
}

FUNCTION(watch_forks, NOARGS, "Says that Go is about to load.") {
    if (!watching_forks && pthread_atfork(NULL, NULL, note_fork) != 0) return PyErr_NoMemory();
    watching_forks = true;
    Py_RETURN_NONE;
}

static int ensure_main_signal_stack(void *unused) {
    ensure_signal_stack();
    return 0;
}

/* The main thread takes the process's signals, whichever thread calls this. */
FUNCTION(keep_signal_stack, NOARGS, "Gives this thread and the main one a lasting signal stack.") {
    ensure_signal_stack();
    Py_AddPendingCall(ensure_main_signal_stack, NULL);
    Py_RETURN_NONE;
}

static void finish_exit(void) {
    ensure_signal_stack(); /* after a first use in an atexit handler, Python skips our own */
    if (!forked) go.FinishExit();
}

FUNCTION(find_entries, O, "Finds the entries of the loaded Go library.") {
    OWNED PyObject *encoded = NULL;
    if (!PyUnicode_FSConverter(argument, &encoded)) return NULL;
    void *library = dlopen(PyBytes_AS_STRING(encoded), RTLD_NOW | RTLD_NOLOAD);
    if (!library) return PyErr_Format(PyExc_ImportError, "%R is not loaded", argument);
#define FIND(name, symbol)                   \
    if (!(go.name = dlsym(library, symbol))) \
        return PyErr_Format(PyExc_ImportError, "%R lacks %s; reinstall xpuruntime", argument, symbol);
    GO_EACH_ENTRY(FIND)
    if (!loaded) Py_AtExit(finish_exit); /* if its table is full, exit is only less tidy */
    loaded = true;
    Py_RETURN_NONE;
}

int64_t raise_failure(int64_t status) {
    if (status == GO_STATUS_PENDING) return -1; /* wait_again has raised */
    if (status == GO_STATUS_ASK) return status; /* the caller answers */
    OWNED PyObject *error = PyObject_CallFunction(package.exception_for, "L", (long long)-status);
    if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    return -1;
}

static int64_t now(void) {
    struct timespec t;
    clock_gettime(CLOCK_MONOTONIC, &t);
    return t.tv_sec * INT64_C(1000000000) + t.tv_nsec;
}

bool set_timeout(Wait *wait, PyObject *timeout) {
    const char *op = wait->op;
    double seconds = PyFloat_AsDouble(timeout);
    if (seconds == -1 && PyErr_Occurred()) {
        if (!PyErr_ExceptionMatches(PyExc_TypeError)) return false;
        PyErr_Clear();
        return wrong_type(op, "timeout", "a number of seconds or None", timeout);
    }
    if (!(seconds >= 0)) {
        PyErr_Format(PyExc_ValueError, "%s: timeout is %R; give 0 or more seconds, or None", op, timeout);
        return false;
    }
    if (seconds < ENDLESS_SECONDS) {
        int64_t length = (int64_t)(seconds * 1e9);
        wait->timeout = seconds;
        wait->deadline = now() + length;
        wait->slice = Py_MIN(length, GO_LONGEST_SLICE);
    }
    return true;
}

static bool pass_on_warning(void) {
    int64_t reply = checked(go.TakeWarning());
    return reply == 0 || (reply > 0 && succeeded(PyObject_CallFunction(package.warn, "L", (long long)reply)));
}

bool wait_again(Wait *wait) {
    /* A handler may fork. */
    if (PyErr_CheckSignals() < 0 || !refuse_after_fork() || !pass_on_warning()) return false;
    if (!wait || wait->timeout < 0) return true;
    int64_t left = wait->deadline - now();
    if (left > 0) {
        wait->slice = Py_MIN(left, GO_LONGEST_SLICE);
        return true;
    }
    char seconds[32];
    PyOS_snprintf(seconds, sizeof seconds, "%g", wait->timeout);
    PyErr_Format(PyExc_TimeoutError,
                 "%s: not finished after %s s; the queued work goes on, so wait again or for longer", wait->op,
                 seconds);
    return false;
}

static void abandon_job(int64_t job) {
    if (!forked) RELEASING_GIL(go.AbandonJob(job));
}

int64_t join(Wait *wait, int64_t job) {
    if (job < 0 || TAG_OF(job) != GO_TAG_JOB) return job;
    int64_t status;
    do status = RELEASING_GIL(go.AwaitJob(job, wait->slice));
    while (status == GO_STATUS_PENDING && wait_again(wait));
    if (status == GO_STATUS_PENDING) abandon_job(job);
    return checked(status);
}

int64_t outwait_driver(Wait *wait, int64_t job) {
    while (wait_again(NULL)) {
        int64_t left = wait && wait->timeout >= 0 ? wait->deadline - now() : GO_LONGEST_SLICE;
        if (left <= 0) return WITHOUT_GIL(go.StopJob(job));
        int64_t status = RELEASING_GIL(go.AwaitJob(job, Py_MIN(left, GO_LONGEST_SLICE)));
        if (status != GO_STATUS_PENDING) return checked(status);
    }
    abandon_job(job);
    return -1;
}

bool refuse_unless_loaded(void) {
    if (!loaded) PyErr_SetString(PyExc_RuntimeError, "the Go library is not loaded");
    return loaded && refuse_after_fork();
}

static PyObject *integer_from(int64_t status) { return status < 0 ? NULL : PyLong_FromLongLong(status); }

FUNCTION(finish, VARARGS, "Raises a status's failure, or waits for its job.") {
    long long status;
    Wait wait;
    if (!PyArg_ParseTuple(args, "LsO&", &status, &wait.op, read_timeout, &wait) || !refuse_unless_loaded()) return NULL;
    PyObject *result = integer_from(join(&wait, checked(status)));
    release_import_owners();
    return result;
}

FUNCTION(wait, VARARGS, "Calls one of package bind's waits, in slices.") {
    const char *name;
    long long operands[3];
    Wait wait;
    if (!PyArg_ParseTuple(args, "ssO&|LLL", &name, &wait.op, read_timeout, &wait, &operands[0], &operands[1],
                          &operands[2]) ||
        !refuse_unless_loaded())
        return NULL;
#define DISPATCH(entry, count, arguments)                                \
    if (strcmp(name, #entry) == 0 && PyTuple_GET_SIZE(args) == 3 + count) \
        return integer_from(WAIT_FOR(&wait, go.entry arguments));
    GO_EACH_WAIT(DISPATCH, operands, wait.slice)
    return PyErr_Format(PyExc_TypeError, "no wait called %s takes these operands", name);
}

FUNCTION(check_timeout, VARARGS, "Raises if a timeout is not valid.") {
    Wait wait;
    return PyArg_ParseTuple(args, "sO&", &wait.op, read_timeout, &wait) ? Py_NewRef(Py_None) : NULL;
}
