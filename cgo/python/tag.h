/* Tagged arguments, for Stream.launch and Param.
 *
 * A function that takes `kept` adds the objects that own an argument's memory to that list, which
 * it makes when it first needs to. */
#pragma once

#include "core.h"

/* Takes over the reference to owner, which may be the NULL of a failed call. */
bool keep(PyObject **kept, PyObject *owner);
/* Returns zeroed memory that lasts as long as *kept. */
void *keep_array(PyObject **kept, size_t count, size_t item_size);
bool tag_value(PyObject *value, go_argument *out, PyObject **kept);
bool tag_handle(PyObject *value, int64_t kind, go_argument *out);

static inline void set_double(go_argument *out, int64_t tag, double number) {
    out->tag = tag;
    memcpy(&out->value, &number, sizeof number);
}
