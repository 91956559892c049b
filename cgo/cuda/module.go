package cuda

/*
#include "call.h"

static Result load_module(Handle context, const unsigned char* image, char* log, size_t capacity) {
  int options[] = {JIT_ERROR_LOG, JIT_ERROR_LOG_SIZE};
  void* values[] = {log, (void*)capacity};
  Result r = {0};
  r.status = GUARDED(context, CU(cuModuleLoadDataEx)(&r.value, image, 2, options, values));
  return r;
}

typedef struct {
  Handle function;
  int max_threads, shared_bytes;
} FunctionFacts;

// A launch that needs a larger stack waits for the whole device while the driver grows it.
static int grow_stack_for(Handle function) {
  int needed;
  size_t current;
  TRY(CU(cuFuncGetAttribute)(&needed, FUNCTION_LOCAL_BYTES, function));
  TRY(CU(cuCtxGetLimit)(&current, LIMIT_STACK_SIZE));
  return (size_t)needed > current ? CU(cuCtxSetLimit)(LIMIT_STACK_SIZE, needed) : STATUS_OK;
}
static int prepare_function(Handle module, const char* symbol, int max_shared, FunctionFacts* f) {
  TRY(CU(cuModuleGetFunction)(&f->function, module, symbol));
  if (CU(cuFuncLoad)) TRY(CU(cuFuncLoad)(f->function));
  TRY(CU(cuFuncGetAttribute)(&f->max_threads, FUNCTION_MAX_THREADS, f->function));
  TRY(CU(cuFuncGetAttribute)(&f->shared_bytes, FUNCTION_SHARED_BYTES, f->function));
  TRY(CU(cuFuncSetAttribute)(f->function, FUNCTION_MAX_DYNAMIC_SHARED_BYTES, max_shared - f->shared_bytes));
  return grow_stack_for(f->function);
}
static int load_function(Handle context, Handle module, const char* symbol, int max_shared, FunctionFacts* f) {
  return GUARDED(context, prepare_function(module, symbol, max_shared, f));
}
static int find_parameter(Handle context, Handle function, size_t index, size_t* offset, size_t* size) {
  return GUARDED(context, IF_PRESENT(cuFuncGetParamInfo, function, index, offset, size));
}
*/
import "C"

// Module is a CUmodule.
type Module uintptr

// Function is a CUfunction.
type Function uintptr

// LoadModule loads PTX, a cubin or a fatbin. The log holds what the driver's compiler objected to.
func (c Context) LoadModule(image []byte) (m Module, log string, status Status) {
	terminated := append(image[:len(image):len(image)], 0)
	cLog := make([]C.char, 16<<10)
	r := C.load_module(C.Handle(c), cBytes(terminated), &cLog[0], C.size_t(len(cLog)-1))
	return Module(r.value), C.GoString(&cLog[0]), Status(r.status)
}

// UnloadModule releases m.
func (c Context) UnloadModule(m Module) Status {
	return Status(C.guarded_cuModuleUnload(C.Handle(c), C.Handle(m)))
}

// Variable finds a variable by its symbol.
func (c Context) Variable(m Module, symbol string) (address uintptr, size int64, status Status) {
	var (
		cAddress C.Handle
		cSize    C.size_t
	)
	status = Status(C.guarded_cuModuleGetGlobal_v2(C.Handle(c), &cAddress, &cSize, C.Handle(m), cString(symbol)))
	return uintptr(cAddress), int64(cSize), status
}

// LoadFunction finds a kernel and does all that the driver would leave to its first launch. The
// kernel may then use maxShared bytes of shared memory, static and dynamic together.
func (c Context) LoadFunction(m Module, symbol string, maxShared int) (f Function, maxThreads, staticShared int, status Status) {
	var facts C.FunctionFacts
	status = Status(C.load_function(C.Handle(c), C.Handle(m), cString(symbol), C.int(maxShared), &facts))
	return Function(facts.function), int(facts.max_threads), int(facts.shared_bytes), status
}

// Parameter returns a parameter's place in the packed arguments, or InvalidValue beyond the last.
// It needs CUDA 12.4.
func (c Context) Parameter(f Function, index int) (offset, size int, status Status) {
	var cOffset, cSize C.size_t
	status = Status(C.find_parameter(C.Handle(c), C.Handle(f), C.size_t(index), &cOffset, &cSize))
	return int(cOffset), int(cSize), status
}
