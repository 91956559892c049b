package driver

import (
	"context"
	"strings"

	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/fault"
	"github.com/xpuruntime/xpuruntime/xpuruntime/internal/signature"
)

// Source is a translation unit of CUDA C++ and the kernels wanted from it.
type Source struct {
	Code    string
	Names   []string // C++ expressions, such as "scale<float>" or "ns::kernel"
	Options []string // NVRTC's spelling, such as "-DN=4" or "--use_fast_math"
}

// Image is compiled code that the device that made it can load.
type Image interface {
	// Signatures returns the signature of each wanted kernel, in order.
	Signatures() []signature.Signature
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

	// HasWritableVariables reports whether kernels may share state that their arguments do
	// not show. When in doubt it is true.
	HasWritableVariables() bool

	// Unload releases a module that no queued work or graph uses.
	Unload()
}

// Function is a kernel ready to launch with any dynamic shared memory that the device allows.
type Function interface {
	// MaxThreads returns the most threads that a block may have.
	MaxThreads() int
	// StaticSharedMemory returns the bytes of __shared__ variables that the kernel declares.
	StaticSharedMemory() int
}

// Check refuses what would mean something else once it is pasted into generated code, or passed to C.
func (s Source) Check() error {
	if strings.ContainsRune(s.Code, 0) || strings.ContainsRune(strings.Join(s.Options, ""), 0) {
		return fault.New(fault.Value, "the source or an option holds a NUL character; remove it")
	}
	for _, name := range s.Names {
		if err := signature.CheckName(name); err != nil {
			return err
		}
	}
	return nil
}
