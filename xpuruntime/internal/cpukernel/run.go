package cpukernel

import (
	"fmt"
	"os"
	"runtime"
	"sync"

	"github.com/xpuruntime/xpuruntime/cgo/cpu"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
)

// MaxSharedMemory is the most bytes of shared memory, static and dynamic, that a block may have.
const MaxSharedMemory = cpu.MaxSharedMemory

// Workers returns the number of cores that a launch's blocks are spread over. GOMAXPROCS knows of a
// container's CPU limit, and NumCPU does not.
var Workers = sync.OnceValue(func() int { return min(runtime.GOMAXPROCS(0), runtime.NumCPU()) })

// Run runs a launch to its end. Any number of goroutines may call it at once.
func Run(l *driver.Launch) error {
	f, ok := l.Function.(*function)
	if checked, isChecked := l.Function.(checkedFunction); isChecked {
		return checked.run(l)
	}
	if !ok {
		return fault.New(fault.Value, "the kernel was not loaded on the CPU device")
	}
	if err := f.check(l); err != nil {
		return err
	}
	if status, detail := f.kernel.Run(l.Grid, l.Block, l.SharedMemory, l.Args, Workers(), l.Cooperative); status != cpu.Done {
		return f.failure(status, detail)
	}
	return nil
}

// check guards the C runtime's tables. The runtime has already explained these limits to the user.
func (f *function) check(l *driver.Launch) error {
	threads := float64(l.Block[0]) * float64(l.Block[1]) * float64(l.Block[2])
	switch {
	case threads < 1 || threads > float64(f.maxThreads):
		return fault.New(fault.Value, "kernel %s takes 1 to %d threads a block, not %v", f.name, f.maxThreads, l.Block)
	case min(l.Grid[0], l.Grid[1], l.Grid[2]) < 1 || l.Grid[0] >= 1<<31 || max(l.Grid[1], l.Grid[2]) >= 1<<16:
		return fault.New(fault.Value, "kernel %s cannot have a grid of %v", f.name, l.Grid)
	case int(l.SharedMemory)+f.staticShared > MaxSharedMemory:
		return fault.New(fault.Value, "kernel %s can have %d bytes of dynamic shared memory, not %d",
			f.name, MaxSharedMemory-f.staticShared, l.SharedMemory)
	case l.Cooperative && uint64(l.Grid[0])*uint64(l.Grid[1])*uint64(l.Grid[2]) > uint64(f.MaxCooperativeBlocks(0, 0)):
		return fault.New(fault.Value, "kernel %s cannot have a cooperative grid of %v", f.name, l.Grid)
	case len(l.Args) < f.argsSize:
		return fault.New(fault.Value, "kernel %s takes %d bytes of arguments, not %d", f.name, f.argsSize, len(l.Args))
	}
	return nil
}

// failure returns the error that CUDA gives for the same fault.
func (f *function) failure(status cpu.Status, detail string) error {
	code, name, cause := 719, "CUDA_ERROR_LAUNCH_FAILED", detail
	switch status {
	case cpu.NoMemory:
		return fault.New(fault.OutOfMemory,
			"kernel %s could not get stacks for its threads; use smaller blocks, or raise the limit on virtual memory", f.name)
	case cpu.Asserted:
		fmt.Fprintln(os.Stderr, detail)
		code, name, cause = 710, "CUDA_ERROR_ASSERT", "triggered a device-side assert: "+detail
	case cpu.BadAddress:
		code, name, cause = 700, "CUDA_ERROR_ILLEGAL_ADDRESS", "accessed "+detail
	case cpu.Trapped:
		cause = "trapped in " + detail
	case cpu.Deadlocked:
		cause = "is deadlocked: " + detail
	}
	return &fault.Error{
		Kind:    fault.Device,
		Code:    code,
		Name:    name,
		Sticky:  true,
		Message: fmt.Sprintf("%s: kernel %s %s; fix the kernel and restart the process", name, f.name, cause),
	}
}
