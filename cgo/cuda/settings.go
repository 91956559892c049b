package cuda

/*
#include <stdlib.h>

#include "call.h"

static _Bool any_current(void) {
  Handle current = 0;
  CU(cuCtxGetCurrent)(&current);
  return current != 0;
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
	text := func(name string) string { return C.GoString(C.getenv(cString(name))) }
	number := func(name string) int { return int(C.atoi(cString(text(name)))) }
	return Settings{
		LaunchBlocking: number("CUDA_LAUNCH_BLOCKING") == 1, MaxConnections: number("CUDA_DEVICE_MAX_CONNECTIONS"),
		QueueScale: text("CUDA_SCALE_LAUNCH_QUEUES"), UnderSanitizer: C.getenv(cString("NV_SANITIZER_INJECTION_PORT_BASE")) != nil,
	}
}

// AnyContextCurrent reports whether the calling thread has a context.
func AnyContextCurrent() bool { return bool(C.any_current()) }
