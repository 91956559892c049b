// The functions that the runtime binds and the double has no model of.
#include "abi.h"

#define NOT_SUPPORTED(name, ...) \
  __attribute__((weak)) int name(void) { return 801; }
REQUIRED_FUNCTIONS(NOT_SUPPORTED)

// NVRTC loads the driver for its cache, and calls this unchecked.
NOT_SUPPORTED(cuGetExportTable)
