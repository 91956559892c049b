package cpu

/*
#define _GNU_SOURCE
#include <dlfcn.h>
#include <link.h>
#include <stdlib.h>
#include <string.h>

// dlerror is per thread, so it is read in the same call.
static void *open_library(const char *path, unsigned long *base, char **error) {
  void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
  struct link_map *map;
  if (handle && dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0) {
    *base = map->l_addr;
    return handle;
  }
  *error = strdup(dlerror());
  return NULL;
}

static unsigned call_unsigned(void *function) { return ((unsigned (*)(void))function)(); }
*/
import "C"

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Library is a loaded shared object.
type Library struct {
	handle  unsafe.Pointer
	base    uintptr
	release func() error // gives up its file, or is nil
}

var loads atomic.Uint64

// Open loads a shared object from memory. Each load has variables of its own. A debuggable one keeps
// its file, and so a descriptor, for a debugger to read.
func Open(object []byte, debuggable bool) (*Library, error) {
	library, memoryErr := openFromMemory(object, debuggable)
	if memoryErr != nil {
		var fileErr error
		if library, fileErr = openFromFile(object); fileErr != nil {
			return nil, errors.Join(memoryErr, fileErr)
		}
	}
	if !debuggable {
		_ = library.release()
		library.release = nil
	}
	return library, nil
}

func openFromMemory(object []byte, debuggable bool) (*Library, error) {
	process, err := os.Readlink("/proc/self")
	if err != nil {
		return nil, err
	}
	// A debugger opens a library's path in its own process, and hangs if that leads to a pipe. So the
	// path of a descriptor that will be reused must lead nowhere from there.
	descriptors := "/proc/self/task/" + process + "/fd/"
	if debuggable {
		descriptors = "/proc/" + process + "/fd/"
	}
	fd, err := unix.MemfdCreate("xpuruntime-kernel", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, fmt.Errorf("memfd_create: %w", err)
	}
	file := os.NewFile(uintptr(fd), "kernel")
	if _, err := file.Write(object); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	// The loader hands back an earlier library of the same path, and descriptors are reused. So
	// each load spells the path its own way.
	spelling := strings.NewReplacer("0", "//", "1", "./").Replace(strconv.FormatUint(loads.Add(1), 2))
	return open(descriptors+spelling+strconv.Itoa(fd), file.Close)
}

// openFromFile serves where /proc is missing, or anonymous files may not be executed.
func openFromFile(object []byte) (*Library, error) {
	file, err := os.CreateTemp("", fmt.Sprintf("xpuruntime-%d-*.so", loads.Add(1)))
	if err != nil {
		return nil, err
	}
	remove := func() error { return os.Remove(file.Name()) }
	_, err = file.Write(object)
	if err = errors.Join(err, file.Close()); err != nil {
		return nil, errors.Join(err, remove())
	}
	return open(file.Name(), remove)
}

func open(path string, release func() error) (*Library, error) {
	cPath := C.CString(path)
	defer C.free(unsafe.Pointer(cPath))
	var base C.ulong
	var message *C.char
	handle := C.open_library(cPath, &base, &message)
	if handle == nil {
		defer C.free(unsafe.Pointer(message))
		return nil, errors.Join(errors.New(C.GoString(message)), release())
	}
	return &Library{handle: handle, base: uintptr(base), release: release}, nil
}

// Address returns where the symbol with the given value in the object's symbol table lies.
func (l *Library) Address(value uint64) uintptr { return l.base + uintptr(value) }

// Call calls a symbol of type unsigned(void).
func (l *Library) Call(value uint64) uint32 {
	return uint32(C.call_unsigned(pointer(l.Address(value))))
}

// Close unloads a library none of whose kernels is running.
func (l *Library) Close() {
	C.dlclose(l.handle)
	if l.release != nil {
		_ = l.release()
	}
}
