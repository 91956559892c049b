package cuda

/*
#cgo LDFLAGS: -ldl
#include <dlfcn.h>
#include <stdio.h>

// dlerror belongs to the thread, so it is read in the same call.
static void* open_library(const char* path, char* problem, size_t capacity) {
  void* library = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  if (!library) snprintf(problem, capacity, "%s", dlerror());
  return library;
}
*/
import "C"

import (
	"errors"
	"unsafe"
)

// openLibrary loads a shared library for the life of the process.
func openLibrary(path string) (unsafe.Pointer, error) {
	var problem [1024]C.char
	library := C.open_library(cString(path), &problem[0], C.size_t(len(problem)))
	if library == nil {
		return nil, errors.New(C.GoString(&problem[0]))
	}
	return library, nil
}

// cString returns a terminated copy of s in Go's memory, for C to read during one call.
func cString(s string) *C.char {
	return (*C.char)(unsafe.Pointer(&append([]byte(s), 0)[0]))
}

func cBytes(b []byte) *C.uchar { return (*C.uchar)(unsafe.SliceData(b)) }

// stored returns the result that a call has stored at out, and the call's status.
func stored[T, Stored ~uintptr | ~uint64 | ~int64 | ~int](out *Stored, status C.int) (T, Status) {
	return T(*out), Status(status)
}
