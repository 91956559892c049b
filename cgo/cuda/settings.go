package cuda

/*
#include <stdlib.h>

#include "call.h"

static int setting_as_number(const char* name) {
  const char* value = getenv(name);
  return value ? atoi(value) : 0;
}
static int launch_blocking(void) { return setting_as_number("CUDA_LAUNCH_BLOCKING"); }
static int max_connections(void) { return setting_as_number("CUDA_DEVICE_MAX_CONNECTIONS"); }
static const char* queue_scale(void) { return getenv("CUDA_SCALE_LAUNCH_QUEUES"); }
static _Bool under_sanitizer(void) { return getenv("NV_SANITIZER_INJECTION_PORT_BASE"); }

static _Bool is_current(Handle context) {
  Handle current = 0;
  CU(cuCtxGetCurrent)(&current);
  return current == context;
}
*/
import "C"

// Settings are the environment's variables that change how the driver takes work.
type Settings struct {
	LaunchBlocking bool
	MaxConnections int // 0 if not set
	QueueScale     string
	UnderSanitizer bool
}

// ReadSettings reads them as the driver does: from C's environment, and numbers by their first digits.
func ReadSettings() Settings {
	return Settings{
		LaunchBlocking: C.launch_blocking() == 1, MaxConnections: int(C.max_connections()),
		QueueScale: C.GoString(C.queue_scale()), UnderSanitizer: bool(C.under_sanitizer()),
	}
}

// IsCurrent reports whether c is the calling thread's context.
func (c Context) IsCurrent() bool { return bool(C.is_current(C.Handle(c))) }
