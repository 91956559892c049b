package xpuruntime

import (
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernel"
)

// KernelAttributes is what a kernel needs of a device: Registers and LocalBytes for each thread, static
// SharedBytes for each block, ConstBytes, and the MaxThreads that a block may have.
type KernelAttributes = driver.Attributes

// Attributes returns what the kernel needs of its module's device.
func (k *Kernel) Attributes() (KernelAttributes, error) { return k.impl().Attributes() }

// Occupancy returns how many blocks one multiprocessor holds at once, each with so many bytes of dynamic
// shared memory. As in CUDA, that goes by their resources, and not by the kernel's launch bounds.
func (k *Kernel) Occupancy(block Dim3, sharedMemory int) (int, error) {
	return k.impl().Occupancy(kernel.Dim3(block), sharedMemory)
}

// SuggestBlock returns the largest of the block sizes that put the most threads on a multiprocessor.
func (k *Kernel) SuggestBlock(sharedMemory int) (int, error) {
	return k.impl().SuggestBlock(sharedMemory)
}

// Handle returns the CUfunction, which is valid until the module is closed. It is 0 on the CPU device.
func (k *Kernel) Handle() (uintptr, error) { return k.impl().Handle() }
