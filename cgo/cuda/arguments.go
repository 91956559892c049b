package cuda

/*
#cgo noescape launch_by_address
#cgo nocallback launch_by_address
#include "call.h"

static int launch_by_address(Handle context, Handle stream, Handle function, const uint32_t* grid, const uint32_t* block,
                             uint32_t shared, unsigned char* args, const uint32_t* offsets, size_t count) {
  ARGUMENT_ADDRESSES(addresses, args, offsets, count);
  return BY_STREAM(context, stream, CU(cuLaunchKernel)(function, grid[0], grid[1], grid[2], block[0], block[1], block[2],
                                                       shared, stream, addresses, NULL));
}
*/
import "C"

import "unsafe"

// LaunchByAddress is Launch for arguments that the driver lays out itself. Each starts at its offset
// in args.
func (c Context) LaunchByAddress(s Stream, f Function, grid, block *[3]uint32, sharedMemory uint32, args []byte, offsets []uint32) Status {
	return Status(C.launch_by_address(C.Handle(c), C.Handle(s), C.Handle(f), (*C.uint32_t)(&grid[0]), (*C.uint32_t)(&block[0]),
		C.uint32_t(sharedMemory), cBytes(args), (*C.uint32_t)(unsafe.SliceData(offsets)), C.size_t(len(offsets))))
}
