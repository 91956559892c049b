package cuda

import (
	cu "github.com/xpuruntime/xpuruntime/cgo/cuda"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
)

func (f *function) Handle() uintptr { return uintptr(f.handle) }

func (f *function) Attributes() (driver.Attributes, error) {
	a := driver.Attributes{MaxThreads: f.maxThreads, SharedBytes: f.staticShared}
	for which, value := range map[cu.FunctionAttribute]*int{
		cu.ConstBytes: &a.ConstBytes, cu.LocalBytes: &a.LocalBytes, cu.Registers: &a.Registers,
	} {
		var status cu.Status
		if *value, status = f.context.FunctionAttribute(f.handle, which); status != cu.OK {
			return a, check(status, "reading a kernel's attributes")
		}
	}
	return a, nil
}

func (f *function) Occupancy(threads, sharedMemory int) (int, error) {
	blocks, status := f.context.ActiveBlocks(f.handle, threads, sharedMemory)
	return blocks, check(status, "computing a kernel's occupancy")
}
