package driver

import (
	"context"
	"fmt"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// Image is compiled code that the device that made it can load.
type Image interface {
	// Names returns the wanted kernels: Source.Names, or if that is empty the C++ names of those found.
	Names() []string
	// Signatures returns the signature of each wanted kernel, in order.
	Signatures() []signature.Signature
	// Output returns the same for a build from the kernel cache as for a new one.
	Output() Output
}

// Output is what a compiler made and said.
type Output struct {
	PTX, Cubin []byte // nil where there is none
	Log        string // a line with "warning:" or "warning #N:" makes it a warning to the user
}

// Compiler turns source into loaded code. Code that does not build or load is a fault.Compile
// that carries the compiler's own lines.
type Compiler interface {
	// Compile builds source, or finds it in the kernel cache. It does not touch the device.
	Compile(ctx context.Context, source Source) (Image, error)

	// Import wraps PTX or a cubin that holds the kernel with the given symbol and signature.
	Import(binary []byte, symbol string, sig signature.Signature) (Image, error)

	// Load puts an image on the device in full, so that no launch has anything left to load.
	// Each load has variables of its own.
	Load(image Image) (Module, error)
}

// Module is a loaded image.
type Module interface {
	// Functions returns the wanted kernels, in order.
	Functions() []Function

	// Symbol finds a __device__ or __constant__ variable by its C++ name.
	Symbol(name string) (address uintptr, size int64, found bool)

	// Variables returns the names, as Symbol takes them, of at least those that kernels may write.
	Variables() []string

	// HasWritableVariables reports whether kernels may share state that their arguments do
	// not show. When in doubt it is true.
	HasWritableVariables() bool

	// Unload releases a module that no queued work or graph uses.
	Unload()
}

// DistinctName returns the name, with a number if it is taken. Linked sources may each have a static
// variable of one name. Backends name theirs from the last symbol back, so that an external one keeps its own.
func DistinctName[V any](taken map[string]V, name string) string {
	for distinct, number := name, 2; ; number++ {
		if _, found := taken[distinct]; !found {
			return distinct
		}
		distinct = fmt.Sprint(name, "#", number)
	}
}

// Function is a kernel ready to launch with any dynamic shared memory that the device allows.
type Function interface {
	// MaxThreads returns the most threads that a block may have.
	MaxThreads() int
	// StaticSharedMemory returns the bytes of __shared__ variables that the kernel declares.
	StaticSharedMemory() int
	// Attributes returns what the kernel needs of the device.
	Attributes() (Attributes, error)
	// Occupancy returns how many blocks, within the device's limits, one processor holds at once.
	Occupancy(threads, sharedMemory int) (int, error)
	// Handle returns the CUfunction, or 0 if there is none.
	Handle() uintptr
}

// Attributes is what a kernel needs of a device. The CPU device counts no registers, and neither local
// nor constant memory.
type Attributes struct {
	Registers   int // of each thread
	LocalBytes  int // of each thread
	SharedBytes int // static, of each block
	ConstBytes  int
	MaxThreads  int // in a block
}
