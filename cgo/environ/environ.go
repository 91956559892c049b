package environ

// extern char **environ;
import "C"

import (
	"os"
	"runtime"
	"strconv"
	"strings"
	"unsafe"
)

func init() {
	before, now := byName(os.Environ()), byName(hostEntries())
	// These calls also reach C's environment, which other threads may be reading, so only what differs is set.
	for name := range before {
		if _, kept := now[name]; !kept {
			_ = os.Unsetenv(name)
		}
	}
	for name, value := range now {
		if old, known := before[name]; !known || old != value {
			_ = os.Setenv(name, value)
		}
	}
	if cores := now["GOMAXPROCS"]; cores != before["GOMAXPROCS"] {
		setCores(cores)
	}
}

func hostEntries() (entries []string) {
	for at := C.environ; at != nil && *at != nil; at = (**C.char)(unsafe.Add(unsafe.Pointer(at), unsafe.Sizeof(*at))) {
		entries = append(entries, C.GoString(*at))
	}
	return entries
}

// byName keeps the first of two entries with one name, as getenv does.
func byName(entries []string) map[string]string {
	values := map[string]string{}
	for _, entry := range entries {
		name, value, valid := strings.Cut(entry, "=")
		if _, repeated := values[name]; valid && !repeated {
			values[name] = value
		}
	}
	return values
}

// setCores applies GOMAXPROCS, which Go reads before it initialises any package.
func setCores(value string) {
	if cores, err := strconv.ParseInt(value, 10, 32); err == nil && cores > 0 {
		runtime.GOMAXPROCS(int(cores))
	} else {
		runtime.SetDefaultGOMAXPROCS()
	}
}
