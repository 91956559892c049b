package memory

import "github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"

var ErrBufferFreed = fault.New(fault.Closed, "the buffer was freed; allocate a new one")

var ErrModuleClosed = fault.New(fault.Closed, "the kernel's module is closed; compile it again")

var ErrReadOnly = fault.New(fault.Value, "the buffer is read-only, as the array that it came from; "+
	"write to a copy, or declare the kernel's parameter const")

var errRetired = fault.New(fault.Closed, "this view was kept from a channel's slot, which has been refilled; "+
	"take a view in each turn, and copy what you want to keep")

func ErrMisaligned(align int) error {
	return fault.New(fault.Value, "the buffer is not aligned to %d bytes; start the view at a multiple of that", align)
}
