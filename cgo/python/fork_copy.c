/* Gives a forked child its own copy of pinned memory that passes for an ordinary array.
 *
 * The CUDA driver maps pinned memory as shared, so a child would see the parent's later writes, and
 * the parent the child's. The pages are copied just before the fork, since the parent goes on at once,
 * and the child moves the copy over them. Until a fork, this costs nothing. */
#include "core.h"

#include <pthread.h>
#include <sys/mman.h>
#include <unistd.h>

#define CAPSULE "xpuruntime.fork_copy"

struct ForkCopy {
    ForkCopy *next, **link;
    void *pages, *copy;
    size_t length;
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards the list, and is held across a fork */
static ForkCopy *first;

static void before_fork(void) {
    pthread_mutex_lock(&lock);
    for (ForkCopy *c = first; c; c = c->next) {
        c->copy = mmap(NULL, c->length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE, -1, 0);
        if (c->copy != MAP_FAILED) memcpy(c->copy, c->pages, c->length);
    }
}

static void in_parent(void) {
    for (ForkCopy *c = first; c; c = c->next)
        if (c->copy != MAP_FAILED) munmap(c->copy, c->length);
    pthread_mutex_unlock(&lock);
}

static void in_child(void) {
    for (ForkCopy *c = first; c; c = c->next)
        if (c->copy == MAP_FAILED ||
            mremap(c->copy, c->length, c->length, MREMAP_MAYMOVE | MREMAP_FIXED, c->pages) == MAP_FAILED)
            mprotect(c->pages, c->length, PROT_NONE); /* out of memory: a fault is better than wrong values */
    first = NULL;
    pthread_mutex_unlock(&lock);
}

ForkCopy *begin_fork_copy(int64_t address, int64_t bytes) {
    static bool handling_forks;
    if (!handling_forks) handling_forks = pthread_atfork(before_fork, in_parent, in_child) == 0;
    ForkCopy *c = handling_forks ? malloc(sizeof *c) : NULL;
    if (!c) return PyErr_NoMemory(), NULL;
    int64_t page = sysconf(_SC_PAGESIZE), start = address / page * page;
    *c = (ForkCopy){
        .link = &first, .pages = (void *)(intptr_t)start, .length = (address + bytes - start + page - 1) / page * page};
    pthread_mutex_lock(&lock);
    if ((c->next = first)) first->link = &c->next;
    first = c;
    pthread_mutex_unlock(&lock);
    return c;
}

void end_fork_copy(ForkCopy *c) {
    if (c && !forked) {
        pthread_mutex_lock(&lock);
        if ((*c->link = c->next)) c->next->link = c->link;
        pthread_mutex_unlock(&lock);
    }
    free(c);
}

static void destroy_capsule(PyObject *capsule) { end_fork_copy(PyCapsule_GetPointer(capsule, CAPSULE)); }

FUNCTION(copy_on_fork, VARARGS, "Gives forked children a copy of some bytes, while the result lives.") {
    long long address, bytes;
    if (!PyArg_ParseTuple(args, "LL", &address, &bytes) || !refuse_unless_loaded()) return NULL;
    ForkCopy *c = begin_fork_copy(address, bytes);
    PyObject *capsule = c ? PyCapsule_New(c, CAPSULE, destroy_capsule) : NULL;
    if (!capsule) end_fork_copy(c);
    return capsule;
}
