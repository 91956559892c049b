package xpuruntime

import (
	"context"
	"slices"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/driver"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/kernel"
)

// Module is compiled code. It is loaded on the device that made it, and on any other at its first
// use there. Each device has its own copy of the module's variables.
type Module kernel.Module

// Source is CUDA C++ Code, further Units to link with it, the Names of the kernels wanted (C++
// expressions, such as "scale<float>"), and compiler Options in NVRTC's spelling. Host code is left
// out. With no Names, every kernel that is not a template is wanted. Relative paths of headers start
// from Dir, which is by default the working directory.
type Source = driver.Source

// Unit is one translation unit of a [Source]: its Code, and the Path of its file if it has one.
type Unit = driver.Unit

// ReadUnit reads a .cu file as it is saved. Errors will name it, and headers beside it are found.
func ReadUnit(path string) (Unit, error) { return kernel.ReadUnit(path) }

// Compile builds source, or finds it in the kernel cache, and loads it.
func (d *Device) Compile(ctx context.Context, source Source) (*Module, error) {
	return asModule(kernel.Compile(ctx, d.impl(), source))
}

// Load loads PTX or a cubin that holds the kernel called name. Its parameters are written as in C,
// such as "const float* x, float* y, int n". The CPU device refuses both forms.
func (d *Device) Load(binary []byte, name, parameters string) (*Module, error) {
	return asModule(kernel.Load(d.impl(), binary, name, parameters))
}

// Device returns the device that made the module.
func (m *Module) Device() *Device { return (*Device)(m.impl().Device()) }

// Names lists the module's kernels.
func (m *Module) Names() []string { return m.impl().Names() }

// PTX returns the PTX that the compiler made, or "" if it made none, as on the CPU device.
func (m *Module) PTX() string { return string(m.impl().Output().PTX) }

// Cubin returns the machine code that the compiler made, or nil if it made none, as on the CPU device.
func (m *Module) Cubin() []byte { return slices.Clone(m.impl().Output().Cubin) }

// Log returns what the compiler said, also for a build from the kernel cache.
func (m *Module) Log() string { return m.impl().Output().Log }

// HasWarnings reports whether the log holds a warning.
func (m *Module) HasWarnings() bool { return m.impl().HasWarnings() }

// Kernel returns one of the kernels that Names lists.
func (m *Module) Kernel(name string) (*Kernel, error) {
	k, err := m.impl().Kernel(name)
	return (*Kernel)(k), err
}

// Symbol returns a buffer of bytes over a __device__ or __constant__ variable, in the module's
// copy on d, or on its own device if d is nil.
func (m *Module) Symbol(name string, d *Device) (*Buffer, error) {
	return asBuffer(m.impl().Symbol(name, d.impl()))
}

// Close closes the module, its kernels and its symbols. Queued work and graphs keep the code.
func (m *Module) Close() { m.impl().Close(true) }

// Release is Close that leaves the buffers of symbols open, until they are freed in turn.
func (m *Module) Release() { m.impl().Close(false) }

// The limits on code. Past them a call fails with [ErrValue] before any compiler or driver sees it.
const (
	MaxSourceBytes = kernel.MaxSourceBytes
	MaxBinaryBytes = kernel.MaxBinaryBytes // of PTX or a cubin
	MaxKernels     = kernel.MaxKernels     // in one module
	MaxUnits       = kernel.MaxUnits       // linked into one module
	MaxOptions     = kernel.MaxOptions
	MaxTextBytes   = kernel.MaxTextBytes // of one kernel name, option or signature
)

// KernelAttributes is what a kernel needs of a device: Registers and LocalBytes for each thread, static
// SharedBytes for each block, ConstBytes, and the MaxThreads that a block may have.
type KernelAttributes = driver.Attributes

// Attributes returns what the kernel needs of its module's device.
func (k *Kernel) Attributes() (KernelAttributes, error) { return k.impl().Attributes() }

// Occupancy returns how many blocks one multiprocessor holds at once, each with so many bytes of dynamic
// shared memory. As in CUDA, that goes by their resources, and not by the kernel's launch bounds.
func (k *Kernel) Occupancy(block Dim3, sharedMemory int) (int, error) {
	return k.impl().Occupancy(block.complete(), sharedMemory)
}

// SuggestBlock returns the largest of the block sizes that put the most threads on a multiprocessor.
func (k *Kernel) SuggestBlock(sharedMemory int) (int, error) {
	return k.impl().SuggestBlock(sharedMemory)
}

// Handle returns the CUfunction, which is valid until the module is closed. It is 0 on the CPU device.
func (k *Kernel) Handle() (uintptr, error) { return k.impl().Handle() }
