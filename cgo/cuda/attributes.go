package cuda

/*
#include "call.h"

static int function_attribute(Handle context, Handle function, int which, int* value) {
  return GUARDED(context, CU(cuFuncGetAttribute)(value, which, function));
}
*/
import "C"

// FunctionAttribute is a CUfunction_attribute.
type FunctionAttribute int

// The attributes that LoadFunction does not return.
const (
	ConstBytes FunctionAttribute = 2
	LocalBytes FunctionAttribute = C.FUNCTION_LOCAL_BYTES
	Registers  FunctionAttribute = 4
)

// FunctionAttribute returns one of a kernel's attributes.
func (c Context) FunctionAttribute(f Function, which FunctionAttribute) (int, Status) {
	var value C.int
	status := C.function_attribute(C.Handle(c), C.Handle(f), C.int(which), &value)
	return int(value), Status(status)
}

// ActiveBlocks returns how many blocks of f one multiprocessor holds at once.
func (c Context) ActiveBlocks(f Function, threads, sharedMemory int) (int, Status) {
	var blocks C.int
	status := C.guarded_cuOccupancyMaxActiveBlocksPerMultiprocessor(C.Handle(c), &blocks, C.Handle(f), C.int(threads), C.size_t(sharedMemory))
	return int(blocks), Status(status)
}
