package cuda

/*
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>

#include "lookups.h"

typedef uintptr_t Program;

#define NVRTC_FUNCTIONS(X)                                                                     \
  X(nvrtcVersion, int*, int*)                                                                  \
  X(nvrtcGetNumSupportedArchs, int*)                                                           \
  X(nvrtcGetSupportedArchs, int*)                                                              \
  X(nvrtcCreateProgram, Program*, const char*, const char*, int, char**, char**)               \
  X(nvrtcDestroyProgram, Program*)                                                             \
  X(nvrtcAddNameExpression, Program, const char*)                                              \
  X(nvrtcCompileProgram, Program, int, char**)                                                 \
  X(nvrtcGetLoweredName, Program, const char*, const char**)                                   \
  X(nvrtcGetProgramLogSize, Program, size_t*)                                                  \
  X(nvrtcGetProgramLog, Program, void*)                                                        \
  X(nvrtcGetCUBINSize, Program, size_t*)                                                       \
  X(nvrtcGetCUBIN, Program, void*)                                                             \
  X(nvrtcGetLTOIRSize, Program, size_t*)                                                       \
  X(nvrtcGetLTOIR, Program, void*)                                                             \
  X(nvrtcGetPTXSize, Program, size_t*)                                                         \
  X(nvrtcGetPTX, Program, void*)

#define DECLARE(name, ...) int (*name)(__VA_ARGS__);
typedef struct {
  NVRTC_FUNCTIONS(DECLARE)
  const char* (*nvrtcGetErrorString)(int);
  int (*nvrtcSetFlowCallback)(Program, int (*)(void*, void*), void*);  // from CUDA 12.8
} Compiler;

static const char* bind_compiler(void* library, Compiler* c) {
#define REQUIRE(name, ...) if (!(c->name = dlsym(library, #name))) return #name;
  NVRTC_FUNCTIONS(REQUIRE)
  REQUIRE(nvrtcGetErrorString)
  c->nvrtcSetFlowCallback = dlsym(library, "nvrtcSetFlowCallback");
  xpu_observe_lookups(library);
  return NULL;
}
static int describe_compiler(Compiler* c, int* major, int* minor) {
  int architectures = 0;
  c->nvrtcVersion(major, minor);
  c->nvrtcGetNumSupportedArchs(&architectures);
  return architectures;
}
static void list_architectures(Compiler* c, int* list) { c->nvrtcGetSupportedArchs(list); }
static const char* describe_result(Compiler* c, int result) { return c->nvrtcGetErrorString(result); }

typedef struct {
  char *source, *file_name;
  char **header_texts, **header_names, **names, **options;
  int header_count, name_count, option_count;
} Request;

static int is_cancelled(void* flag, void* unused) { return __atomic_load_n((int32_t*)flag, __ATOMIC_RELAXED); }

static int compile(Compiler* c, Request r, int32_t* cancelled, Program* program, char** lookups, size_t* size) {
  int result = c->nvrtcCreateProgram(program, r.source, r.file_name, r.header_count, r.header_texts, r.header_names);
  for (int i = 0; i < r.name_count && !result; i++) result = c->nvrtcAddNameExpression(*program, r.names[i]);
  if (result) return result;
  if (c->nvrtcSetFlowCallback) c->nvrtcSetFlowCallback(*program, is_cancelled, cancelled);
  FILE* log = open_memstream(lookups, size);
  xpu_log_lookups(log);
  result = c->nvrtcCompileProgram(*program, r.option_count, r.options);
  xpu_log_lookups(NULL);
  if (log) fclose(log);
  return result;
}
static const char* lowered_name(Compiler* c, Program program, const char* name) {
  const char* lowered = NULL;
  c->nvrtcGetLoweredName(program, name, &lowered);
  return lowered;
}

enum { OUTPUT_LOG, OUTPUT_CUBIN, OUTPUT_PTX, OUTPUT_LTOIR };
static size_t output_size(Compiler* c, Program program, int which) {
  size_t size = 0;
  int (*ask[])(Program, size_t*) = {c->nvrtcGetProgramLogSize, c->nvrtcGetCUBINSize, c->nvrtcGetPTXSize, c->nvrtcGetLTOIRSize};
  ask[which](program, &size);
  return size;
}
static void read_output(Compiler* c, Program program, int which, unsigned char* bytes) {
  int (*read[])(Program, void*) = {c->nvrtcGetProgramLog, c->nvrtcGetCUBIN, c->nvrtcGetPTX, c->nvrtcGetLTOIR};
  read[which](program, bytes);
}
static void destroy_program(Compiler* c, Program program) { c->nvrtcDestroyProgram(&program); }
*/
import "C"

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"runtime"
	"strings"
	"sync/atomic"
	"unsafe"
)

// NVRTC is one loaded copy of the run-time compiler. It needs no driver.
type NVRTC struct {
	Major, Minor  int
	Architectures []int // in rising order, such as 90 for sm_90

	functions *C.Compiler
}

// LoadNVRTC loads the compiler at path, after the libraries that it would not find by itself.
func LoadNVRTC(path string, companions ...string) (*NVRTC, error) {
	for _, companion := range companions {
		if _, err := openLibrary(companion); err != nil {
			return nil, err
		}
	}
	library, err := openLibrary(path)
	if err != nil {
		return nil, err
	}
	functions := new(C.Compiler)
	if missing := C.bind_compiler(library, functions); missing != nil {
		return nil, fmt.Errorf("%s lacks %s", path, C.GoString(missing))
	}
	var major, minor C.int
	architectures := make([]C.int, C.describe_compiler(functions, &major, &minor))
	if len(architectures) == 0 {
		return nil, fmt.Errorf("%s supports no architecture", path)
	}
	C.list_architectures(functions, &architectures[0])
	n := &NVRTC{Major: int(major), Minor: int(minor), functions: functions}
	for _, architecture := range architectures {
		n.Architectures = append(n.Architectures, int(architecture))
	}
	return n, nil
}

// Program is what NVRTC compiles.
type Program struct {
	Source, FileName string
	Headers          map[string]string // texts by the name they are included by
	Names            []string          // expressions whose symbols are wanted
	Options          []string
}

// Output is what NVRTC made of a Program.
type Output struct {
	PTX     []byte
	Cubin   []byte   // empty for a virtual architecture
	LTOIR   []byte   // with -dlto, in place of both
	Symbols []string // one for each of Program.Names
	Log     string   // also after an error
	Lookups []Lookup // in order, as far as they could be observed
}

// A Lookup is a path at which NVRTC tried to read a file.
type Lookup struct {
	Path  string
	Found bool
}

// Compile builds p. An NVRTC from CUDA 12.8 on gives up soon after ctx ends; an older one finishes.
func (n *NVRTC) Compile(ctx context.Context, p Program) (Output, error) {
	var pinner runtime.Pinner
	defer pinner.Unpin()
	cancelled := new(int32)
	pinner.Pin(cancelled)
	defer context.AfterFunc(ctx, func() { atomic.StoreInt32(cancelled, 1) })()

	var (
		program     C.Program
		lookups     *C.char
		lookupsSize C.size_t
	)
	result := C.compile(n.functions, newRequest(p, &pinner), (*C.int32_t)(cancelled), &program, &lookups, &lookupsSize)
	defer C.free(unsafe.Pointer(lookups))
	var output Output
	for entry := range strings.FieldsFuncSeq(C.GoStringN(lookups, C.int(lookupsSize)), func(r rune) bool { return r == 0 }) {
		output.Lookups = append(output.Lookups, Lookup{Path: entry[1:], Found: entry[0] == '+'})
	}
	if program != 0 {
		defer C.destroy_program(n.functions, program)
		output.Log = string(bytes.TrimRight(n.output(program, C.OUTPUT_LOG), "\x00\n"))
	}
	if result != 0 {
		return output, errors.New(C.GoString(C.describe_result(n.functions, result)))
	}
	output.PTX = bytes.TrimRight(n.output(program, C.OUTPUT_PTX), "\x00")
	output.Cubin = n.output(program, C.OUTPUT_CUBIN)
	output.LTOIR = n.output(program, C.OUTPUT_LTOIR)
	for _, name := range p.Names {
		output.Symbols = append(output.Symbols, C.GoString(C.lowered_name(n.functions, program, cString(name))))
	}
	return output, nil
}

func (n *NVRTC) output(program C.Program, which C.int) []byte {
	data := make([]byte, C.output_size(n.functions, program, which))
	if len(data) > 0 {
		C.read_output(n.functions, program, which, cBytes(data))
	}
	return data
}

func pinnedString(s string, pinner *runtime.Pinner) *C.char {
	pointer := cString(s)
	pinner.Pin(pointer)
	return pointer
}

func pinnedStrings(items []string, pinner *runtime.Pinner) **C.char {
	pointers := make([]*C.char, len(items)+1)
	for i, item := range items {
		pointers[i] = pinnedString(item, pinner)
	}
	pinner.Pin(unsafe.SliceData(pointers))
	return unsafe.SliceData(pointers)
}

func newRequest(p Program, pinner *runtime.Pinner) C.Request {
	text := func(s string) *C.char { return pinnedString(s, pinner) }
	list := func(items []string) **C.char { return pinnedStrings(items, pinner) }
	var headerNames, headerTexts []string
	for name, header := range p.Headers {
		headerNames, headerTexts = append(headerNames, name), append(headerTexts, header)
	}
	return C.Request{
		source: text(p.Source), file_name: text(p.FileName),
		header_names: list(headerNames), header_texts: list(headerTexts), header_count: C.int(len(headerNames)),
		names: list(p.Names), name_count: C.int(len(p.Names)),
		options: list(p.Options), option_count: C.int(len(p.Options)),
	}
}
