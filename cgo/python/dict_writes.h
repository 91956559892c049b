/* The one watcher of dicts, and its count of the writes to them. Python tells of those from 3.12. */
#pragma once

#include "core.h"

#include <wchar.h>

#define RECENT 8 /* searching for more counters than these would be slower than reading all */

extern struct WriteCounts {
    uint64_t total;
    uint64_t versions[1 << 14]; /* by counter_of. Dicts that share one only cause each other a needless check */
    wchar_t recent[RECENT];     /* the counters of the latest writes */
} writes;

static inline int counter_of(PyObject *dict) { return ((uintptr_t)dict >> 4) * UINT64_C(0x9e3779b97f4a7c15) >> 50; }

/* Has a dict watched, and says whether every write to it will be counted. It never raises. */
bool count_writes(PyObject *dict);
