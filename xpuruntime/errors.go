package xpuruntime

import "github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"

// Error names an operation, its cause and the remedy. Test its kind with errors.Is and the
// constants below. An [ErrDevice] also carries the driver's Code and Name.
type Error = fault.Error

// The kinds of [Error].
const (
	ErrRuntime     = fault.Runtime     // fits no other kind
	ErrDevice      = fault.Device      // the driver refused a call, or a kernel faulted
	ErrOutOfMemory = fault.OutOfMemory // even after the cache was reclaimed
	ErrCapture     = fault.Capture     // illegal in a capture, or in this graph state
	ErrCompile     = fault.Compile     // source that does not build or load
	ErrClosed      = fault.Closed      // use after Close or Free
	ErrNoDevice    = fault.NoDevice    // no such device, or no driver
	ErrType        = fault.Type        // wrong kind, count or dtype of argument
	ErrValue       = fault.Value       // right kind of argument, wrong value
	ErrOverflow    = fault.Overflow    // a number that does not fit its type
	ErrIndex       = fault.Index       // an index out of range
	ErrRace        = fault.Race        // conflicting accesses that nothing orders; see [CheckRaces]
	ErrKernel      = fault.Kernel      // a kernel is faulty; see [CheckKernels]
)
