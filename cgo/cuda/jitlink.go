package cuda

/*
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>

typedef uintptr_t Link;

#define JITLINK_FUNCTIONS(X)                             \
  X(Create, Link*, uint32_t, char**)                     \
  X(Destroy, Link*)                                      \
  X(AddData, Link, int, const void*, size_t, const char*) \
  X(Complete, Link)                                      \
  X(GetLinkedCubinSize, Link, size_t*)                   \
  X(GetLinkedCubin, Link, void*)                         \
  X(GetLinkedPtxSize, Link, size_t*)                     \
  X(GetLinkedPtx, Link, void*)                           \
  X(GetErrorLogSize, Link, size_t*)                      \
  X(GetErrorLog, Link, void*)                            \
  X(GetInfoLogSize, Link, size_t*)                       \
  X(GetInfoLog, Link, void*)

#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
typedef struct { JITLINK_FUNCTIONS(DECLARE) } Linker;

// Every release has the names of its major version's first.
static const char* bind_linker(void* library, int major, Linker* l) {
  char symbol[64];
#define REQUIRE(name, ...)                                         \
  snprintf(symbol, sizeof symbol, "__nvJitLink" #name "_%d_0", major); \
  if (!(l->name = dlsym(library, symbol))) return "nvJitLink" #name;
  JITLINK_FUNCTIONS(REQUIRE)
  return NULL;
}
static int create_link(Linker* l, Link* link, uint32_t count, char** options) { return l->Create(link, count, options); }
static int add_to_link(Linker* l, Link link, int kind, const unsigned char* data, size_t size, const char* name) {
  return l->AddData(link, kind, data, size, name);
}
static int complete_link(Linker* l, Link link) { return l->Complete(link); }
static void destroy_link(Linker* l, Link link) { l->Destroy(&link); }

enum { LINKED_CUBIN, LINKED_PTX, LINK_ERRORS, LINK_INFO };
static size_t linked_size(Linker* l, Link link, int which) {
  int (*ask[])(Link, size_t*) = {l->GetLinkedCubinSize, l->GetLinkedPtxSize, l->GetErrorLogSize, l->GetInfoLogSize};
  size_t size = 0;
  return ask[which](link, &size) ? 0 : size;
}
static void read_linked(Linker* l, Link link, int which, unsigned char* bytes) {
  int (*read[])(Link, void*) = {l->GetLinkedCubin, l->GetLinkedPtx, l->GetErrorLog, l->GetInfoLog};
  read[which](link, bytes);
}
*/
import "C"

import (
	"bytes"
	"fmt"
	"runtime"
	"slices"
	"strings"
)

// Linker is one loaded copy of nvJitLink. It needs no driver.
type Linker struct{ functions *C.Linker }

// LoadLinker loads the nvJitLink of a major version of CUDA.
func LoadLinker(path string, major int) (*Linker, error) {
	library, err := openLibrary(path)
	if err != nil {
		return nil, err
	}
	functions := new(C.Linker)
	if missing := C.bind_linker(library, C.int(major), functions); missing != nil {
		return nil, fmt.Errorf("%s lacks %s", path, C.GoString(missing))
	}
	return &Linker{functions}, nil
}

// InputKind is an nvJitLinkInputType.
type InputKind int

// What can be linked.
const (
	CubinInput   InputKind = 1
	PTXInput     InputKind = 2
	LTOIRInput   InputKind = 3
	LibraryInput InputKind = 6
)

// LinkInput is relocatable code, and the name that messages give it.
type LinkInput struct {
	Kind InputKind
	Name string
	Data []byte
}

// Link returns a cubin, or with the option -ptx that. The log comes with an error too.
func (l *Linker) Link(inputs []LinkInput, options []string) (code []byte, log string, err error) {
	// The library keeps a link's state by thread. On another, it loses errors and may crash.
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	var pinner runtime.Pinner
	defer pinner.Unpin()
	var link C.Link
	result := C.create_link(l.functions, &link, C.uint32_t(len(options)), pinnedStrings(options, &pinner))
	if link == 0 {
		return nil, "", fmt.Errorf("nvJitLink gave error %d for the options %q", result, options)
	}
	defer C.destroy_link(l.functions, link)
	for _, input := range inputs {
		if result == 0 {
			data := append(slices.Clip(input.Data), 0) // PTX is read up to a NUL
			pinner.Pin(&data[0])
			result = C.add_to_link(l.functions, link, C.int(input.Kind), cBytes(data), C.size_t(len(input.Data)), pinnedString(input.Name, &pinner))
		}
	}
	if result == 0 {
		result = C.complete_link(l.functions, link)
	}
	text := func(which C.int) []byte { return bytes.TrimRight(l.output(link, which), "\x00") }
	log = strings.TrimSpace(string(text(C.LINK_ERRORS)) + "\n" + string(text(C.LINK_INFO)))
	switch {
	case result != 0:
		return nil, log, fmt.Errorf("nvJitLink gave error %d", result)
	case slices.Contains(options, "-ptx"):
		return text(C.LINKED_PTX), log, nil
	}
	return l.output(link, C.LINKED_CUBIN), log, nil
}

func (l *Linker) output(link C.Link, which C.int) []byte {
	size := C.linked_size(l.functions, link, which)
	data := make([]byte, size+1) // the size of a log leaves out its NUL
	if size > 0 {
		C.read_linked(l.functions, link, which, cBytes(data))
	}
	return data[:size]
}
