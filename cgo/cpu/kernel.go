package cpu

/*
#cgo CFLAGS: -O2 -Wall -Wextra -Wno-unused-parameter
#cgo LDFLAGS: -ldl -lpthread -lm
#cgo noescape xr_run
#cgo nocallback xr_run
#include <stdlib.h>
#include "runtime.h"
*/
import "C"

import (
	"bytes"
	"unsafe"
)

// The limits of a block.
const (
	MaxThreads      = C.XR_MAX_THREADS
	MaxSharedMemory = C.XR_MAX_SHARED
)

// MaxCooperativeBlocks is how many blocks a cooperative launch may have on any machine.
const MaxCooperativeBlocks = C.XR_MAX_COOPERATIVE_BLOCKS

// SharedPadding is the bytes to leave unused on both sides of shared memory.
const SharedPadding = C.XR_SHARED_PADDING

// Status says how a launch ended.
type Status int

// The ways in which a launch ends.
const (
	Done           Status = C.XR_DONE
	Asserted       Status = C.XR_ASSERTED
	Trapped        Status = C.XR_TRAPPED
	Deadlocked     Status = C.XR_DEADLOCKED
	BadAddress     Status = C.XR_BAD_ADDRESS
	BadInstruction Status = C.XR_BAD_INSTRUCTION
	NoMemory       Status = C.XR_NO_MEMORY
	Found          Status = C.XR_FOUND // only a checked launch
)

// Entry describes a kernel in a loaded Library.
type Entry struct {
	// Address is its entry, and TouchTLS the library's __xr_touch_tls.
	Address, TouchTLS uintptr
	// TLSAnchor is the offset of __xr_tls_anchor in the library's TLSSize bytes of thread-local
	// data, which is where its __shared__ variables are.
	TLSAnchor, TLSSize uint64
	// Polls is whether its blocks may wait for one another.
	Polls bool
}

// Kernel is a kernel that can run for as long as its Library is open.
type Kernel struct{ c C.struct_xr_kernel }

// NewKernel returns the kernel at an entry.
func NewKernel(e Entry) *Kernel {
	return &Kernel{C.struct_xr_kernel{
		entry:      (*C.xr_entry)(pointer(e.Address)),
		touch_tls:  (*[0]byte)(pointer(e.TouchTLS)),
		tls_anchor: C.ulong(e.TLSAnchor),
		tls_size:   C.ulong(e.TLSSize),
		polls:      C.bool(e.Polls),
	}}
}

// Run runs a grid on at most the given number of cores, the caller's included, and returns how it
// ended and any detail. The caller has checked the extents, the shared memory and the arguments.
func (k *Kernel) Run(grid, block [3]uint32, sharedMemory uint32, args []byte, cores int, cooperative bool) (Status, string) {
	launch := launchOf(grid, block, sharedMemory, args, cores, cooperative)
	var message [C.XR_MESSAGE_SIZE]byte
	status := C.xr_run(&k.c, launch, unsafe.Pointer(unsafe.SliceData(args)), (*C.char)(unsafe.Pointer(&message)))
	return Status(status), string(message[:bytes.IndexByte(message[:], 0)])
}

func launchOf(grid, block [3]uint32, sharedMemory uint32, args []byte, cores int, cooperative bool) C.struct_xr_launch {
	launch := C.struct_xr_launch{shared_size: C.uint(sharedMemory), args_size: C.uint(len(args)), cores: C.int(cores)}
	launch.cooperative = C.bool(cooperative)
	for axis := range grid {
		launch.grid[axis], launch.block[axis] = C.uint(grid[axis]), C.uint(block[axis])
	}
	return launch
}

// pointer converts an address outside Go's heap.
func pointer(address uintptr) unsafe.Pointer { return unsafe.Add(nil, address) }
