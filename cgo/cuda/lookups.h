// The files that NVRTC looks for. Its API does not list them, so its calls to fopen are observed.
#pragma once

#include <stdio.h>

// Has a loaded library's calls to fopen pass through here. They behave as before on a thread that
// has no log.
void xpu_observe_lookups(void* library);

// Sets this thread's log, or with NULL removes it. The log gets an entry for each file that is opened
// for reading: '+' if it was found or else '-', its path and a NUL. A file that begins with a byte-order
// mark, which NVRTC rejects, is opened after it.
void xpu_log_lookups(FILE* log);
