/* What the files that exchange arrays with other libraries share, and DLPack's ABI. */
#pragma once

#include "core.h"

#define DL_MAJOR 1
#define DL_MINOR 1
#define DL_READ_ONLY 1
#define DL_COPIED 2

/* A consumer renames a capsule that it has taken over. */
#define LEGACY_CAPSULE "dltensor"
#define VERSIONED_CAPSULE "dltensor_versioned"
#define USED "used_"

typedef struct {
    void *data;
    int32_t device_type, device_index, ndim;
    uint32_t dtype;           /* a byte of code, a byte of bits and two of lanes */
    int64_t *shape, *strides; /* strides count items */
    uint64_t byte_offset;
} Tensor;

#define DL_BITS(dtype) ((dtype) >> 8 & 0xff)

typedef struct LegacyTensor {
    Tensor tensor;
    void *context;
    void (*deleter)(struct LegacyTensor *);
} LegacyTensor;

typedef struct VersionedTensor {
    uint32_t major, minor;
    void *context;
    void (*deleter)(struct VersionedTensor *);
    uint64_t flags;
    Tensor tensor;
} VersionedTensor;

/* Whether a callback from another library, on any thread, may still enter Go to give something up. */
static inline bool alive(void) { return !forked && Py_IsInitialized(); }

/* Reads a tuple of two integers, such as a DLPack device or version. */
bool read_pair(const char *op, const char *name, PyObject *value, int64_t out[2]);

/* import_owners.c */

typedef enum { OWNER_OBJECT, OWNER_LEGACY, OWNER_VERSIONED } OwnerKind;

/* Returns a Buffer over array, whose owner is released once the runtime is done with it. The
 * caller gives up the owner if, and only if, *taken is set. */
PyObject *import_with_owner(Handle *stream, go_foreign_array *array, PyObject *item_type, void *owner, OwnerKind kind,
                            bool *taken);
